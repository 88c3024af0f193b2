"""Scores the validation parts as production would, and sets the thresholds from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from models.data.images import DataError
from models.data.index import Entry, load
from models.evidence import UNSEEN_LOGIT, ScoreMap
from models.runtime.bundle import BundleError
from models.runtime.detector import Detector
from models.runtime.manifest import Manifest, Validation
from models.training.losses import FLAW_REACH_PX
from models.training.thresholds import choose_thresholds, miss_rate_bound


@dataclass(frozen=True)
class _Scores:
    """One value per model."""

    entry: Entry
    sound: list[float] | None
    defect: list[float] | None


def validate(
    detector: Detector,
    entries: Sequence[Entry],
    miss_rate: float,
    on_progress: Callable[[float], None],
) -> Manifest:
    """The detector's manifest, with thresholds and how they did."""
    manifest = detector.bundle.manifest
    scored = []
    for entry in entries:
        scored.append(_score(detector, entry))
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
    defective = np.array([scores.defect for scores in rejects])
    thresholds = choose_thresholds(sound, defective, miss_rate)
    limits = [threshold.pass_below for threshold in thresholds]
    parts = np.array([scores.entry.part for scores in rejects])
    missed, total = len(set(parts[(defective < limits).all(axis=1)])), len(set(parts))
    validation = Validation(
        stated_miss_rate=miss_rate,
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


def _score(detector: Detector, entry: Entry) -> _Scores:
    labelled = load(entry)
    maps = detector.score(labelled.sample).maps
    if not all(np.isfinite(scores.logits).all() for scores in maps):
        raise BundleError(f"The trained models' scores for {entry.image} are not numbers.")
    shape = labelled.sample.grid_shape
    if entry.defect and not labelled.masks:
        return _Scores(entry, None, [float(scores.logits.max()) for scores in maps])
    flaws = np.any([np.zeros(shape, bool), *labelled.masks.values()], axis=0)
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
