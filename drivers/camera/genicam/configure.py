"""Puts a camera in one known state, whatever was left in it: raw, linear, whole and triggered.

Where generations spell a feature differently, the original Blackfly's name comes first.
"""

from drivers.camera.genicam.features import Features
from drivers.camera.genicam.formats import choose_format, spellings
from drivers.camera.genicam.link import Link, Value
from drivers.camera.genicam.settings import GenICamSettings
from drivers.camera.interface import PixelFormat
from drivers.device import DeviceError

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
