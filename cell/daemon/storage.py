"""Opens a data folder, and looks after it between verdicts: retention, reviews and damage."""

import asyncio
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import structlog

from cell.configuration.settings import Settings
from cell.control.faults import Fault
from cell.control.policy import PART_REMOVED
from cell.control.sequencer import Sequencer
from cell.control.status import StatusFeed
from cell.inspection.judgement import Verdict
from cell.qualification.kept_runs import runs_to_keep
from cell.records.audit import read_audit
from cell.records.database import local_time
from cell.records.errors import RESTORE, StorageError
from cell.records.purpose import TRIALS, Purpose, dedicate
from cell.records.reader import Records, Search
from cell.records.record import Record
from cell.records.reviews import is_rejected
from cell.records.store import Store
from cell.records.verification import database_problems

log = structlog.get_logger()

SWEEP_PERIOD_S = 60
REVIEW_POLL_S = 0.5


def open_store(settings: Settings, folder: Path, purpose: Purpose) -> Store:
    dedicate(folder, purpose)
    holds_trials = purpose.folder_mark == TRIALS
    return Store(
        folder,
        local_time,
        min_free_mb=settings.storage.min_free_mb,
        part_id_prefix=settings.storage.part_id_prefix,
        retention=settings.retention,
        spared=partial(runs_to_keep, settings.storage.data_dir) if holds_trials else None,
    )


def unjudged_part(records: Records) -> Record | None:
    """The latest outcome, if it is an ERROR whose part no daemon has seen leave the fixture."""
    # A damaged record must not keep the daemon from starting, and `check_for_damage` names it.
    with suppress(StorageError):
        last = next(records.search(Search(), newest_first=True, limit=1), None)
        if last and last.verdict is Verdict.ERROR:
            removals = read_audit(records.database, action=PART_REMOVED, newest_first=True)
            removal = next(removals, None)
            return None if removal and removal.details["inspection"] == last.id else last
    return None


class Sweeper:
    """Runs retention in a thread of its own, so that a slow archive delays no part."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="retention")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            try:
                self._sweep()
                self._store.retention.problem = None
            except StorageError as error:
                if str(error) != self._store.retention.problem:
                    log.error("retention_stalled", problem=error.problem, remedy=error.remedy)
                self._store.retention.problem = str(error)
            if self._closing.wait(SWEEP_PERIOD_S):
                return

    def _sweep(self) -> None:
        self._store.release_bundles()
        removed = 0
        for _ in self._store.retention.sweep():
            removed += 1
            if self._closing.is_set():
                break
        if removed:
            log.info("frames_removed", parts=removed)


async def watch_reviews(feed: StatusFeed, records: Records) -> None:
    """Turns the lamp and the PLC's verdict to NOK when a reviewer rejects the part on the table.

    Other processes store the reviews, so they are polled for.
    """
    while True:
        await asyncio.sleep(REVIEW_POLL_S)
        if (last := feed.current.last or feed.current.unjudged) and feed.current.at_rest:
            # The sequencer reports a failing disk.
            with suppress(StorageError):
                rejected = await asyncio.to_thread(is_rejected, records, last.part_id)
                if (rejected_id := last.id if rejected else None) != feed.current.rejected_id:
                    feed.update(rejected_id=rejected_id)


async def check_for_damage(sequencer: Sequencer, data_dir: Path) -> None:
    """SQLite notices only the damage that a query meets, so the whole database is read once.

    That takes longer with every part stored, so the cell does not wait for it. Meanwhile the store
    checks what each part's retest rule rests on.
    """
    # On a connection of its own, and twice, since a read that fails once is no damage.
    with Records.open(data_dir) as records:
        try:
            problem = await asyncio.to_thread(next, database_problems(records), None)
            problem = problem and await asyncio.to_thread(next, database_problems(records), None)
        finally:
            records.database.interrupt()
    if problem:
        sequencer.lock_out(Fault("storage", problem, f"Stop the daemon. {RESTORE}"))
