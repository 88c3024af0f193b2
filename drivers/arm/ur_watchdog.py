"""The controller's watchdog on our commands, and the one command that outlasts it: a stop."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from drivers.arm.ur_settings import UrSettings
from drivers.device import DeviceError


class UrWatchdog:
    """ur-rtde takes one command at a time, so its caller must send none while `braking`."""

    def __init__(self, program: Any, settings: UrSettings) -> None:
        self._program, self._settings = program, settings
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._stop: Future[bool] | None = None
        self._fed_s = time.monotonic()
        self._starved_s = -math.inf

    def start(self) -> bool:
        started = self._allow_silence(self._settings.watchdog_s)
        self._fed_s = time.monotonic()
        return started

    def feed(self) -> None:
        if not self.braking():
            self._note_hunger()
            self._program.kickWatchdog()
            self._fed_s = time.monotonic()

    def starved(self) -> bool:
        """Whether it went unfed so lately that the stream may only now show the result."""
        self._note_hunger()
        return time.monotonic() - self._starved_s < self._settings.stale_s

    def brake(self) -> None:
        """Start braking along the line in joint space."""
        if not self.braking():
            self._stop = self._worker.submit(self._stop_on_path)

    def braking(self) -> bool:
        """Raises if the stop has failed."""
        if self._stop is not None and self._stop.done():
            stop, self._stop = self._stop, None
            if not stop.result():
                raise DeviceError("arm", "did not brake", "See the pendant, then press reset")
        return self._stop is not None

    def close(self) -> None:
        """Waits for a stop, since ur-rtde would reconnect in order to finish it."""
        self._worker.shutdown()

    def _stop_on_path(self) -> bool:
        # ur-rtde's script turns an asynchronous stopJ into a stopl, which leaves the joint path.
        # A blocking one takes no kicks meanwhile, so the watchdog is told to wait for it.
        settings = self._settings
        if not self._allow_silence(settings.stop_timeout_s + settings.watchdog_s):
            return False
        self._program.stopJ(math.radians(settings.accel_deg_s2), False)
        return (
            self.start()
            and not self._program.getAsyncOperationProgressEx().isAsyncOperationRunning()
        )

    def _allow_silence(self, silence_s: float) -> bool:
        return bool(self._program.setWatchdog(1 / silence_s))

    def _note_hunger(self) -> None:
        now_s = time.monotonic()
        if self._stop is None and now_s - self._fed_s > self._settings.watchdog_s:
            self._starved_s = now_s
