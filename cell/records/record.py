"""A stored inspection: its outcome, the retest rule, its review, and its JSON form."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from cell.configuration.inspected import InspectedSurface
from cell.inspection.capture import CannotInspect
from cell.inspection.judgement import Explanation, Finding, Judgement, Suspicion, Verdict
from cell.inspection.paint_figures import Paint
from cell.records.layout import FRAMES
from drivers.device import Provenance

_NOTHING_SEEN = Suspicion()


@dataclass(frozen=True)
class Outcome:
    """How an inspection ended. Storing and replaying both decide here."""

    verdict: Verdict
    reason: str
    score: float | None = None
    """None where no model judged the part."""
    defects: tuple[Finding, ...] = ()
    tolerated: tuple[Finding, ...] = ()
    uncovered_mm2: Mapping[str, float] = field(default_factory=dict)
    error_code: str | None = None
    interrupted: bool = False
    """The ERROR came from a stop, fault or crash, and not from what the frames show."""
    unjudged: bool = False
    """The ERROR's frames may show a defect that is not listed."""
    explanation: Explanation = field(default=Explanation(), repr=False, compare=False)
    conditions: Mapping[str, float] = field(default_factory=dict, compare=False)
    paint: Paint | None = None

    @classmethod
    def of(cls, result: Judgement | CannotInspect, found: Suspicion = _NOTHING_SEEN) -> Self:
        """`found` is what the frames showed before an inspection failed."""
        if isinstance(result, CannotInspect):
            return cls._error(result.code, str(result), found)
        outcome = cls(
            result.verdict,
            result.reason,
            float(result.score),
            result.defects,
            result.tolerated,
            dict(result.uncovered_mm2),
            unjudged=result.verdict is Verdict.ERROR and Suspicion.of(result).unjudged,
            explanation=result.explanation,
            conditions=dict(result.conditions),
            paint=result.paint,
        )
        try:
            json.dumps(asdict(outcome), allow_nan=False)
        except ValueError:
            reason = "The judgement holds a number that is not finite. Check the model bundle"
            return cls._error("not_finite", reason, Suspicion(result.defects, unjudged=True))
        return outcome

    @classmethod
    def interruption(cls, code: str, reason: str, found: Suspicion = _NOTHING_SEEN) -> Self:
        return replace(cls._error(code, reason, found), interrupted=True)

    @classmethod
    def _error(cls, code: str, reason: str, found: Suspicion) -> Self:
        defects = _finite(found.defects)
        unjudged = found.unjudged or len(defects) < len(found.defects)
        return cls(Verdict.ERROR, reason, defects=defects, error_code=code, unjudged=unjudged)

    def paint_json(self) -> dict[str, Any] | None:
        return asdict(self.paint) if self.paint else None

    def after_retest_rule(self, held_by: int | None, holding: "Outcome | None") -> Self:
        """Retesting never clears a part: only a person can overrule inspection `held_by`.

        `holding` is that inspection's outcome.
        """
        if held_by is None or self.verdict is not Verdict.OK:
            return self
        reason = f"Passed this time, but the same part did not pass inspection {held_by}"
        if holding and holding.unjudged and not holding.defects:
            reason = (
                f"Passed this time, but the frames of inspection {held_by} of the same part could"
                " not be judged, and may show a defect"
            )
        return replace(self, verdict=Verdict.REVIEW, reason=reason)


def _finite(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Those that JSON can hold."""
    return tuple(
        finding
        for finding in findings
        if all(math.isfinite(value) for value in vars(finding).values() if isinstance(value, float))
    )


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"


@dataclass(frozen=True)
class Review:
    id: int
    """Counts up within one data folder, so the higher of two is the later."""
    time: datetime
    reviewer: str
    decision: Decision
    reason: str


@dataclass(frozen=True)
class Record:
    id: int
    """Counts up within one data folder."""
    uid: str
    """Unique across cells, and the ID of this outcome's messages."""
    part_id: str
    attempt: int
    started_at: datetime
    finished_at: datetime
    cycle_s: float | None
    """None if the daemon died before it could tell."""
    outcome: Outcome
    judged: Verdict
    """The verdict before the retest rule."""
    held_by: int | None
    """The earlier inspection of this part that forbids an OK."""
    views: int
    """How many were stored, placement frames aside."""
    provenance: Provenance
    source: str | None
    """The file name of a replayed photograph."""
    devices: Mapping[str, Mapping[str, str]]
    recipe: str
    recipe_sha256: str
    inspected: InspectedSurface
    """What that recipe inspects, whether or not this inspection got so far."""
    calibration_sha256: str | None
    bundle_sha256: str
    rules_version: int
    """Of the rules that judged it."""
    path: Path
    pictures: Mapping[str, Path]
    """By face."""
    frames_removed_at: datetime | None
    archived_to: Path | None = None
    """Where this inspection's folder was copied before its frames were removed."""
    review: Review | None = None
    """The latest decision on this inspection."""
    altered: bool = False
    """Its rows or its latest review are not what was stored, so none of this can be trusted."""

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict

    @property
    def frames_folder(self) -> Path:
        return (self.archived_to or self.path) / FRAMES

    @property
    def simulated(self) -> bool:
        """Whether any device was other than real, a replay camera included."""
        return self.provenance is not Provenance.REAL


def record_to_json(record: Record) -> dict[str, Any]:
    """What `--json` prints."""
    return record_to_message(record) | {
        "path": str(record.path),
        "pictures": {face: str(path) for face, path in record.pictures.items()},
        "frames_removed_at": record.frames_removed_at and _iso(record.frames_removed_at),
        "archived_to": record.archived_to and str(record.archived_to),
        "review": record.review and review_to_json(record.review),
        "altered": record.altered,
        "unjudged": record.outcome.unjudged,
    }


def review_to_json(review: Review) -> dict[str, Any]:
    return vars(review) | {"time": _iso(review.time), "decision": review.decision.value}


def record_to_message(record: Record) -> dict[str, Any]:
    """What other systems are sent: the fields that never change, without local paths."""
    outcome = record.outcome
    return {
        "id": record.id,
        "uid": record.uid,
        "part_id": record.part_id,
        "attempt": record.attempt,
        "time": _iso(record.started_at),
        "finished_at": _iso(record.finished_at),
        "verdict": outcome.verdict.value,
        "reason": outcome.reason,
        "error_code": outcome.error_code,
        "score": outcome.score,
        "defects": [dict(vars(finding)) for finding in outcome.defects],
        "tolerated": [dict(vars(finding)) for finding in outcome.tolerated],
        "uncovered_mm2": dict(outcome.uncovered_mm2),
        "paint": outcome.paint_json(),
        **record.inspected.to_json(),
        "held_by": record.held_by,
        "views": record.views,
        "cycle_s": record.cycle_s,
        "simulated": record.simulated,
        "provenance": record.provenance.value,
        "source": record.source,
        "devices": record.devices,
        "recipe": record.recipe,
        "recipe_sha256": record.recipe_sha256,
        "calibration_sha256": record.calibration_sha256,
        "bundle_sha256": record.bundle_sha256,
        "rules_version": record.rules_version,
    }


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")
