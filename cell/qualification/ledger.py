"""A recipe's qualifications, checks and overrides. They are entries of the audit trail."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, ValidationError

from cell.qualification.known_parts import KnownPart
from cell.records.audit import (
    audit_alterations,
    latest_audit_id,
    read_audit,
    write_audit_with_last_inspection,
)
from cell.records.errors import RESTORE, StorageError
from cell.records.reader import Records, Search
from cell.records.record import Record
from cell.records.reviews import stated_release_status
from drivers.device import Provenance


class LedgerEntry(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    action: ClassVar[str]

    format_version: Literal[1] = 1
    recipe: str
    fingerprint: dict[str, str]
    # The ledger fills in the rest.
    id: int = 0
    time: AwareDatetime | None = None
    actor: str = ""
    last_inspection: int = 0
    """Of production, when the entry was made."""


class BatchResult(LedgerEntry):
    passed: bool
    problems: list[str]
    camera: Provenance
    runs: list[int]
    """Inspections in the folder `trials`."""


class Replay(BaseModel):
    model_config = ConfigDict(frozen=True)

    frames_of: int
    """The qualification for which the parts were loaded."""
    candidate: int
    """How many had been tried on those frames, with this one and that qualification's own."""
    verdicts: list[str]
    """One for each run. The stored ones stay as they were."""
    relabelled: list[str]
    """The parts that were good when they were loaded and are defective now, or the reverse."""
    vouched_unseen: bool


class Qualified(BatchResult):
    action = "qualification"

    figures: dict[str, JsonValue]
    ranges: dict[str, tuple[float, float]]
    """Of what may drift."""
    parts: tuple[KnownPart, ...] = ()
    """Release 0.1.0 did not record them, nor the hash below."""
    frames_sha256: str | None = None
    replay: Replay | None = None
    """None if the parts were loaded for it."""

    @property
    def frames_of(self) -> int:
        """The entry for which its parts were loaded."""
        return self.replay.frames_of if self.replay else self.id

    @property
    def finished(self) -> bool:
        """One that was stopped after a miss has no other figures."""
        return "errors" in self.figures

    @property
    def missed(self) -> bool:
        misses = self.figures.get("misses")
        return isinstance(misses, dict) and bool(misses["count"])


class ReplayBegun(LedgerEntry):
    """Written before any frame is judged, so that an abandoned candidate is counted too."""

    action = "replay_begun"

    frames_of: int


class Checked(BatchResult):
    action = "reference_check"

    reference_parts: dict[str, str]


class Override(LedgerEntry):
    action = "override"

    reason: str
    until: AwareDatetime | None
    """None ends the one before."""


Kind = TypeVar("Kind", bound=LedgerEntry)


@dataclass(frozen=True)
class History:
    qualifications: tuple[Qualified, ...] = ()
    """Newest first."""
    check: Checked | None = None
    override: Override | None = None

    @property
    def loaded(self) -> list[Qualified]:
        """The qualifications for which parts were loaded."""
        return [each for each in self.qualifications if each.replay is None]


class Ledger:
    """Blocking. Whatever fails raises StorageError."""

    def __init__(self, records: Records) -> None:
        self.records = records

    def append(self, entry: LedgerEntry, actor: str, now: datetime) -> None:
        details = entry.model_dump(mode="json", exclude={"id", "time", "actor"})
        write_audit_with_last_inspection(self.records.database, now, actor, entry.action, details)

    def entries(self, kind: type[Kind], recipe: str) -> Iterator[Kind]:
        """Newest first."""
        for problem in audit_alterations(self.records.database, kind.action):
            raise StorageError(problem, RESTORE)
        for found in read_audit(self.records.database, action=kind.action, newest_first=True):
            if found.details.get("recipe") == recipe:
                stamp = {"id": found.id, "time": found.time, "actor": found.actor}
                try:
                    yield kind.model_validate({**found.details, **stamp})
                except ValidationError as error:
                    problem = f"Audit entry {found.id} is damaged, or of a newer format"
                    raise StorageError(problem, "Use the version that wrote it") from error

    def history(self, recipe: str) -> History:
        return History(
            tuple(self.entries(Qualified, recipe)),
            next(self.entries(Checked, recipe), None),
            next(self.entries(Override, recipe), None),
        )

    def latest_id(self) -> int:
        """Changes whenever any history does."""
        actions = [kind.action for kind in (Qualified, Checked, Override)]
        return latest_audit_id(self.records.database, actions)

    def suspects(self, recipe: str) -> Iterator[Record]:
        """The parts released between the good checks on either side of the latest failed one."""
        after_id, until_id, failed = 0, None, False
        for check in self.entries(Checked, recipe):
            if not check.passed:
                failed = True
            elif failed:
                after_id = check.last_inspection
                break
            else:
                until_id = check.last_inspection
        if not failed:
            return
        for record in self.records.search(Search(recipe=recipe), after_id=after_id):
            if until_id is not None and record.id > until_id:
                return
            if record.altered or stated_release_status([record]).released:
                yield record
