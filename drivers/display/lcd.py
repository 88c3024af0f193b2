"""The pattern LCD: one whole monitor of this PC, under X11 or straight through KMS."""

import asyncio
import re

from drivers.device import DeviceInfo
from drivers.display.patterns import Pattern
from drivers.display.screen import Screen
from drivers.display.settings import PygameSettings
from drivers.identity import EMULATED_SERIAL_PREFIX, identify, warn_untried
from drivers.process.child import ChildProcess

# What Xvfb, the dummy driver and VNC servers call their outputs. SDL appends the inches.
_VIRTUAL_MONITOR = re.compile(r'(screen|DUMMY\d+|VNC-\d+)( \d+")?')


class PygameDisplay:
    def __init__(self, settings: PygameSettings) -> None:
        self._settings = settings
        self._child = ChildProcess("display", Screen, settings)
        warn_untried(settings.driver)

    async def connect(self) -> DeviceInfo:
        # SDL reads the list of monitors only when it starts.
        await self.close()
        await self._child.start(self._settings.connect_timeout_s)
        name = await self._child.call("monitor_name", timeout_s=self._settings.timeout_s)
        # SDL gives no serial number, so a monitor with no panel behind it is known by its name.
        return identify(
            name, EMULATED_SERIAL_PREFIX if _VIRTUAL_MONITOR.fullmatch(name) else "unknown"
        )

    async def show(self, pattern: Pattern) -> None:
        await self._child.call("draw", pattern, timeout_s=self._settings.timeout_s)
        await asyncio.sleep(self._settings.settle_s)

    async def close(self) -> None:
        await self._child.close()
