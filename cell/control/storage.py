"""Runs a store in one worker thread, which keeps its writes in order and off the event loop."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

import structlog

from cell.records.errors import StorageError
from cell.records.setups import Setup
from cell.records.store import Store
from drivers.device import Provenance

log = structlog.get_logger()

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Storage:
    def __init__(self, store: Store, setups: dict[str, Setup]) -> None:
        """`setups` are by recipe, and may change between parts."""
        self.store, self.setups = store, setups
        self.destinations: Callable[[Provenance], Iterable[str]] = lambda _: ()
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="storage")

    async def call(
        self, write: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Runs a method of the store, after every earlier one. The caller sets the deadline."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._worker, partial(write, *args, **kwargs))

    def audit_soon(self, actor: str, action: str, **details: object) -> None:
        """Returns at once. The entry is written before any later part starts."""

        def write() -> None:
            try:
                self.store.audit(actor, action, **details)
            except StorageError as error:
                log.error("not_audited", actor=actor, action=action, problem=error.problem)

        self._worker.submit(write)

    def close(self) -> None:
        self._worker.shutdown()
