"""Who has a say in what the sequencer does, and what each part is run for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cell.control.lamp_check import LampHistory
from cell.control.proven_paths import ProvenPaths
from cell.control.status import Status, StatusFeed
from cell.inspection.judgement import Verdict
from cell.records.purpose import Purpose
from cell.records.record import Record
from drivers.device import Provenance

MISLOADINGS = 2
"""Retries for a batch in which unusable frames most likely mean a misplaced part."""

PART_REMOVED = "unjudged_part_removed"
"""The audit trail's action, by which the next daemon knows that the part has gone."""

Audit = Callable[..., None]
"""`audit(actor, action, **details)` extends the audit trail, and must not block."""


@dataclass
class Batch:
    """Parts that the cell asks for in turn. After a stop or a fault it asks for the same again."""

    purpose: Purpose
    recipe: str
    name: str
    """Stored as each inspection's source."""
    part_ids: Sequence[str | None]
    """None stands for any part."""
    retries: int = 0
    """How often a part is asked for again when its frames are unusable."""
    settled_by: Callable[[Record], bool] = lambda _: False
    """Whether a run ends the batch early, since the others could change nothing."""
    report: Callable[[Record], None] = lambda _: None
    """Told of each run once, after it is durable."""
    only_good: bool = False
    """Whether any part will do only if it is known to be good."""
    records: list[Record] = field(default_factory=list)
    """The runs that count."""
    _retried: int = 0
    _last_id: int | None = None

    @property
    def done(self) -> bool:
        return len(self.records) >= len(self.part_ids) or any(map(self.settled_by, self.records))

    @property
    def wanted(self) -> str | None:
        return None if self.done else self.part_ids[len(self.records)]

    @property
    def camera(self) -> Provenance:
        """Real only if it was in every run."""
        cameras = {Provenance(record.devices["camera"]["provenance"]) for record in self.records}
        return min(cameras, key=lambda camera: camera is Provenance.REAL)

    def refusal(self, status: Status) -> str | None:
        if self.done:
            return f"The {self.name} is over"
        if status.recipe != self.recipe:
            return f"This part is not one of recipe {self.recipe}"
        if self.wanted and (status.scanned or self.wanted).casefold() != self.wanted.casefold():
            return f"That is part {status.scanned}. Load and scan part {self.wanted}"
        return None

    def take(self, record: Record) -> None:
        """Safe to repeat with the same record."""
        if record.id == self._last_id:
            return
        self._last_id = record.id
        if record.outcome.interrupted:
            pass
        elif record.judged is Verdict.ERROR and self._retried < self.retries:
            self._retried += 1
        else:
            self._retried = 0
            self.records.append(record)
        self.report(record)


class BatchSchedule:
    """Asks for the parts of a batch. The qualification gate extends it to begin its own."""

    def __init__(self, feed: StatusFeed, batch: Batch | None = None) -> None:
        self._feed, self.batch = feed, batch

    def start_refusal(self) -> str | None:
        return self.batch.refusal(self._feed.current) if self.batch else None

    def notice_reset(self) -> None:
        """A reset is about to take effect."""

    async def after_run(self) -> None:
        """The batch has taken a record. This is repeated if a stop cuts it short."""
        self._feed.update(wanted_part=self.batch.wanted if self.batch else None)


class Auditor:
    """Notes each reset, fault and hold in the audit trail, and when an unjudged part leaves."""

    def __init__(self, feed: StatusFeed, audit: Audit) -> None:
        self._feed, self._audit, self._seen = feed, audit, feed.current
        feed.subscribe(self._notice_status)

    def notice_reset(self, source: str) -> None:
        status = self._feed.current
        fault = status.machine.fault
        self._audit(source, "reset", fault=fault and fault.code, hold=status.hold)

    def _notice_status(self, status: Status) -> None:
        before, self._seen = self._seen, status
        if (fault := status.machine.fault) and not before.machine.fault:
            details = {"code": fault.code, "problem": fault.problem, "recipe": status.recipe}
            self._audit("daemon", "fault", **details)
        if status.hold and not before.hold:
            self._audit("daemon", "held", why=status.hold, recipe=status.recipe)
        if (part := before.unjudged) and not status.unjudged and status.last is before.last:
            self._audit("daemon", PART_REMOVED, inspection=part.id, part_id=part.part_id)


class Plc(Protocol):
    def command_refusal(self, source: str) -> str | None:
        """Why this source may not reset or start now. No stop is ever refused."""

    def notice_stop(self, source: str) -> None:
        """Told of every stop, even one that finds the cell halted."""

    def notice_reset(self) -> None:
        """A reset is about to take effect."""


@dataclass
class Policy:
    schedule: BatchSchedule
    purpose: Purpose = Purpose.PRODUCTION
    """Of a part that belongs to no batch."""
    simulated_models: Collection[str] = ()
    """The recipes whose models know only simulated parts."""
    proven_paths: ProvenPaths | None = None
    lamp_history: LampHistory | None = None
    backlog_refusal: Callable[[], str | None] = lambda: None
    """Why the line takes no more results."""
    auditor: Auditor | None = None
    plc: Plc | None = None
    """It commands the sequencer too, so it enters itself here once that exists."""
