"""A GenICam camera: one software trigger, one complete frame that provably followed it."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar, cast

import cv2
import numpy as np
import structlog

from drivers.camera.genicam.clocks import Clock, LatchedClock, clock_of
from drivers.camera.genicam.configure import Features, configure, pixels_of
from drivers.camera.genicam.link import Incomplete, Link, RawFrame
from drivers.camera.genicam.settings import GenICamSettings
from drivers.camera.interface import Frame, FrameLostError, PixelFormat
from drivers.device import DeviceError, DeviceInfo
from drivers.identity import identify, warn_untried
from drivers.process.child import ChildProcess

log = structlog.get_logger()
S = TypeVar("S", bound=GenICamSettings)

_FIRST_EXPOSURE_US = 1000.0
# A sensor counts exposure in line times.
_EXPOSURE_STEP_US = 35.0
# Frames taken back to back on opening give a reckoned clock its bound.
_TEST_FRAMES = 2
_STAMP_TEST_US = 200_000.0
# It ignores a trigger that follows a frame too closely. Aravis's own tests wait this long.
_ORIGINAL_BLACKFLY, _ITS_TRIGGER_GAP_S = "BFLY-", 0.2
_SHUTTER = "SensorShutterMode"
_CHECK_CABLE = "Check its cable and power, then press reset"
_NO_FRAME = "no frame"
_STALE = "a frame from before the trigger"
_DEMOSAICING = {
    PixelFormat.BAYER_RG8: cv2.COLOR_BayerRGGB2RGB,
    PixelFormat.BAYER_GR8: cv2.COLOR_BayerGRBG2RGB,
    PixelFormat.BAYER_GB8: cv2.COLOR_BayerGBRG2RGB,
    PixelFormat.BAYER_BG8: cv2.COLOR_BayerBGGR2RGB,
}


class GenICamCamera:
    def __init__(self, driver: str, make_link: Callable[[S], Link], settings: S) -> None:
        self._settings = settings
        self._child = ChildProcess("camera", FrameGrabber, make_link, settings)
        self.setbacks = 0
        """Lost, incomplete and stale frames that a later one made good."""
        warn_untried(driver)

    async def connect(self) -> DeviceInfo:
        # SDKs wedge after an unplugging, and a camera that lost power has lost its settings.
        await self.close()
        timeout_s = self._settings.connect_timeout_s
        try:
            await self._child.start(timeout_s)
            return identify(*await self._child.call("open", timeout_s=timeout_s))
        except BaseException:
            await self.close()
            raise

    async def capture(
        self, exposure_us: float, on_exposed: Callable[[], None] | None = None
    ) -> Frame:
        timeout_s = exposure_us / 1e6 + self._settings.timeout_s
        if on_exposed and self._settings.trigger_delay_s is not None:
            if await self._child.call("expose", exposure_us, timeout_s=timeout_s):
                on_exposed()
            reply = await self._child.call("collect", timeout_s=timeout_s)
        else:
            reply = await self._child.call("capture", exposure_us, timeout_s=timeout_s)
        frame, setbacks = cast(tuple[Frame | None, list[str]], reply)
        if setbacks:
            self.setbacks += len(setbacks)
            log.warning("The camera needed another try", after=setbacks)
        if frame is None:
            raise FrameLostError("camera", f"answered with {setbacks[-1]}", "Expose it again")
        return frame

    async def close(self) -> None:
        await self._child.close()


class FrameGrabber(Generic[S]):
    """The blocking half of the driver, which runs in a child process."""

    def __init__(self, make_link: Callable[[S], Link], settings: S) -> None:
        self._link = make_link(settings)
        self._settings = settings
        self._features = Features(self._link)
        self._clock: Clock | None = None
        self._early: tuple[LatchedClock, bool] | None = None
        """If the light may change during read-out: the clock, and whether it stamps the start."""
        self._pixel_format, self._shape = PixelFormat.MONO8, (0, 0)
        self._exposure_us: float | None = None
        self._triggers = 0
        self._trigger_gap_s = settings.trigger_gap_s or 0.0
        self._ready_at = 0.0
        self._last_camera_id: int | None = None
        self._owed_until = 0.0
        """While a trigger may still be unanswered: the end of its frame's time limit."""
        self._owes_another = False
        self._trusted = True
        self._setbacks: list[str] = []

    def open(self) -> tuple[str, str]:
        """Returns the model and serial number, once the camera has delivered frames."""
        with self._naming_sdk_errors("could not be set up"):
            model, serial = self._link.open()
            if self._settings.serial not in (None, serial):
                problem = f"has serial number {serial}, not {self._settings.serial}"
                remedy = "If it was replaced, calibrate again and change `camera.serial`"
                raise DeviceError("camera", problem, remedy)
            if self._settings.trigger_gap_s is None and _ORIGINAL_BLACKFLY in model:
                self._trigger_gap_s = _ITS_TRIGGER_GAP_S
            self._pixel_format = configure(self._link, self._settings)
            self._shape = (int(self._link.read("Height")), int(self._link.read("Width")))
            self._clock = clock_of(self._link) if self._settings.check_timestamps else None
            exposure = self._exposure_feature()
            self._features.set_nearest(exposure, _FIRST_EXPOSURE_US, _EXPOSURE_STEP_US)
            self._link.start()
            self._expect_silence()
            # Some cameras miss the first trigger after starting.
            self._acquire(_FIRST_EXPOSURE_US, retry_lost=True)
            for _ in range(_TEST_FRAMES):
                self._acquire(_FIRST_EXPOSURE_US)
            if self._settings.trigger_delay_s is not None and isinstance(self._clock, LatchedClock):
                self._allow_early_light(self._clock)
        return model, serial

    def capture(self, exposure_us: float) -> tuple[Frame, list[str]]:
        """The frame, and whatever went wrong on the way to it."""
        self._setbacks = []
        with self._naming_sdk_errors("stopped answering"):
            self._set_exposure(exposure_us)
            return self._acquire(exposure_us), self._setbacks

    def expose(self, exposure_us: float) -> bool:
        """The first half of a capture without retries. True if the light may now change."""
        assert self._settings.trigger_delay_s is not None
        self._setbacks = []
        with self._naming_sdk_errors("stopped answering"):
            self._set_exposure(exposure_us)
            self._make_ready()
            self._trigger(exposure_us)
            if self._early is None:
                return False
            # The frame's stamp will show whether the camera was as prompt as its settings say.
            clock, stamps_the_start = self._early
            exposure_s = (exposure_us + _EXPOSURE_STEP_US) / 1e6
            time.sleep(self._settings.trigger_delay_s + (0 if stamps_the_start else exposure_s))
            clock.mark_end()
            time.sleep(exposure_s if stamps_the_start else 0)
        return True

    def collect(self) -> tuple[Frame | None, list[str]]:
        """The second half."""
        with self._naming_sdk_errors("stopped answering"):
            return self._collect(self._setbacks), self._setbacks

    def close(self) -> None:
        self._link.close()

    def _exposure_feature(self) -> str:
        return self._features.first("ExposureTime", "ExposureTimeAbs") or "ExposureTime"

    def _expect_silence(self) -> None:
        # One frame may be left over from an earlier run.
        if all(self._receive(self._settings.trigger_ready_s) for _ in range(2)):
            problem = "sends frames without being triggered, although its trigger mode reads On"
            raise DeviceError("camera", problem, "Power-cycle the camera, then press reset")

    def _allow_early_light(self, clock: LatchedClock) -> None:
        """Halfway through a long exposure, only a stamp of its start is already past."""
        # A rolling shutter is still exposing its last rows while the first are read out.
        if self._link.has(_SHUTTER) and self._link.read(_SHUTTER) != "Global":
            return
        self._set_exposure(_STAMP_TEST_US)
        self._make_ready()
        self._trigger(_STAMP_TEST_US)
        time.sleep(_STAMP_TEST_US / 2e6)
        clock.mark_end()
        if isinstance(arrival := self._receive(_until(self._owed_until)), RawFrame):
            self._owed_until = 0.0
            self._early = clock, clock.follows_mark(arrival.timestamp)

    def _set_exposure(self, exposure_us: float) -> None:
        if exposure_us != self._exposure_us:
            self._exposure_us = None  # Unknown, should any of this fail.
            self._features.set(self._exposure_feature(), exposure_us, _EXPOSURE_STEP_US)
            for _ in range(self._settings.exposure_lag_frames):
                self._acquire(exposure_us)
            self._exposure_us = exposure_us

    def _acquire(self, exposure_us: float, retry_lost: bool = False) -> Frame:
        self._make_ready()
        problems: list[str] = []
        for _ in range(self._settings.attempts):
            time.sleep(_until(self._ready_at))  # A retry follows a spoilt frame.
            self._trigger(exposure_us)
            if frame := self._collect(problems, retry_lost):
                self._setbacks += problems
                return frame
            if not self._trusted:
                break
        raise _failure(problems)

    def _make_ready(self) -> None:
        if not self._trusted:
            raise DeviceError("camera", "lost a frame, which could still arrive", _CHECK_CABLE)
        self._drain()
        time.sleep(_until(self._ready_at))  # Before the mark, which bounds the frame's age.
        if self._clock:
            self._clock.mark()

    def _trigger(self, exposure_us: float) -> None:
        self._owes_another = self._owed_until > 0
        self._owed_until = time.monotonic() + exposure_us / 1e6 + self._settings.frame_timeout_s
        self._link.execute("TriggerSoftware")
        self._triggers += 1

    def _receive(self, timeout_s: float) -> RawFrame | Incomplete | None:
        if arrival := self._link.receive(timeout_s):
            self._ready_at = time.monotonic() + self._trigger_gap_s
        return arrival

    def _collect(self, problems: list[str], retry_lost: bool = False) -> Frame | None:
        arrival = self._await_frame(self._owed_until, problems)
        if arrival is not None and not self._owes_another:
            self._owed_until = 0.0
        if isinstance(arrival, RawFrame):
            pixels = pixels_of(arrival, self._pixel_format, self._shape)
            return binned(Frame(pixels, self._pixel_format, self._triggers), self._settings.binning)
        problems.append(f"an incomplete frame ({arrival.status})" if arrival else _NO_FRAME)
        self._trusted = bool(arrival or self._clock or retry_lost)
        return None

    def _await_frame(self, deadline: float, problems: list[str]) -> RawFrame | Incomplete | None:
        while isinstance(arrival := self._receive(_until(deadline)), RawFrame):
            repeated = arrival.frame_id == self._last_camera_id
            self._last_camera_id = arrival.frame_id
            if not repeated and (not self._clock or self._clock.follows_mark(arrival.timestamp)):
                break
            problems.append(_STALE)
            if not _until(deadline):
                return None
        return arrival

    def _drain(self) -> None:
        """Discard waiting frames, and wait for any that an earlier trigger may still bring.

        A timestamp can mark the exposure's end, so it alone would pass one that is under way.
        """
        give_up = max(self._owed_until, time.monotonic()) + self._settings.frame_timeout_s
        while self._receive(_until(self._owed_until)):
            self._setbacks.append(_STALE)
            if not _until(give_up):
                raise _failure([_STALE])
        self._owed_until = 0.0

    @contextmanager
    def _naming_sdk_errors(self, problem: str) -> Iterator[None]:
        try:
            yield
        except self._link.sdk_error as error:
            # The SDK's frames refer to the camera, which could not be released while they last.
            traceback.clear_frames(error.__traceback__)
            raise DeviceError("camera", f"{problem} ({error})", _CHECK_CABLE) from None


