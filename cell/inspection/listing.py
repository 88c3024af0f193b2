"""Lists each flaw of a face once, though the gauge and the networks often find the same."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from cell.inspection.flaws import Flaw
from cell.inspection.gauge.reading import GAUGE
from cell.inspection.judgement import RELIEF_KINDS, Verdict
from cell.inspection.limits import AssessedFlaw, Place
from cell.inspection.pixels import Mask, Window, shared_window
from cell.inspection.sizes import LINE_KINDS
from cell.inspection.verdict_rule import SEVERITY

_PATCH_KINDS = ("lack_of_paint", "gloss", "colour", "unknown")
_NEAR_PX = 6
_SAME_SPECK_MM = 0.9
"""Nearer than this, the optics show two specks as one."""


def distinct(
    found: Sequence[AssessedFlaw], is_counted: Callable[[str], bool]
) -> list[AssessedFlaw]:
    """The worst comes first. Only the list is shortened: every indication still counts."""
    kept: list[AssessedFlaw] = []
    for each in sorted(found, key=_precedence):
        stands_for = _counts_for if is_counted(each.finding.kind) else _stands_for
        standing = (number for number, other in enumerate(kept) if stands_for(other, each))
        if (number := next(standing, None)) is None:
            kept.append(each)
        elif kept[number].finding.kind == each.finding.kind:
            counts_in = counted_together([kept[number].counts_in, each.counts_in])
            kept[number] = replace(kept[number], counts_in=counts_in)
    return worst_first(kept)


def largest_first(each: AssessedFlaw) -> tuple[int, float]:
    return -_severity(each), -each.finding.size


def worst_first(flaws: Iterable[AssessedFlaw]) -> list[AssessedFlaw]:
    """By verdict and size. Relief is ordered among itself by height, which its limits are for."""
    by_size = sorted(flaws, key=largest_first)
    relief = [each for each in by_size if each.finding.height_um]
    relief.sort(key=lambda each: (-_severity(each), -abs(each.finding.height_um or 0)))
    highest = iter(relief)
    return [next(highest) if each.finding.height_um else each for each in by_size]


def counted_together(listings: Iterable[Mapping[Place, bool]]) -> dict[Place, bool]:
    """Of one flaw. It counts wherever, and as surely as, any of its listings does."""
    counts_in: dict[Place, bool] = {}
    for listing in listings:
        for place, sure in listing.items():
            counts_in[place] = sure or counts_in.get(place, False)
    return counts_in


def _counts_for(kept: AssessedFlaw, other: AssessedFlaw) -> bool:
    """As `_stands_for`, where a flaw that is left off the list would be missed in a count."""
    one, two = kept.finding, other.finding
    if one.kind != two.kind:
        # A network's guess at the gauge's flaw, or the flank of one that is a defect anyway.
        is_guess = other.reading is not None and not any(other.counts_in.values())
        is_guess &= one.model == GAUGE != two.model and _is_at(kept, other)
        return (is_guess or one.verdict is not Verdict.OK) and _stands_for(kept, other)
    if one.kind in LINE_KINDS:
        return _overlap(kept, other)
    return _is_at(kept, other)


def _is_at(one: AssessedFlaw, other: AssessedFlaw) -> bool:
    """The gauge places a flaw well, so a small one on the flank of a wide one is another."""
    a, b = one.finding, other.finding
    size_mm = (min if one.reading and other.reading else max)(a.size, b.size)
    return math.dist((a.x, a.y), (b.x, b.y)) < max(size_mm / 2, _SAME_SPECK_MM)


def _overlap(one: AssessedFlaw, other: AssessedFlaw) -> bool:
    if (shared := shared_window(one.flaw.window, other.flaw.window)) is None:
        return False

    def cut(flaw: Flaw) -> Mask:
        rows, columns = (
            slice(span.start - own.start, span.stop - own.start)
            for span, own in zip(shared, flaw.window, strict=True)
        )
        return flaw.extent[rows, columns]

    return bool((cut(one.flaw) & cut(other.flaw)).any())


def _severity(each: AssessedFlaw) -> int:
    return SEVERITY.index(each.finding.verdict)


def _is_steep(each: AssessedFlaw) -> bool:
    return each.reading is not None and math.isinf(each.reading.at_most)


def _precedence(each: AssessedFlaw) -> tuple[int, bool, bool, float]:
    """A network follows a faint scratch farther; anything else the gauge sizes better."""
    measured = (each.reading is not None) != (each.finding.kind == "scratch")
    size = abs(each.finding.height_um or each.finding.size)
    return -_severity(each), not _is_steep(each), not measured, -size


def _stands_for(kept: AssessedFlaw, other: AssessedFlaw) -> bool:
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


def _lies_on(one: AssessedFlaw, other: AssessedFlaw) -> bool:
    x, y = map(round, one.flaw.centre_px)
    rows, columns = (
        slice(max(at - span.start - _NEAR_PX, 0), max(at - span.start + _NEAR_PX + 1, 0))
        for at, span in zip((y, x), other.flaw.window, strict=True)
    )
    return bool(other.flaw.extent[rows, columns].any())
