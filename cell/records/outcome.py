"""How an inspection ended, and the retest rule. Storing and replaying both decide here."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from cell.judging.explanation import Explanation
from cell.judging.judgement import Finding, Judgement, Verdict
from cell.seeing.capture import CannotInspect


@dataclass(frozen=True)
class Outcome:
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
    explanation: Explanation = field(default=Explanation(), repr=False, compare=False)
    conditions: Mapping[str, float] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, result: Judgement | CannotInspect, found: tuple[Finding, ...] = ()) -> Self:
        """`found` are the defects on the faces that were judged before an inspection failed."""
        if isinstance(result, CannotInspect):
            return cls(Verdict.ERROR, str(result), defects=_finite(found), error_code=result.code)
        outcome = cls(
            result.verdict,
            result.reason,
            float(result.score),
            result.defects,
            result.tolerated,
            dict(result.uncovered_mm2),
            explanation=result.explanation,
            conditions=dict(result.conditions),
        )
        try:
            json.dumps(asdict(outcome), allow_nan=False)
        except ValueError:
            reason = "The judgement holds a number that is not finite. Check the model bundle"
            defects = _finite(result.defects)
            return cls(Verdict.ERROR, reason, defects=defects, error_code="not_finite")
        return outcome

    @classmethod
    def interruption(cls, code: str, reason: str, found: tuple[Finding, ...] = ()) -> Self:
        return cls(Verdict.ERROR, reason, defects=_finite(found), error_code=code, interrupted=True)

    def after_retest_rule(self, held_by: int | None) -> Self:
        """Retesting never clears a part: only a person can overrule inspection `held_by`."""
        if held_by is None or self.verdict is not Verdict.OK:
            return self
        reason = f"Passed this time, but the same part did not pass inspection {held_by}"
        return replace(self, verdict=Verdict.REVIEW, reason=reason)


def _finite(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Those that JSON can hold."""
    return tuple(
        finding
        for finding in findings
        if all(math.isfinite(value) for value in vars(finding).values() if isinstance(value, float))
    )
