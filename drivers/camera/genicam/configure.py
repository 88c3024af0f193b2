"""Puts a camera in one known state, whatever was left in it: raw, linear, whole and triggered.

Where generations spell a feature differently, the original Blackfly's name comes first.
"""

import contextlib
import math

import numpy as np
from numpy.typing import NDArray

from drivers.camera.genicam.link import Link, RawFrame, Value
from drivers.camera.genicam.settings import GenICamSettings
from drivers.camera.interface import PixelFormat
from drivers.device import DeviceError

_REMEDY = "Power-cycle the camera; if this repeats, load its factory settings in the maker's viewer"
# Cameras round to what the sensor can do.
_RELATIVE_TOLERANCE = 0.02
_CODES = {
    PixelFormat.MONO8: 0x01080001,
    PixelFormat.BAYER_GR8: 0x01080008,
    PixelFormat.BAYER_RG8: 0x01080009,
    PixelFormat.BAYER_GB8: 0x0108000A,
    PixelFormat.BAYER_BG8: 0x0108000B,
    PixelFormat.RGB8: 0x02180014,
}
_WHOLE_SENSOR: dict[str, Value] = {
    "VideoMode": "Mode0",
    "BinningVertical": 1,
    "BinningHorizontal": 1,
    "DecimationVertical": 1,
    "DecimationHorizontal": 1,
    "OffsetX": 0,
    "OffsetY": 0,
}
# A set frame rate caps the exposure time, which is checked against its bounds anyway.
_UNCAPPED: dict[str, Value] = {
    "AcquisitionFrameRateAuto": "Off",
    "AcquisitionFrameRateEnabled": False,
    "AcquisitionFrameRateEnable": False,
    "pgrExposureCompensationAuto": "Off",
}
_UNPROCESSED: dict[str, Value] = {
    "pgrHDRModeEnabled": False,  # It steps through four exposures and gains of its own.
    "ExposureAuto": "Off",
    "ExposureMode": "Timed",
    "GainAuto": "Off",
    "BalanceWhiteAuto": "Off",
    "SharpnessEnabled": False,
    "SharpeningEnable": False,
    "SaturationEnabled": False,
    "SaturationEnable": False,
    "HueEnabled": False,
    "ColorTransformationEnable": False,
    "LUTEnable": False,
    "TestImageSelector": "Off",
    "TestPattern": "Off",
    "ChunkModeActive": False,
    "SequencerMode": "Off",
}
_GAIN_STEP_DB = 0.1
_BLACK_LEVEL_STEP = 0.1
_DELAY_STEP_US = 35.0


