"""What a running cell must learn from its own records: rejections by reviewers, and damage."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cell.machine.faults import Fault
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


@asynccontextmanager
async def watch_records(daemon: "Daemon") -> AsyncIterator[None]:
    sequencer, store = daemon.sequencer, daemon.store
    # A damaged index of these would hide a NOK from its retest, so no part may come first.
    check = partial(table_problems, tables=("inspections", "reviews"))
    problem = await _lasting_problem(store.data_dir, check)
    async with (
        daemon.running(partial(_follow_reviews, sequencer.status, store.records)),
        daemon.running(partial(_refuse_damage, sequencer, store.data_dir, problem)),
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


async def _refuse_damage(sequencer: Sequencer, data_dir: Path, known: str | None) -> None:
    """SQLite notices only the damage that a query meets. Reading it all goes on beside the cell."""
    if problem := known or await _lasting_problem(data_dir, database_problems):
        fault = Fault("storage", problem, f"Stop the daemon. {RESTORE}")
        sequencer.command_guards.append(lambda _source: str(fault))
        sequencer.abort(fault)


async def _lasting_problem(data_dir: Path, check: Callable[[Records], Iterator[str]]) -> str | None:
    """On a connection of its own, and twice, since a read that fails once is no damage."""
    with Records.open(data_dir) as records:
        try:
            problem = await asyncio.to_thread(next, check(records), None)
            return problem and await asyncio.to_thread(next, check(records), None)
        finally:
            records.database.interrupt()
