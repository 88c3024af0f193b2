"""Outcomes as one line of terminal text."""

from cell.configuration.inspected import InspectedSurface
from cell.inspection.judgement import Verdict
from cell.records.record import Outcome, Record
from cell.records.wording import size_text, tolerated_text

_DEFECTS_SHOWN = 3


def printable(text: str) -> str:
    """Control characters as escapes, so that a barcode or file name cannot redraw the screen."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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


def exclusions_text(recipe: str, inspected: InspectedSurface) -> str:
    heading = f"{recipe}: {inspected.statement}" + (
        ". Not inspected:" if inspected.exclusions else ""
    )
    return "\n  ".join([heading, *(printable(str(each)) for each in inspected.exclusions)])


def explanation(outcome: Outcome) -> str:
    """Why a part did not pass, or what it passed in spite of."""
    if outcome.verdict is Verdict.OK:
        return tolerated_text(outcome)
    if outcome.verdict is Verdict.ERROR or not outcome.defects:
        return outcome.reason
    defects = [
        f"{d.kind} {size_text(d)} at ({d.x:.0f}, {d.y:.0f})"
        for d in outcome.defects[:_DEFECTS_SHOWN]
    ]
    more = len(outcome.defects) - len(defects)
    return "; ".join(defects) + (f" and {more} more" if more else "")
