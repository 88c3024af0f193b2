"""What an inspection that ends in ERROR holds against its part."""

from dataclasses import dataclass
from typing import Self

from cell.inspection.judgement import Finding, Judgement, Verdict


@dataclass(frozen=True)
class Suspicion:
    defects: tuple[Finding, ...] = ()
    unjudged: bool = False
    """The frames may show a defect that is not listed. That holds a retest, as a defect does."""

    @classmethod
    def of(cls, judgement: Judgement) -> Self:
        """A face may fail with no defect, by having more flaws than can be measured."""
        # ERROR for an uncovered area outranks REVIEW, and then only the score tells.
        hidden = any(judgement.uncovered_mm2.values()) and judgement.score >= 0
        doubted = judgement.verdict is Verdict.REVIEW or hidden
        return cls(judgement.defects, unjudged=doubted and not judgement.defects)
