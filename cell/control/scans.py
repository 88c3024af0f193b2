"""Barcode scans: one scan serves one cycle, and may select its recipe."""

import asyncio
import math
from collections.abc import Callable
from fnmatch import fnmatchcase

from cell.control.deadlines import deadline
from cell.control.devices import Devices
from cell.control.state_machine import State
from cell.control.status import StatusFeed

MAX_CODE_LENGTH = 128


class Scans:
    """A scan counts only while the cell waits for a part, so it cannot land on another one."""

    def __init__(
        self, devices: Devices, feed: StatusFeed, on_error: Callable[[Exception], None]
    ) -> None:
        self._scanner, self._settings = devices.scanner, devices.settings.scanner
        self._feed, self._on_error = feed, on_error
        self._listener: asyncio.Task[None] | None = None
        self._expires_s = 0.0

    def listen(self) -> None:
        if self._scanner:
            self._listener = asyncio.create_task(self._listen())

    async def stop_listening(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])

    @property
    def selected_recipe(self) -> str | None:
        status, selects = self._feed.current, self._settings and self._settings.recipe_by_code
        return status.recipe if selects and status.scanned else None

    def stand_in(self, code: str | None) -> None:
        """Take a part ID that comes with its start, instead of from the scanner."""
        self._expires_s = math.inf
        self._feed.update(scanned=code)

    def drop(self, notice: str) -> None:
        """The operator has moved on to another part, for which no earlier scan may stand in."""
        self._feed.update(scanned=None, notice=notice)

    def drop_if_old(self) -> bool:
        scanned = self._feed.current.scanned is not None
        if is_old := scanned and asyncio.get_running_loop().time() > self._expires_s:
            self._feed.update(scanned=None)
        return is_old

    def start_refusal(self) -> str | None:
        if self.drop_if_old():
            return "The scan is too old. Scan the part again"
        if self._settings and self._settings.required and not self._feed.current.scanned:
            return "Scan the part first"
        return None

    async def _listen(self) -> None:
        assert self._scanner is not None
        try:
            while True:
                async with deadline("scanner", "read a code", None):
                    code = await self._scanner.next_code()
                self._take(code.strip())
        except Exception as error:
            self._on_error(error)

    def _take(self, code: str) -> None:
        assert self._settings is not None
        status, patterns = self._feed.current, self._settings.recipe_by_code
        recipes = [recipe for pattern, recipe in patterns.items() if fnmatchcase(code, pattern)]
        if status.machine.state is not State.IDLE or status.machine.recovering:
            self.drop("Scan ignored. Scan the part when the cell asks for one")
        elif not 0 < len(code) <= MAX_CODE_LENGTH:
            self.drop(f"A code must have 1 to {MAX_CODE_LENGTH} characters. Scan again")
        elif patterns and not recipes:
            self.drop(f"No recipe is set for code {code}. Check the part")
        else:
            self._expires_s = asyncio.get_running_loop().time() + self._settings.valid_s
            self._feed.update(scanned=code, recipe=(*recipes, status.recipe)[0], notice=None)
