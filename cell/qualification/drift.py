"""Whether the latest parts still look like those that the recipe was qualified with."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from cell.inspection.conditions import BLUR, BRIGHTNESS
from cell.inspection.judgement import Verdict
from cell.inspection.paint_figures import FIGURES
from cell.qualification.ledger import Qualified
from cell.records.reader import Records, Search
from cell.records.record import Record

SCORE = "good_score"
_WINDOW, _FEWEST, _LOOK_BACK = 10, 5, 50
_BRIGHTNESS_SHARE, _BLUR_PX, _SCORE_LOGITS = 0.1, 0.15, 0.5
"""Margins around the range that the qualification saw."""
_PEEL_SHARE, _GLOSS_SHARE, _COLOUR_DIFFERENCE = 0.15, 0.05, 1.0
_PAINT = (
    "peel_short_mrad",
    "peel_medium_mrad",
    "peel_long_mrad",
    "gloss_level",
    "colour_difference",
)


def qualified_ranges(records: Iterable[Record]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, values in _measures(records).items():
        low, high = min(values), max(values)
        if name in (BLUR, SCORE):
            margin = _BLUR_PX if name == BLUR else _SCORE_LOGITS
            low, high = low - margin, high + margin
        elif name == "colour_difference":
            low, high = 0, high + _COLOUR_DIFFERENCE
        elif name.startswith("peel_"):
            low, high = 0, high * (1 + _PEEL_SHARE)
        else:
            share = _GLOSS_SHARE if name == "gloss_level" else _BRIGHTNESS_SHARE
            low, high = low * (1 - share), high * (1 + share)
        ranges[name] = (round(low, 3), round(high, 3))
    return ranges


def drift_of(records: Records, qualification: Qualified) -> dict[str, str]:
    """A warning for each measure whose median over the latest parts has left its range."""
    latest = records.search(
        Search(recipe=qualification.recipe), newest_first=True, limit=_LOOK_BACK
    )
    since = [
        record
        for record in latest
        if record.id > qualification.last_inspection
        and record.bundle_sha256 == qualification.fingerprint["bundle"]
    ]
    warnings = {}
    for name, values in _measures(since).items():
        if name in qualification.ranges and len(values) >= _FEWEST:
            (low, high), now = qualification.ranges[name], median(values[:_WINDOW])
            if not low <= now <= high:
                what, remedy = _words(name)
                warnings[name] = (
                    f"{what} has drifted to {now:.3g}; qualified from {low:.3g} to {high:.3g}. "
                    + remedy
                )
    return warnings


def _measures(records: Iterable[Record]) -> dict[str, list[float]]:
    measures = defaultdict(list)
    for record in records:
        for name, value in record.outcome.conditions.items():
            measures[name].append(value)
        figures = record.outcome.paint.part if record.outcome.paint else {}
        for name in filter(figures.__contains__, _PAINT):
            measures[name].append(figures[name])
        if record.judged is Verdict.OK and record.outcome.score is not None:
            measures[SCORE].append(record.outcome.score)
    return measures


def _words(name: str) -> tuple[str, str]:
    if name == BLUR:
        return "The blur, in pixels,", "Clean the lens and check its focus"
    if name == SCORE:
        return "The score of good parts", "Look for a change in the parts, or dirt on the LCD"
    if name in _PAINT:
        remedy = (
            "Tell the paint shop" if "peel" in name else "Check the LCD, then tell the paint shop"
        )
        return f"The paint's {FIGURES[name].label.lower().replace(', ', ' of ')}", remedy
    light = name.removeprefix(f"{BRIGHTNESS}:")
    return f"The brightness under light {light}", "Check that light, the lens and the daylight"
