"""Scores the validation parts as production would, and sets the thresholds from them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta, median_abs_deviation
from scipy.stats import t as student

from models.data.entries import DataEntry, listing, load
from models.data.images import DataError
from models.evidence import UNSEEN_LOGIT, ScoreMap, Thresholds
from models.runtime.bundle import BundleError
from models.runtime.detector import Detector
from models.runtime.manifest import UNFAMILIAR, Manifest, Model, Validation
from models.training.losses import FLAW_REACH_PX

# Each holds a whole sample's features in memory.
_MAX_SCORERS = 8
# People who draw masks follow a flaw into its faint ends, where a network is under even odds.
_PHOTOGRAPH_OUTLINE_LOGIT = -0.5
_CONFIDENCE = 0.95
DEFAULT_MISS_RATE = 0.02
_FALSE_ALARM_RATE = 0.02
_UNFAMILIAR_ALARM_RATE = 0.05
# The share of sound samples that may be blocked for caution's sake alone.
_BEARABLE_ALARM_RATE = 0.12
_WARN_ABOVE_ALARM_RATE = 0.15
_FORGIVABLE_MISS_RATE = 0.05
_FAR_SPREADS = 5
# In logits.
_FAR_LOGITS = 3.0
_MARGIN = 0.25
_MAX_HEADROOM = 3.0
_NINETY_PERCENT = math.log(9)
_REVIEW_BAND = 1.0
NEVER = 1000.0


@dataclass(frozen=True)
class _Scores:
    """One value per model."""

    entry: DataEntry
    sound: list[float] | None
    defect: list[float] | None


def validate(
    detector: Detector,
    entries: Sequence[DataEntry],
    miss_rate: float | None,
    on_progress: Callable[[float], None],
    warn: Callable[[str], None],
) -> Manifest:
    """The detector's manifest, with thresholds and how they did."""
    manifest = detector.bundle.manifest
    scored = []
    # One sample cannot keep many cores busy.
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)) // 2 or 1, _MAX_SCORERS)) as pool:
        for scores in pool.map(partial(score_entry, detector), entries):
            scored.append(scores)
            on_progress(len(scored) / len(entries))
    clean = [scores for scores in scored if scores.sound]
    good = [scores for scores in clean if not scores.entry.defect]
    if manifest.mm_per_px is None and good:
        # Photographs of rejects often show more damage than their masks mark.
        clean = good
    if not clean:
        raise DataError("No validation part shows a sound surface. Add good parts.")
    rejects = [scores for scores in scored if scores.defect]
    sound = np.array([scores.sound for scores in clean])
    defective = np.array([scores.defect for scores in rejects]).reshape(-1, sound.shape[1])
    trusted = sound if manifest.mm_per_px or good else without_strong_evidence(sound)
    thresholds = _thresholds(manifest, clean, trusted, rejects, miss_rate, warn)
    limits = [threshold.pass_below for threshold in thresholds]
    parts = np.array([scores.entry.part for scores in rejects])
    missed, total = len(set(parts[(defective < limits).all(axis=1)])), len(set(parts))
    validation = Validation(
        stated_miss_rate=miss_rate or DEFAULT_MISS_RATE,
        defective_parts=total,
        missed_parts=missed,
        miss_rate_bound=miss_rate_bound(missed, total),
        clean_samples=len(sound),
        blocked_clean_samples=int((sound >= limits).any(axis=1).sum()),
    )
    models = [
        model.model_copy(update={"thresholds": chosen, "outline_from": _outline(manifest, model)})
        for model, chosen in zip(manifest.models, thresholds, strict=True)
    ]
    return manifest.model_copy(update={"models": models, "validation": validation})


def _outline(manifest: Manifest, model: Model) -> float | None:
    """Limits are held against outlines at even odds. A photograph has no limits."""
    if manifest.mm_per_px is None and model.outline_from is not None:
        return _PHOTOGRAPH_OUTLINE_LOGIT
    return model.outline_from


def _thresholds(
    manifest: Manifest,
    clean: Sequence[_Scores],
    sound: NDArray[np.float64],
    rejects: Sequence[_Scores],
    miss_rate: float | None,
    warn: Callable[[str], None],
) -> list[Thresholds]:
    if not rejects:
        return _from_good(clean, sound, warn)
    seeking = np.array([model.seeks_unfamiliar for model in manifest.models])
    defective = np.array([scores.defect for scores in rejects])
    parts = len({scores.entry.part for scores in rejects})
    known = choose_thresholds(sound[:, ~seeking], defective[:, ~seeking], parts, miss_rate)
    seekers = _from_good(clean, sound[:, seeking], warn) if seeking.any() else []
    # What is merely unfamiliar is for a person to reject.
    return [
        replace(seekers.pop(0), reject_from=NEVER) if seeks else known.pop(0) for seeks in seeking
    ]


