"""Findings and outcomes in words, the same on a page, in a report and on a terminal."""

from cell.inspection.judgement import Finding, Verdict
from cell.records.record import Outcome


def size_text(finding: Finding) -> str:
    size = f"{finding.size:.1f} {finding.unit}"
    if finding.height_um is not None:
        return (
            f"{size}, {abs(finding.height_um):.0f} µm {'deep' if finding.height_um < 0 else 'high'}"
        )
    return size if finding.depth_um is None else f"{size}, {finding.depth_um:.0f} µm deep"


def tolerated_text(outcome: Outcome) -> str:
    """What a part passed in spite of; empty for any other part."""
    if outcome.verdict is not Verdict.OK or not outcome.tolerated:
        return ""
    first, *others = outcome.tolerated
    more = f", and {len(others)} more" if others else ""
    return f"Within limits: {first.kind.replace('_', ' ')}, {size_text(first)}{more}"
