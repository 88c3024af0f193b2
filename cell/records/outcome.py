"""How an inspection ended, and the retest rule. Storing and replaying both decide here."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from cell.inspection.capture import CannotInspect
from cell.inspection.explanation import Explanation
from cell.inspection.judgement import Finding, Judgement, Verdict
from cell.inspection.suspicion import Suspicion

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