class Features:
    """Writes features and reads each back, since cameras accept writes that they then ignore."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def first(self, *spellings: str) -> str | None:
        return next((name for name in spellings if self._link.has(name)), None)

    def set(self, name: str, wanted: Value, tolerance: float = 0.0) -> None:
        if not self._link.has(name):
            problem = f"has no feature {name}, or not in its present mode"
            raise DeviceError("camera", problem, "Check the name, and the camera's manual")
        present = self._link.read(name)
        wanted = _as_kind_of(present, wanted, name)
        # A locked feature that is already right is no fault.
        if present == wanted:
            return
        self._check_allowed(name, wanted)
        try:
            self._link.write(name, wanted)
        except self._link.sdk_error as error:
            if _agree(self._link.read(name), wanted, tolerance):
                return
            raise DeviceError("camera", f"refused {name} = {wanted} ({error})", _REMEDY) from None
        if not _agree(found := self._link.read(name), wanted, tolerance):
            raise DeviceError("camera", f"ignored {name} = {wanted}: it reads {found}", _REMEDY)

    def set_if_present(self, name: str, wanted: Value) -> None:
        if self._link.has(name):
            self.set(name, wanted)

    def prefer(self, name: str, wanted: Value) -> None:
        """For features that cannot change a frame unnoticed, and that some modes lock."""
        with contextlib.suppress(DeviceError):
            self.set(name, wanted)

    def set_nearest(self, name: str, wanted: float, tolerance: float = 0.0) -> None:
        low, high = self._link.bounds(name)
        self.set(name, min(max(wanted, low), high), tolerance)

    def _check_allowed(self, name: str, wanted: Value) -> None:
        if isinstance(wanted, bool):
            return
        if isinstance(wanted, str):
            choices = self._link.choices(name)
            if choices and wanted not in choices:
                problem = f"has no {name} called {wanted}"
                raise DeviceError("camera", problem, f"It offers {', '.join(choices)}")
            return
        low, high = self._link.bounds(name)
        if not low <= wanted <= high:
            problem = f"cannot set {name} to {wanted:g}"
            raise DeviceError("camera", problem, f"Choose a value from {low:g} to {high:g}")


def _as_kind_of(present: Value, wanted: Value, name: str) -> Value:
    """Makers disagree on whether a switch is a Boolean, an integer or an enumeration."""
    if isinstance(present, str) and isinstance(wanted, bool):
        return "On" if wanted else "Off"
    if isinstance(present, str):
        return str(wanted)
    if isinstance(present, bool) and wanted in ("On", "Off"):
        return wanted == "On"
    if isinstance(wanted, str) or type(present)(wanted) != wanted:
        problem = f"cannot set {name} to {wanted!r}"
        raise DeviceError("camera", problem, f"Give a value of the same kind as {present!r}")
    return type(present)(wanted)


def _agree(found: Value, wanted: Value, tolerance: float) -> bool:
    if isinstance(found, float) and isinstance(wanted, float):
        return math.isclose(found, wanted, rel_tol=_RELATIVE_TOLERANCE, abs_tol=tolerance)
    return found == wanted


def spellings(pixel_format: PixelFormat) -> tuple[str, ...]:
    """GigE Vision 1 had its own name for RGB8."""
    return ("RGB8", "RGB8Packed") if pixel_format is PixelFormat.RGB8 else (pixel_format.value,)


def choose_format(link: Link, asked: PixelFormat | None) -> PixelFormat:
    choices = link.choices("PixelFormat")
    offered = [each for each in PixelFormat if set(spellings(each)) & set(choices)]
    if any(name.startswith("Bayer") for name in choices) and PixelFormat.MONO8 in offered:
        # With its processing off, a colour camera's Mono8 can be the raw mosaic.
        offered.remove(PixelFormat.MONO8)
        if asked is PixelFormat.MONO8:
            problem = "has a colour sensor, whose Bayer mosaic would be taken for grey in Mono8"
            raise DeviceError("camera", problem, "Remove `camera.pixel_format`")
    if asked in offered:
        return asked
    if asked is None and len(native := _native(link, offered)) == 1:
        return native[0]
    if not offered:
        problem = f"offers only {', '.join(choices)}"
        raise DeviceError("camera", problem, "Use a camera with an 8-bit Bayer, RGB or grey format")
    problem = f"does not offer {asked}" if asked else "does not say which format is its sensor's"
    raise DeviceError("camera", problem, f"Set `camera.pixel_format` to {' or '.join(offered)}")


def _native(link: Link, offered: list[PixelFormat]) -> list[PixelFormat]:
    """The formats that could be the sensor's own."""
    mosaics = [each for each in offered if each.startswith("Bayer")]
    if len(mosaics) > 1 and link.has("PixelColorFilter"):
        return [each for each in mosaics if each == f"{link.read('PixelColorFilter')}8"]
    return mosaics or [each for each in offered if each is PixelFormat.RGB8] or offered


def pixels_of(
    delivery: RawFrame, pixel_format: PixelFormat, shape: tuple[int, int]
) -> NDArray[np.uint8]:
    declared = delivery.pixel_format_code
    full_shape = (*shape, 3) if pixel_format is PixelFormat.RGB8 else shape
    if declared not in (_CODES[pixel_format], *spellings(pixel_format)):
        name = next((each for each, code in _CODES.items() if code == declared), declared)
        problem = f"was set to {pixel_format} but sent {name}"
    elif delivery.shape != shape or delivery.data.size != np.prod(full_shape):
        sent = f"{delivery.shape[1]}×{delivery.shape[0]} in {delivery.data.size} bytes"
        problem = f"was set to {shape[1]}×{shape[0]} pixels but sent {sent}"
    else:
        return delivery.data.reshape(full_shape)
    raise DeviceError("camera", problem, "Power-cycle the camera, then press reset")


