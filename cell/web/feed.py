"""What every open page is sent: the cell's state, with the shift's counts beside it."""

import asyncio
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, Field

from cell.configuration.production import Shift
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.reviews import Reviews
from cell.records.shifts import shift_at
from cell.records.standing import is_rejected
from cell.records.trends import Totals, totals
from cell.web.link import DaemonLink
from cell.web.messages import CellState, Outcome

_RECOUNT_PERIOD_S = 3


class Counts(BaseModel):
    shift: str | None = Field(description="None between shifts.")
    since: datetime
    totals: Totals
    first_pass_yield: float | None
    awaiting_review: int
    rejected_id: int | None = Field(
        description="The last outcome's, if a reviewer has rejected it."
    )


class Live(BaseModel):
    cell: CellState
    counts: Counts | None = Field(description="None while the records cannot be read.")


class Feed:
    """Counting runs apart, so that a verdict never waits for the database."""

    def __init__(self, daemon: DaemonLink, data_dir: Path, shifts: Sequence[Shift]) -> None:
        self._daemon, self._data_dir, self._shifts = daemon, data_dir, shifts
        self._counts: Counts | None = None

    async def next(self, after: Live | None = None) -> Live:
        state = await self._daemon.state(after.cell if after else None)
        return Live(cell=state, counts=self._counts)

    async def count(self) -> None:
        state = await self._daemon.state()
        while True:
            counted, due_s = state.last, time.monotonic() + _RECOUNT_PERIOD_S
            self._counts = await asyncio.to_thread(self._count, state.time, state.last)
            while state.last == counted and time.monotonic() < due_s:
                state = await self._daemon.state(state)

    def _count(self, now: datetime, last: Outcome | None) -> Counts | None:
        period = shift_at(self._shifts, now)
        try:
            with Records.open(self._data_dir) as records:
                counted = totals(records, period.since, period.until)
                waiting = Reviews(records).count_waiting()
                rejected_id = last.id if last and is_rejected(records, last.part_id) else None
        except StorageError:
            return None
        return Counts(
            shift=period.shift,
            since=period.since,
            totals=counted,
            first_pass_yield=counted.first_pass_yield,
            awaiting_review=waiting,
            rejected_id=rejected_id,
        )