def _from_good(
    clean: Sequence[_Scores], sound: NDArray[np.float64], warn: Callable[[str], None]
) -> list[Thresholds]:
    far = far_above_the_rest(sound)
    what = "Good samples that look defective, and set no threshold; check their labels"
    for warning in listing(what, [scores.entry.image for scores in compress(clean, far)]):
        warn(warning)
    parts = {scores.entry.part for scores in compress(clean, ~far)}
    return thresholds_from_good(sound[~far], len(parts))


def score_entry(detector: Detector, entry: DataEntry) -> _Scores:
    labelled = load(entry)
    maps = detector.score(labelled.sample).maps
    if not all(np.isfinite(scores.logits).all() for scores in maps):
        raise BundleError(f"The trained models' scores for {entry.image} are not numbers.")
    shape = labelled.sample.grid_shape
    worst = [float(scores.logits.max()) for scores in maps]
    if entry.defect and not labelled.masks:
        return _Scores(entry, None, worst)
    # Models that know no kinds cannot measure a flaw, so they must pass a good part's own.
    good_only = detector.bundle.manifest.kinds == [UNFAMILIAR]
    flaws = np.any([np.zeros(shape, bool), *(() if good_only else labelled.masks.values())], axis=0)
    away = ~_grown(flaws, FLAW_REACH_PX)
    sound = [_peak(scores, away) for scores in maps] if away.any() else None
    if entry.defect is None:
        return _Scores(entry, sound, None)
    if labelled.sample.mm_per_px is None:
        # A photograph tolerates no flaw, so evidence anywhere blocks it, marked or not.
        return _Scores(entry, sound, worst)
    # Smaller flaws of the kind may be within limits, so seeing those would not catch the part.
    on_defect = _grown(_longest(labelled.masks[entry.defect]), 2)
    return _Scores(entry, sound, [_peak(scores, on_defect) for scores in maps])


def _longest(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return np.asarray(numbers == 1 + np.hypot(*boxes[1:, 2:4].T).argmax())


def _grown(mask: NDArray[np.bool_], reach_px: int) -> NDArray[np.bool_]:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * reach_px + 1,) * 2, np.uint8)) > 0


def _peak(scores: ScoreMap, where: NDArray[np.bool_]) -> float:
    stride = scores.stride_px
    return float(scores.logits[where[::stride, ::stride]].max(initial=UNSEEN_LOGIT))


def choose_thresholds(
    sound: NDArray[np.float64], defective: NDArray[np.float64], parts: int, miss_rate: float | None
) -> list[Thresholds]:
    """From samples × models: each sample's worst score where sound, and its peak on its defect.

    A defect is missed only if every model passes it. A stated rate is binding. Without one, a few
    defects that score as sound surfaces do may not drag most sound parts into review. Only further
    defective `parts`, not further pictures of them, earn the right to miss one.
    """
    count, models = defective.shape
    allowed = 0
    while miss_rate_bound(allowed + 1, parts) <= (miss_rate or DEFAULT_MISS_RATE):
        allowed += 1
    forgivable = 0 if miss_rate else _FORGIVABLE_MISS_RATE * count
    quantile = 1 - _FALSE_ALARM_RATE / models
    limits = np.quantile(sound, quantile, axis=0, method="higher") + _MARGIN
    while len(missed := defective[(defective < limits).all(axis=1)]) > allowed:
        lowered = _catch_cheapest(limits, missed, sound)
        unbearable = (sound >= lowered).any(axis=1).mean() > _BEARABLE_ALARM_RATE
        if unbearable and len(missed) <= forgivable:
            break
        limits = lowered
    # Classifiers come last and are relaxed first, as the segmenter also measures what it finds.
    for model in reversed(range(models)):
        relaxed = limits[model] + _headroom(limits, defective, model)
        limits[model] = max(limits[model], relaxed if model else min(relaxed, _NINETY_PERCENT))
    if not allowed:
        limits = limits - _caution(limits, sound, defective)
    return _with_review_bands(limits, sound)


def thresholds_from_good(sound: NDArray[np.float64], parts: int) -> list[Thresholds]:
    """Without defects: what a further good part should stay under, judging by so few."""
    quantile = 1 - _UNFAMILIAR_ALARM_RATE / sound.shape[1]
    spread = sound.std(axis=0, ddof=1) if len(sound) > 1 else 0
    reach = student.ppf(quantile, max(parts - 1, 1)) * math.sqrt(1 + 1 / parts)
    observed = np.quantile(sound, quantile, axis=0, method="higher") + _MARGIN
    predicted = np.minimum(sound.mean(axis=0) + reach * spread, observed + _REVIEW_BAND)
    return _with_review_bands(np.maximum(observed, predicted), sound)


