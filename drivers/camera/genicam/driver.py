"""The parent's side: a GenICam camera behind the asynchronous interface."""

from collections.abc import Callable
from typing import cast

import structlog

from drivers.camera.genicam.acquisition import Acquisition, S
from drivers.camera.genicam.link import Link
from drivers.camera.interface import Frame, FrameLostError
from drivers.device import DeviceInfo
from drivers.identity import identify, warn_untried
from drivers.process.child import ChildProcess

log = structlog.get_logger()


class GenICamCamera:
    def __init__(self, driver: str, make_link: Callable[[S], Link], settings: S) -> None:
        self._settings = settings
        self._child = ChildProcess("camera", Acquisition, make_link, settings)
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
