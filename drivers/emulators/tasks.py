"""Background work that belongs to one emulator."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return any(not task.done() for task in self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def interrupt(self) -> None:
        for task in self._running:
            task.cancel()

    async def cancel(self) -> None:
        self.interrupt()
        if self._running:
            await asyncio.wait(self._running)
