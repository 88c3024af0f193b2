from typing import Protocol

from drivers.device import Device


class Scanner(Device, Protocol):
    async def next_code(self) -> str:
        """Wait until the operator scans a code. Each scan is returned once."""
