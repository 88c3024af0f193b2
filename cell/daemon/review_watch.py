"""Turns the lamp and the PLC's verdict to NOK when a reviewer rejects the part on the table."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING

from cell.control.status import StatusFeed
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.standing import is_rejected

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon

REVIEW_POLL_S = 0.5


def watch_reviews(daemon: "Daemon") -> AbstractAsyncContextManager[None]:
    return daemon.running(partial(_follow_reviews, daemon.sequencer.status, daemon.store.records))


async def _follow_reviews(feed: StatusFeed, records: Records) -> None:
    """Other processes store the reviews, so they are polled for."""
    while True:
        await asyncio.sleep(REVIEW_POLL_S)
        if (last := feed.current.last) and feed.current.at_rest:
            # The sequencer reports a failing disk.
            with suppress(StorageError):
                rejected = await asyncio.to_thread(is_rejected, records, last.part_id)
                if (rejected_id := last.id if rejected else None) != feed.current.rejected_id:
                    feed.update(rejected_id=rejected_id)
