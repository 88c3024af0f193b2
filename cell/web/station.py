"""What the routes share, with the live feed that every open page follows."""

import asyncio
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import structlog
from pydantic import BaseModel, Field

from cell.configuration.production import Shift
from cell.records.audit import write_audit
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.reviews import Reviews
from cell.records.shifts import shift_at
from cell.records.trends import Totals, totals
from cell.web.access.sessions import Sessions
from cell.web.jobs.runner import Jobs
from cell.web.link import DaemonLink
from cell.web.messages import CellState, StationConfig
from cell.web.uploads import Uploads
from cell.web.view_pictures import PictureWorker

_RECOUNT_PERIOD_S = 3

log = structlog.get_logger()


class ShiftCounts(BaseModel):
    shift: str | None = Field(description="None between shifts.")
    since: datetime
    totals: Totals
    first_pass_yield: float | None
    awaiting_review: int
    rejected_id: int | None = Field(
        description="The last outcome's, if a reviewer has rejected it."
    )


class LiveState(BaseModel):
    cell: CellState
    counts: ShiftCounts | None = Field(description="None while the records cannot be read.")


class LiveFeed:
    """Counting runs apart, so that a verdict never waits for the database."""

    def __init__(self, daemon: DaemonLink, data_dir: Path, shifts: Sequence[Shift]) -> None:
        self._daemon, self._data_dir, self._shifts = daemon, data_dir, shifts
        self._counts: ShiftCounts | None = None

    async def next(self, after: LiveState | None = None) -> LiveState:
        state = await self._daemon.state(after.cell if after else None)
        return LiveState(cell=state, counts=self._counts)

    async def count(self) -> None:
        state = await self._daemon.state()
        while True:
            counted, due_s = state.last, time.monotonic() + _RECOUNT_PERIOD_S
            self._counts = await asyncio.to_thread(self._count, state)
            while state.last == counted and time.monotonic() < due_s:
                state = await self._daemon.state(state)

    def _count(self, state: CellState) -> ShiftCounts | None:
        period = shift_at(self._shifts, state.time)
        try:
            with Records.open(self._data_dir) as records:
                counted = totals(records, period.since, period.until)
                waiting = Reviews(records).count_waiting()
        except StorageError:
            return None
        return ShiftCounts(
            shift=period.shift,
            since=period.since,
            totals=counted,
            first_pass_yield=counted.first_pass_yield,
            awaiting_review=waiting,
            rejected_id=state.rejected_id,
        )


class Station:
    def __init__(self, config: StationConfig, daemon: DaemonLink) -> None:
        self.config, self.daemon = config, daemon
        self.feed = LiveFeed(daemon, config.data_dir, config.shifts)
        self.sessions = Sessions(
            config.data_dir, config.settings.session_hours * 3600, config.ticket
        )
        self.picture_worker = PictureWorker()
        self.jobs = Jobs(config.data_dir, self.audit_or_log)
        self.uploads = Uploads(config.data_dir)
        # Browsers share cookies among a host's ports, and two cells may run on one PC.
        self.cookie = f"cell-{config.port}"

    def records(self, *, writable: bool = False) -> Records:
        """A connection for one request, so that a long export holds up no other."""
        return Records.open(self.config.data_dir, writable=writable)

    def audit(self, actor: str, action: str, **details: object) -> None:
        with self.records(writable=True) as records:
            write_audit(records.database, local_time(), actor, action, details)

    def audit_or_log(self, actor: str, action: str, **details: object) -> None:
        """A full disk must not keep people from signing in."""
        try:
            self.audit(actor, action, **details)
        except StorageError as error:
            log.error("not_audited", actor=actor, action=action, problem=error.problem)