def far_above_the_rest(sound: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which good samples look defective. One of them would raise a threshold above every defect."""
    spread = median_abs_deviation(sound, axis=0, scale="normal")
    usual_up_to = np.median(sound, axis=0) + np.maximum(_FAR_SPREADS * spread, _FAR_LOGITS)
    far = np.asarray((sound > usual_up_to.clip(min=0)).any(axis=1))
    return far if far.mean() < 0.5 else np.zeros_like(far)


def without_strong_evidence(sound: NDArray[np.float64]) -> NDArray[np.float64]:
    """For scores from rejects alone: what the segmenter is sure of there is unmarked damage."""
    return np.column_stack([sound[:, 0].clip(max=_NINETY_PERCENT - _MARGIN), sound[:, 1:]])


def miss_rate_bound(missed: int, parts: int) -> float:
    """Clopper and Pearson's upper bound."""
    return 1.0 if missed == parts else float(beta.ppf(_CONFIDENCE, missed + 1, parts - missed))


def validation_warnings(found: Validation) -> Iterator[str]:
    """What the validation parts leave unproven about the thresholds."""
    bound = f"could be up to {found.miss_rate_bound:.0%} (95% confidence)"
    if not found.defective_parts:
        yield "no real defect was seen, so the miss rate is unknown. Run `cell evaluate`."
    elif found.missed_parts and found.miss_rate_bound > found.stated_miss_rate:
        yield (
            f"{found.missed_parts} of {found.defective_parts} defective validation parts pass, so "
            f"the miss rate {bound}. Catching them would block many good parts; state a "
            "--miss-rate to do so anyway."
        )
    elif found.miss_rate_bound > found.stated_miss_rate:
        yield (
            f"too few defective validation parts ({found.defective_parts}) to support a miss rate "
            f"of {100 * found.stated_miss_rate:g}%: it {bound}. That takes at least "
            f"{parts_to_support(found.stated_miss_rate)}, none of them missed."
        )
    if found.blocked_clean_samples > _WARN_ABOVE_ALARM_RATE * found.clean_samples:
        yield "many sound parts will not pass. Train for longer, or check the labels."


def parts_to_support(miss_rate: float) -> int:
    """How many defective parts, none of them missed, bound the rate this low."""
    return math.ceil(math.log(1 - _CONFIDENCE) / math.log(1 - miss_rate))


def _catch_cheapest(
    limits: NDArray[np.float64], missed: NDArray[np.float64], sound: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Lowers the one limit that catches one more defect while blocking the fewest sound samples.

    A model that is blind to the defect would block nearly all of them, so it is left alone.
    """
    options = []
    for model, peak in enumerate(missed.max(axis=0)):
        lowered = limits.copy()
        lowered[model] = peak - _MARGIN
        blocked = int((sound >= lowered).any(axis=1).sum())
        options.append((blocked, limits[model] - lowered[model], model, lowered))
    return min(options)[-1]


def _headroom(limits: NDArray[np.float64], defective: NDArray[np.float64], model: int) -> float:
    """Half the gap up to the weakest defect that only this model catches, or its typical one."""
    caught = defective >= limits
    peaks = defective[caught[:, model], model]
    if not peaks.size:
        return _MAX_HEADROOM
    alone = defective[caught[:, model] & (caught.sum(axis=1) == 1), model]
    ceiling = alone.min(initial=np.median(peaks))
    return float(min((ceiling - limits[model]) / 2, _MAX_HEADROOM))


def _caution(
    limits: NDArray[np.float64], sound: NDArray[np.float64], defective: NDArray[np.float64]
) -> float:
    """How far to lower every limit, since a few defects seldom include the faintest there is.

    That one is taken to lie half as far again below their median as the faintest seen.
    """
    margins = (defective - limits).max(axis=1)
    faintest = margins.min() - (np.median(margins) - margins.min()) / 2
    sound_margins = np.sort((sound - limits).max(axis=1))[::-1]
    first_unbearable = sound_margins[int(_BEARABLE_ALARM_RATE * len(sound))]
    return float(max(min(-faintest, -first_unbearable - _MARGIN / 10), 0))


def _with_review_bands(limits: NDArray[np.float64], sound: NDArray[np.float64]) -> list[Thresholds]:
    return [
        Thresholds(float(limit), float(max(limit + _REVIEW_BAND, worst + _MARGIN, 0)))
        for limit, worst in zip(limits, sound.max(axis=0), strict=True)
    ]
