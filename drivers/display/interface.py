from typing import Protocol

from drivers.device import Device
from drivers.display.patterns import Pattern


class Display(Device, Protocol):
    async def show(self, pattern: Pattern) -> None:
        """Return once the panel has settled on the pattern."""
