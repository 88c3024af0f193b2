"""Parts that go through the ordinary cycle, but are no production: nothing shows their verdicts."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cell.control.faults import Fault
from cell.control.services import Storage
from cell.control.status import Status
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import Judgement, Verdict
from cell.records.record import Record
from cell.records.store import Started
from drivers.device import DeviceInfo, Provenance


@dataclass
class Trial:
    """Asks for parts in turn. A run that was stopped, or hit a fault, is asked for again."""

    recipe: str
    name: str
    """Stored as each run's source."""
    part_ids: Sequence[str | None]
    """None stands for any part."""
    retries: int = 0
    """How often a part is asked for again when its frames are unusable."""
    settled_by: Callable[[Record], bool] = lambda _: False
    """A run after which the others could change nothing."""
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

    def refusal(self, status: Status) -> str | None:
        if self.done:
            return f"The {self.name} is over"
        if status.recipe != self.recipe:
            return f"This part is not one of recipe {self.recipe}"
        if self.wanted and (status.scanned or self.wanted).casefold() != self.wanted.casefold():
            return f"That is part {status.scanned}. Load and scan part {self.wanted}"
        return None

    def take(self, record: Record) -> bool:
        """False if it has been given before."""
        if record.id == self._last_id:
            return False
        self._last_id = record.id
        if record.outcome.interrupted:
            return True
        if record.judged is Verdict.ERROR and self._retried < self.retries:
            self._retried += 1
        else:
            self._retried = 0
            self.records.append(record)
        return True


def camera_of(records: Iterable[Record]) -> Provenance:
    """Real only if it was in every run."""
    cameras = {Provenance(record.devices["camera"]["provenance"]) for record in records}
    return min(cameras, key=lambda camera: camera is Provenance.REAL)


class TrialStorage:
    """Keeps a trial's runs in a store of their own, and everything else in production's."""

    def __init__(
        self,
        trials: Storage,
        production: Storage | None,
        after_run: Callable[[Record | None], Awaitable[None]],
    ) -> None:
        """`after_run` is repeated with None if a stop cuts it short."""
        self.trial: Trial | None = None
        self._trials, self._production, self._after_run = trials, production, after_run
        self._under_way: Trial | None = None

    async def begin(
        self,
        recipe: str,
        part_id: str | None,
        source: str | None,
        provenance: Provenance,
        devices: Mapping[str, DeviceInfo],
    ) -> Started:
        self._under_way = trial = self.trial
        if trial:
            part_id, source = trial.wanted or part_id, trial.name
        return await self._storage.begin(recipe, part_id, source, provenance, devices)

    async def add_capture(self, started: Started, capture: Capture) -> None:
        await self._storage.add_capture(started, capture)

    async def note_defects(self, started: Started) -> None:
        await self._storage.note_defects(started)

    async def finish_early(self, started: Started, judgement: Judgement, cycle_s: float) -> None:
        await self._storage.finish_early(started, judgement, cycle_s)

    async def finish(
        self, started: Started, result: Judgement | CannotInspect, cycle_s: float
    ) -> Record | None:
        return await self._shown(await self._storage.finish(started, result, cycle_s))

    async def abort(self, started: Started, cause: Fault, cycle_s: float) -> Record | None:
        return await self._shown(await self._storage.abort(started, cause, cycle_s))

    @property
    def _storage(self) -> Storage:
        storage = self._trials if self._under_way else self._production
        assert storage is not None
        return storage

    async def _shown(self, record: Record | None) -> Record | None:
        if self._under_way is None or record is None:
            return record
        await self._after_run(record if self._under_way.take(record) else None)
        return None
