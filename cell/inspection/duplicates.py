"""The gauge and the networks often find the same flaw, which is then listed once."""

import math
from collections.abc import Sequence

from cell.inspection.judgement import RELIEF_KINDS, Verdict
from cell.inspection.limits import Assessed
from cell.inspection.pixels import Window
from cell.inspection.verdict_rule import SEVERITY

_PATCH_KINDS = ("lack_of_paint", "gloss", "colour", "unknown")
_NEAR_PX = 6


def distinct(found: Sequence[Assessed]) -> list[Assessed]:
    """The worst first. Only the list is shortened: every indication still counts."""
    kept: list[Assessed] = []
    for each in sorted(found, key=_precedence):
        if not any(_stands_for(other, each) for other in kept):
            kept.append(each)
    return sorted(kept, key=lambda each: (-_severity(each), -each.finding.size))


def _severity(each: Assessed) -> int:
    return SEVERITY.index(each.finding.verdict)


def _is_steep(each: Assessed) -> bool:
    return each.reading is not None and math.isinf(each.reading.at_most)


def _precedence(each: Assessed) -> tuple[int, bool, bool, float]:
    """A network follows a faint scratch farther; anything else the gauge sizes better."""
    measured = (each.reading is not None) != (each.finding.kind == "scratch")
    size = abs(each.finding.height_um or each.finding.size)
    return -_severity(each), not _is_steep(each), not measured, -size


def _stands_for(kept: Assessed, other: Assessed) -> bool:
    kinds = {kept.finding.kind, other.finding.kind}
    if "form" in kinds:
        return False
    window = kept.flaw.window
    on_a_defect = kept.finding.kind in RELIEF_KINDS and kept.finding.verdict is not Verdict.OK
    if on_a_defect and (_is_steep(kept) or other.finding.verdict is Verdict.OK):
        # Its flanks lose the fringes, and are taken for scratches and bare patches.
        width_px = min(span.stop - span.start for span in window)
        if _holds(window, other.flaw.window, _NEAR_PX + width_px):
            return True
    if on_a_defect and other.finding.kind == "scratch" and other.reading:
        return _lies_on(kept, other)  # A steep flank is a line without fringes too.
    alike = len(kinds) == 1 or kinds <= set(RELIEF_KINDS) or kinds <= set(_PATCH_KINDS)
    return alike and (_lies_on(other, kept) or _lies_on(kept, other))


def _holds(outer: Window, inner: Window, margin_px: int) -> bool:
    return all(
        around.start - margin_px <= span.start and span.stop <= around.stop + margin_px
        for around, span in zip(outer, inner, strict=True)
    )


def _lies_on(one: Assessed, other: Assessed) -> bool:
    x, y = map(round, one.flaw.centre_px)
    rows, columns = (
        slice(max(at - span.start - _NEAR_PX, 0), max(at - span.start + _NEAR_PX + 1, 0))
        for at, span in zip((y, x), other.flaw.window, strict=True)
    )
    return bool(other.flaw.extent[rows, columns].any())
