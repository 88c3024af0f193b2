"""The known parts that a replay would judge, with the labels that they had last."""

from dataclasses import dataclass

from cell.qualification.fingerprint import Fingerprint
from cell.qualification.known_parts import KnownPart
from cell.qualification.ledger import History
from cell.qualification.replay_rules import frames_for, limits_code, results_on


@dataclass(frozen=True)
class LabelSheet:
    parts: tuple[KnownPart, ...]
    """Empty if they were loaded under release 0.1.0, which did not record them."""
    code: str
    """What a part's `confirmed` must be under new limits."""
    needs_confirming: bool
    """The limits are new to these frames."""


def label_sheet(history: History, fingerprint: Fingerprint) -> LabelSheet | None:
    """None if no stored frames have these optics."""
    if (frames := frames_for(history, fingerprint)) is None:
        return None
    results = results_on(frames.id, history)
    alike = [each for each in results if each.fingerprint["limits"] == fingerprint["limits"]]
    parts = next((each.parts for each in alike or results if each.parts), ())
    return LabelSheet(parts, limits_code(fingerprint), not alike)
