"""The verdict rule: every model's every indication, and the coverage, become one verdict."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from cell.inspection.judgement import Verdict

SEVERITY = (Verdict.OK, Verdict.REVIEW, Verdict.ERROR, Verdict.NOK)
"""From best to worst. A certain defect rejects a part even if the rest of it went unseen."""


@dataclass(frozen=True)
class Indication:
    """What one model says of one place. For each field, more is worse."""

    past_pass: float
    past_reject: float
    """The model's score less its pass, and its reject, threshold."""
    least_size: float
    greatest_size: float
    """The flaw's size over its limit, at least and at most. Infinite if none is tolerated."""
    kind_unsure: bool


def grade(indication: Indication) -> Verdict:
    if any(math.isnan(value) for value in astuple(indication)):
        return Verdict.ERROR
    if indication.past_pass < 0:
        return Verdict.OK
    if indication.past_reject >= 0 and indication.least_size >= 1:
        return Verdict.NOK
    if indication.kind_unsure or max(indication.least_size, indication.greatest_size) >= 1:
        return Verdict.REVIEW
    return Verdict.OK


def decide_verdict(
    indications: Iterable[Indication], complete: bool, together: Iterable[Verdict] = ()
) -> Verdict:
    """`complete` means that every model judged every light, and the views covered every face.

    `together` has the verdict of each rule that flaws break together.
    """
    floor = Verdict.OK if complete else Verdict.ERROR
    return max([floor, *map(grade, indications), *together], key=SEVERITY.index)
