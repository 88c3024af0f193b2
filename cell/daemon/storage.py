"""Runs the store in one worker thread, which keeps its writes in order and off the event loop."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog

from cell.configuration.settings import Settings
from cell.control.faults import Fault
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import Judgement
from cell.records.errors import StorageError
from cell.records.purpose import Purpose, dedicate, require_purpose
from cell.records.record import Record
from cell.records.setups import Setup
from cell.records.store import Started, Store
from drivers.device import DeviceInfo, Provenance

log = structlog.get_logger()

Result = TypeVar("Result")


def local_time() -> datetime:
    return datetime.now().astimezone()


def open_store(settings: Settings, folder: Path, purpose: Purpose) -> Store:
    if purpose is Purpose.PRODUCTION:
        require_purpose(folder, purpose)
    else:
        dedicate(folder, purpose)
    return Store(
        folder,
        local_time,
        min_free_mb=settings.storage.min_free_mb,
        part_id_prefix=settings.storage.part_id_prefix,
        retention=settings.retention,
    )


class ThreadedStorage:
    def __init__(
        self,
        store: Store,
        setups: Mapping[str, Setup],
        destinations: Callable[[Provenance], Iterable[str]] = lambda _: (),
    ) -> None:
        self._store, self._setups, self._destinations = store, setups, destinations
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="storage")

    async def begin(
        self,
        recipe: str,
        part_id: str | None,
        source: str | None,
        provenance: Provenance,
        devices: Mapping[str, DeviceInfo],
    ) -> Started:
        return await self._run(
            partial(
                self._store.begin,
                self._setups[recipe],
                part_id=part_id,
                provenance=provenance,
                devices=devices,
                destinations=self._destinations(provenance),
                source=source,
            )
        )

    async def add_capture(self, started: Started, capture: Capture) -> None:
        await self._run(partial(self._store.add_capture, started, capture))

    async def note_defects(self, started: Started) -> None:
        await self._run(partial(self._store.note_defects, started))

    async def finish_early(self, started: Started, judgement: Judgement, cycle_s: float) -> None:
        await self.finish(started, judgement, cycle_s)

    async def finish(
        self, started: Started, result: Judgement | CannotInspect, cycle_s: float
    ) -> Record:
        return await self._run(partial(self._store.finish, started, result, cycle_s))

    async def abort(self, started: Started, cause: Fault, cycle_s: float) -> Record:
        return await self._run(partial(self._store.abort, started, cause.code, str(cause), cycle_s))

    def audit_soon(self, actor: str, action: str, **details: object) -> None:
        """Returns at once. The entry is written before any later part starts."""

        def write() -> None:
            try:
                self._store.audit(actor, action, **details)
            except StorageError as error:
                log.error("not_audited", actor=actor, action=action, problem=error.problem)

        self._worker.submit(write)

    def close(self) -> None:
        self._worker.shutdown()

    async def _run(self, call: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, call)
