"""Whether a part is released, after all its attempts and the decisions on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from cell.inspection.judgement import Verdict
from cell.records.reader import Records
from cell.records.record import Decision, Record, Review


@dataclass(frozen=True)
class Standing:
    """Whether a part is released, after all its attempts and the decisions on them."""

    released: bool
    review: Review | None
    """The decision that settles it. Without one, the latest verdict does."""
    alterations: Sequence[str] = ()
    """What has changed in the part's records since they were stored. Any bars its release."""


def standing_of(records: Records, attempts: Sequence[Record]) -> Standing:
    """`attempts` are all of one part's, oldest first."""
    if alterations := records.alterations(attempts[-1].part_id):
        return Standing(False, None, alterations)
    return stated_standing(attempts)


def stated_standing(attempts: Sequence[Record]) -> Standing:
    """What the records say, without checking them against the chain of hashes."""
    latest = attempts[-1]
    rejections = [r.review for r in attempts if r.review and r.review.decision is Decision.REJECT]
    if latest.review:
        later = [rejection for rejection in rejections if rejection.id > latest.review.id]
        deciding = later[0] if later else latest.review
        return Standing(deciding.decision is Decision.ACCEPT, deciding)
    # The retest rule allows no OK after a rejection, so any rejection came after this OK.
    if latest.verdict is Verdict.OK and rejections:
        return Standing(False, rejections[0])
    return Standing(latest.verdict is Verdict.OK, None)


def is_rejected(records: Records, part_id: str) -> bool:
    """Whether the decision that settles the part is a rejection."""
    attempts = records.attempts(part_id)
    review = stated_standing(attempts).review if attempts else None
    return review is not None and review.decision is Decision.REJECT
