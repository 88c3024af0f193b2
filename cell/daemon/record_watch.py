"""What a running cell must learn from its own records: rejections by reviewers, and damage."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cell.machine.faults import Fault
from cell.records.database import FILE_NAME
from cell.records.errors import RESTORE, StorageError
from cell.records.reader import Records, Search
from cell.records.record import Decision, Record
from cell.records.standing import standing_of
from cell.records.verification import database_problems, table_problems
from cell.sequencing.sequencer import Sequencer
from cell.sequencing.status import StatusFeed

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon

REVIEW_POLL_S = 0.5
QUICKLY_CHECKED_BYTES = 20_000_000
"""Start-up waits for a smaller database's check. With a larger one, only the first part does."""


@asynccontextmanager
async def watch_records(daemon: "Daemon") -> AsyncIterator[None]:
    sequencer, store = daemon.sequencer, daemon.store
    guard = _DamageGuard(sequencer, store.data_dir)
    if (store.data_dir / FILE_NAME).stat().st_size < QUICKLY_CHECKED_BYTES:
        await guard.check_retests()
    async with (
        daemon.running(partial(_follow_reviews, sequencer.status, store.records)),
        daemon.running(guard.check_all),
    ):
        yield


async def _follow_reviews(feed: StatusFeed, records: Records) -> None:
    """Other processes store the reviews, so they are polled for."""
    while True:
        await asyncio.sleep(REVIEW_POLL_S)
        if (last := feed.current.last) and feed.current.at_rest:
            # The sequencer reports a failing disk.
            with suppress(StorageError):
                rejected = await asyncio.to_thread(_is_rejected, records, last)
                if (rejected_id := last.id if rejected else None) != feed.current.rejected_id:
                    feed.update(rejected_id=rejected_id)


def _is_rejected(records: Records, record: Record) -> bool:
    review = standing_of(list(records.search(Search(record.part_id))) or [record]).review
    return review is not None and review.decision is Decision.REJECT


class _DamageGuard:
    """SQLite notices only the damage that a query meets, so all of it is read beside the cell."""

    def __init__(self, sequencer: Sequencer, data_dir: Path) -> None:
        self._sequencer, self._data_dir = sequencer, data_dir
        self._retests_checked = False
        self._problem: str | None = None
        sequencer.start_guards.append(self._start_refusal)

    def _start_refusal(self) -> str | None:
        if self._retests_checked and not self._problem:
            return None
        return "The records are still being checked. Try again in a moment"

    async def check_retests(self) -> None:
        """A damaged index of these would hide a NOK from its retest, so no part goes first."""
        check = partial(table_problems, tables=("inspections", "reviews"))
        self._problem = await _lasting_problem(self._data_dir, check)
        self._retests_checked = True

    async def check_all(self) -> None:
        if not self._retests_checked:
            await self.check_retests()
        if problem := self._problem or await _lasting_problem(self._data_dir, database_problems):
            fault = Fault("storage", problem, f"Stop the daemon. {RESTORE}")
            self._sequencer.command_guards.append(lambda _source: str(fault))
            self._sequencer.abort(fault)


async def _lasting_problem(data_dir: Path, check: Callable[[Records], Iterator[str]]) -> str | None:
    """On a connection of its own, and twice, since a read that fails once is no damage."""
    with Records.open(data_dir) as records:
        try:
            problem = await asyncio.to_thread(next, check(records), None)
            return problem and await asyncio.to_thread(next, check(records), None)
        finally:
            records.database.interrupt()
