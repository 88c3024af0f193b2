"""Scores the validation parts as production would, and sets the thresholds from them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from models.data.images import DataError
from models.data.index import Entry, load
from models.evidence import UNSEEN_LOGIT, ScoreMap, Thresholds
from models.runtime.bundle import BundleError
from models.runtime.detector import Detector
from models.runtime.manifest import UNFAMILIAR, Manifest, Validation
from models.training.losses import FLAW_REACH_PX
from models.training.thresholds import (
    DEFAULT_MISS_RATE,
    NEVER,
    choose_thresholds,
    miss_rate_bound,
    thresholds_from_good,
    without_strong_evidence,
)

# Each holds a whole sample's features in memory.
_MAX_SCORERS = 8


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
    clean_parts = len({scores.entry.part for scores in clean})
    thresholds = _thresholds(manifest, trusted, clean_parts, defective, miss_rate)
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
        model.model_copy(update={"thresholds": chosen})
        for model, chosen in zip(manifest.models, thresholds, strict=True)
    ]
    return manifest.model_copy(update={"models": models, "validation": validation})


def _thresholds(
    manifest: Manifest,
    sound: NDArray[np.float64],
    sound_parts: int,
    defective: NDArray[np.float64],
    miss_rate: float | None,
) -> list[Thresholds]:
    if not defective.size:
        return thresholds_from_good(sound, sound_parts)
    seeking = np.array([model.seeks_unfamiliar for model in manifest.models])
    known = choose_thresholds(sound[:, ~seeking], defective[:, ~seeking], miss_rate)
    seekers = thresholds_from_good(sound[:, seeking], sound_parts) if seeking.any() else []
    # What is merely unfamiliar is for a person to reject.
    return [
        replace(seekers.pop(0), reject_from=NEVER) if seeks else known.pop(0) for seeks in seeking
    ]


def _score(detector: Detector, entry: Entry) -> _Scores:
    labelled = load(entry)
    maps = detector.score(labelled.sample).maps
    if not all(np.isfinite(scores.logits).all() for scores in maps):
        raise BundleError(f"The trained models' scores for {entry.image} are not numbers.")
    shape = labelled.sample.grid_shape
    if entry.defect and not labelled.masks:
        return _Scores(entry, None, [float(scores.logits.max()) for scores in maps])
    # Models that know no kinds cannot measure a flaw, so they must pass a good part's own.
    good_only = detector.bundle.manifest.kinds == [UNFAMILIAR]
    flaws = np.any([np.zeros(shape, bool), *(() if good_only else labelled.masks.values())], axis=0)
    away = ~_grown(flaws, FLAW_REACH_PX)
    sound = [_peak(scores, away) for scores in maps] if away.any() else None
    if entry.defect is None:
        return _Scores(entry, sound, None)
    on_defect = _grown(labelled.masks[entry.defect], 2)
    return _Scores(entry, sound, [_peak(scores, on_defect) for scores in maps])


def _grown(mask: NDArray[np.bool_], reach_px: int) -> NDArray[np.bool_]:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * reach_px + 1,) * 2, np.uint8)) > 0


def _peak(scores: ScoreMap, where: NDArray[np.bool_]) -> float:
    stride = scores.stride_px
    return float(scores.logits[where[::stride, ::stride]].max(initial=UNSEEN_LOGIT))
