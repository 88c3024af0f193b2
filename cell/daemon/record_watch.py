"""What a running cell must learn from its own records: rejections by reviewers, and damage."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cell.machine.faults import Fault
from cell.records.errors import RESTORE, StorageError
from cell.records.reader import Records, Search
from cell.records.record import Decision, Record
from cell.records.standing import standing_of
from cell.records.verification import database_problems
from cell.sequencing.sequencer import Sequencer
from cell.sequencing.status import StatusFeed

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon

REVIEW_POLL_S = 0.5


@asynccontextmanager
async def watch_records(daemon: "Daemon") -> AsyncIterator[None]:
    sequencer, store = daemon.sequencer, daemon.store
    async with (
        daemon.running(partial(_follow_reviews, sequencer.status, store.records)),
        daemon.running(partial(_refuse_damage, sequencer, store.data_dir)),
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


async def _refuse_damage(sequencer: Sequencer, data_dir: Path) -> None:
    """SQLite notices only the damage that a query meets, and a damaged index can hide a NOK.

    The check reads the whole database, so it runs beside the cell, on a connection of its own.
    """
    with Records.open(data_dir) as records:
        try:
            # Twice, since a read that fails once is no damage.
            problem = await _first_problem(records) and await _first_problem(records)
        finally:
            records.database.interrupt()
    if problem:
        fault = Fault("storage", problem, f"Stop the daemon. {RESTORE}")
        sequencer.command_guards.append(lambda _source: str(fault))
        sequencer.abort(fault)


async def _first_problem(records: Records) -> str | None:
    return await asyncio.to_thread(next, database_problems(records), None)
