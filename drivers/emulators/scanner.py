"""The simulated barcode scanner, on a serial line."""

from pathlib import Path
from typing import Any

from drivers.device import DeviceError
from drivers.emulators.ports import SerialLine, Tasks
from drivers.identity import EMULATED_SERIAL_PREFIX
from drivers.sim.cell import SimulatedCell


class ScannerEmulator:
    """A scanner says nothing about itself, so the port's name carries the serial number."""

    def __init__(self, cell: SimulatedCell, folder: Path) -> None:
        self.suffix = b"\r\n"
        self.line = SerialLine(folder / f"{EMULATED_SERIAL_PREFIX}-SCANNER")
        self._cell = cell
        self._tasks = Tasks()

    @property
    def driver_settings(self) -> dict[str, Any]:
        return {"driver": "serial", "serial_port": str(self.line.path)}

    async def start(self) -> None:
        await self._cell.scanner.connect()
        await self.plug()
        self._tasks.start(self._relay())

    async def close(self) -> None:
        await self.unplug()
        await self._tasks.cancel()

    async def plug(self) -> None:
        self.line.plug()

    async def unplug(self) -> None:
        self.line.unplug()

    async def _relay(self) -> None:
        while True:
            try:
                self.line.write((await self._cell.scanner.next_code()).encode() + self.suffix)
            except DeviceError:
                await self.unplug()
                await self._cell.world.next_change()
                await self.plug()
