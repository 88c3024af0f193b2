"""A recent count of the outbox, which anything may read without waiting for the disk."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from cell.records.errors import StorageError
from cell.records.outbox import Depth, Outbox

COUNT_PERIOD_S = 2.0
"""Also how long a message that another program stores may lie unnoticed."""


class Queues:
    """A recent count of the outbox, which anything may read without waiting for the disk."""

    def __init__(self, outbox: Outbox, destinations: Collection[str], max_backlog: int) -> None:
        self._outbox, self._destinations, self._max_backlog = outbox, destinations, max_backlog
        self._stale = asyncio.Event()
        self.depths: Mapping[str, Depth] = self._count()
        """Of every configured destination, and of any other that is still owed messages."""

    @property
    def stuck(self) -> bool:
        """Whether a person is needed."""
        rejected = any(self.depths[name].rejected for name in self._destinations)
        return rejected or self.start_refusal() is not None

    def start_refusal(self) -> str | None:
        for name in self._destinations:
            if (waiting := self.depths[name].pending_results) >= self._max_backlog:
                return (
                    f"{waiting} results are waiting for {name}, which is the limit. "
                    "Restore that link; `cell outbox` shows what is wrong"
                )
        return None

    def recount(self) -> None:
        self._stale.set()

    async def run(self, on_count: Callable[[], None]) -> None:
        while True:
            self._stale.clear()
            # The sequencer reports a failing disk; until it mends, the last count stands.
            with suppress(StorageError):
                self.depths = await asyncio.to_thread(self._count)
            on_count()
            with suppress(TimeoutError):
                async with asyncio.timeout(COUNT_PERIOD_S):
                    await self._stale.wait()

    def _count(self) -> dict[str, Depth]:
        return dict.fromkeys(self._destinations, Depth()) | self._outbox.depths()
