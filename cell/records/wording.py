"""Findings and outcomes in words, the same on a page, in a report and on a terminal."""

from cell.configuration.inspected import InspectedSurface
from cell.inspection.judgement import Finding, Verdict
from cell.inspection.paint_figures import PAINT
from cell.records.record import Outcome, Record

_DEFECTS_SHOWN = 3


def size_text(finding: Finding) -> str:
    if finding.model == PAINT:
        return "whole zone" if finding.zone else "whole face"
    size = f"{finding.size:.1f} {finding.unit}"
    if finding.height_um is not None:
        return (
            f"{size}, {abs(finding.height_um):.0f} µm {'deep' if finding.height_um < 0 else 'high'}"
        )
    return size if finding.depth_um is None else f"{size}, {finding.depth_um:.0f} µm deep"


def _crowding(finding: Finding) -> str:
    """Why a flaw that is small enough is a defect."""
    if (finding.rule or "").endswith("_count"):
        return ", one of too many"
    return ", too near another" if (finding.rule or "").endswith("_spacing_mm") else ""


def tolerated_text(outcome: Outcome) -> str:
    """What a part passed in spite of; empty for any other part."""
    if outcome.verdict is not Verdict.OK or not outcome.tolerated:
        return ""
    first, *others = outcome.tolerated
    more = f", and {len(others)} more" if others else ""
    return f"Within limits: {first.kind.replace('_', ' ')}, {size_text(first)}{more}"


def decided_by(record: Record) -> str | None:
    review = record.review
    return f"{review.decision}ed by {review.reviewer}" if review else None


def share_text(inspected: InspectedSurface, verdict: Verdict) -> str:
    """Empty for an ERROR, which vouches for no share."""
    if verdict is Verdict.ERROR:
        return ""
    return (
        "unknown share inspected" if inspected.share is None else f"{inspected.percent} inspected"
    )


def explanation(outcome: Outcome) -> str:
    """Why a part did not pass, or what it passed in spite of."""
    if outcome.verdict is Verdict.OK:
        return tolerated_text(outcome)
    if outcome.verdict is Verdict.ERROR or not outcome.defects:
        return outcome.reason
    defects = [
        d.reason
        if d.model == PAINT
        else f"{d.kind} {size_text(d)} at ({d.x:.0f}, {d.y:.0f}){_crowding(d)}"
        for d in outcome.defects[:_DEFECTS_SHOWN]
    ]
    more = len(outcome.defects) - len(defects)
    return "; ".join(defects) + (f" and {more} more" if more else "")
