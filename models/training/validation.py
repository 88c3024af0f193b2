"""Scores the validation parts as production would, and sets the thresholds from them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import cv2
import numpy as np
from numpy.typing import NDArray

from models.data.entries import listing
from models.data.images import DataError
from models.data.index import Entry, load
from models.evidence import UNSEEN_LOGIT, ScoreMap, Thresholds
from models.runtime.bundle import BundleError
from models.runtime.detector import Detector
from models.runtime.manifest import UNFAMILIAR, Manifest, Model, Validation
from models.training.losses import FLAW_REACH_PX
from models.training.thresholds import (
    DEFAULT_MISS_RATE,
    NEVER,
    choose_thresholds,
    far_above_the_rest,
    miss_rate_bound,
    thresholds_from_good,
    without_strong_evidence,
)

# Each holds a whole sample's features in memory.
_MAX_SCORERS = 8
# People who draw masks follow a flaw into its faint ends, where a network is under even odds.
_PHOTOGRAPH_OUTLINE_LOGIT = -0.5


@dataclass(frozen=True)
class _Scores:
    """One value per model."""

    entry: Entry
    sound: list[float] | None
    defect: list[float] | None


def validate(
    detector: Detector,
    entries: Sequence[Entry],
    miss_rate: float | None,
    on_progress: Callable[[float], None],
    warn: Callable[[str], None],
) -> Manifest:
    """The detector's manifest, with thresholds and how they did."""
    manifest = detector.bundle.manifest
    scored = []
    # One sample cannot keep many cores busy.
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)) // 2 or 1, _MAX_SCORERS)) as pool:
        for scores in pool.map(partial(_score, detector), entries):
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


def _score(detector: Detector, entry: Entry) -> _Scores:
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