def configure(link: Link, settings: GenICamSettings) -> PixelFormat:
    """Acquisition must be stopped. Returns the format that frames will have."""
    features = Features(link)
    _disable_triggers(link, features)
    for name, value in _WHOLE_SENSOR.items():
        features.set_if_present(name, value)
    # Mirroring shifts the Bayer order, so it precedes the choice of format.
    for name in ("ReverseX", "ReverseY"):
        features.set_if_present(name, settings.features.get(name, False))
    pixel_format = _set_format(link, features, settings)
    for name in ("Width", "Height"):
        features.set(name, link.bounds(name)[1])
    for name, value in _UNCAPPED.items():
        features.prefer(name, value)
    _make_linear(features, settings)
    features.set_if_present("GevSCPSPacketSize", settings.packet_size_bytes)
    if settings.packet_delay_ticks is not None:
        features.set("GevSCPD", settings.packet_delay_ticks)
    for name, value in settings.features.items():
        features.set(name, value)
    features.set("AcquisitionMode", "Continuous")
    features.set("TriggerSelector", "FrameStart")
    features.set("TriggerSource", "Software")
    features.set("TriggerMode", "On")
    _remove_trigger_delay(features)
    return pixel_format


def _disable_triggers(link: Link, features: Features) -> None:
    """Any other trigger left on would hold frames back, and the selector may be locked by it."""
    features.set("TriggerMode", "Off")
    for selector in link.choices("TriggerSelector"):
        features.set("TriggerSelector", selector)
        features.set_if_present("TriggerMode", "Off")


def _remove_trigger_delay(features: Features) -> None:
    """The light may change once `trigger_delay_s` is over, which allows for no delay left here."""
    if switch := features.first("TriggerDelayEnabled"):
        features.set(switch, False)
    elif delay := features.first("TriggerDelay", "TriggerDelayAbs"):
        features.set_nearest(delay, 0, _DELAY_STEP_US)


def _set_format(link: Link, features: Features, settings: GenICamSettings) -> PixelFormat:
    pixel_format = choose_format(link, settings.pixel_format)
    choices = link.choices("PixelFormat")
    features.set("PixelFormat", next(name for name in spellings(pixel_format) if name in choices))
    if pixel_format.startswith("Bayer"):
        features.set_if_present("OnBoardColorProcessEnabled", False)
        features.set_if_present("IspEnable", False)
    return pixel_format


def _make_linear(features: Features, settings: GenICamSettings) -> None:
    for name, value in _UNPROCESSED.items():
        features.set_if_present(name, value)
    if switch := features.first("GammaEnabled", "GammaEnable"):
        features.set(switch, False)
    else:
        features.set_if_present("Gamma", 1.0)
    if black_level := features.first("BlackLevel", "BlackLevelRaw"):
        features.set_nearest(black_level, 0, _BLACK_LEVEL_STEP)
    _set_gain(features, settings.gain_db)
    # Switching the automatic balance off leaves the ratios wherever it had wandered.
    if ratio := features.first("BalanceRatio", "BalanceRatioAbs"):
        for colour, value in zip(("Red", "Blue"), settings.white_balance, strict=True):
            features.set("BalanceRatioSelector", colour)
            features.set(ratio, value)


def _set_gain(features: Features, gain_db: float | None) -> None:
    if gain_db is None:
        if gain := features.first("Gain", "GainAbs", "GainRaw"):
            features.set_nearest(gain, 0, _GAIN_STEP_DB)
    elif gain := features.first("Gain", "GainAbs"):
        features.set(gain, gain_db, _GAIN_STEP_DB)
    else:
        remedy = "Remove `camera.gain_db`, and set GainRaw under `camera.features`"
        raise DeviceError("camera", "has no gain in decibels", remedy)