def _until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def _failure(problems: list[str]) -> DeviceError:
    if _STALE in problems:
        remedy = (
            "Power-cycle it, then press reset. If its timestamps are known to be unusable, "
            "set `camera.check_timestamps: false`"
        )
    elif set(problems) == {_NO_FRAME}:
        remedy = (
            "Check its cable, the firewall, and that the network carries its packet size. "
            "If only some frames are lost, raise `camera.trigger_gap_s`"
        )
    else:
        remedy = (
            "Packets are being lost. Check its cable, set the sysctl net.core.rmem_max to "
            "4194304 or more, or raise `camera.packet_delay_ticks`"
        )
    return DeviceError("camera", f"answered with {', then '.join(problems[:6])}", remedy)


def binned(frame: Frame, side_px: int) -> Frame:
    """The mean of each whole square of pixels. A mosaic becomes RGB."""
    if side_px == 1:
        return frame
    pixels, pixel_format = frame.pixels, frame.pixel_format
    if pixel_format in _DEMOSAICING:
        pixels = np.asarray(cv2.cvtColor(pixels, _DEMOSAICING[pixel_format]), np.uint8)
        pixel_format = PixelFormat.RGB8
    rows, columns = (length // side_px for length in pixels.shape[:2])
    whole = pixels[: rows * side_px, : columns * side_px]
    means = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
    return Frame(np.asarray(means, np.uint8), pixel_format, frame.frame_id)
