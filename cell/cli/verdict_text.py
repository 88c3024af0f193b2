"""Outcomes as one line of terminal text."""

from cell.judging.judgement import Verdict
from cell.records.outcome import Outcome
from cell.records.record import Record

_DEFECTS_SHOWN = 3


def printable(text: str) -> str:
    """Control characters as escapes, so that a barcode or file name cannot redraw the screen."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def decided_by(record: Record) -> str | None:
    review = record.review
    return f"{review.decision}ed by {review.reviewer}" if review else None


def explanation(outcome: Outcome) -> str:
    """Why a part did not pass; empty if it did."""
    if outcome.verdict is Verdict.OK:
        return ""
    if outcome.verdict is Verdict.ERROR or not outcome.defects:
        return outcome.reason
    defects = [
        f"{d.kind} {d.size:.1f} {d.unit} at ({d.x:.0f}, {d.y:.0f})"
        for d in outcome.defects[:_DEFECTS_SHOWN]
    ]
    more = len(outcome.defects) - len(defects)
    return ", ".join(defects) + (f" and {more} more" if more else "")
