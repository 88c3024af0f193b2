"""A stored input and the scores that training gave it, to check a runtime against."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from models.evidence import FaceEvidence
from models.runtime.manifest import Manifest
from models.runtime.scoring import Scorer
from models.sample import Sample, View

# Wide enough for a GPU's shortened floats, and far below what a wrong weight does.
KNOWN_ANSWER_TOLERANCE = 0.05


def write_known_answer(
    path: Path, sample: Sample, lights: Sequence[str], evidence: FaceEvidence
) -> None:
    np.savez_compressed(
        path,
        images=[[view.images[light] for light in lights] for view in sample.views],
        valid=[view.valid for view in sample.views],
        view_from_grid=[view.view_from_grid for view in sample.views],
        grid_shape=sample.grid_shape,
        scores=flatten(evidence),
    )


def known_answer_error(path: Path, manifest: Manifest, scorer: Scorer) -> float:
    with np.load(path, allow_pickle=False) as known:
        views = [
            View(dict(zip(manifest.lights, images, strict=True)), valid, view_from_grid)
            for images, valid, view_from_grid in zip(
                known["images"], known["valid"], known["view_from_grid"], strict=True
            )
        ]
        rows, columns = known["grid_shape"].tolist()
        scores = flatten(scorer.score(Sample(views, (rows, columns), manifest.mm_per_px)))
        if scores.shape != known["scores"].shape:
            raise ValueError("the known answer is of other models or kinds")
        return disagreement(scores, known["scores"])


def flatten(evidence: FaceEvidence) -> np.ndarray:
    return np.concatenate(
        [part.ravel() for scores in evidence.maps for part in (scores.logits, scores.kind_logits)]
    )


def disagreement(scores: np.ndarray, expected: np.ndarray) -> float:
    """The worst difference in logits, relative for large ones; infinite if any is not a number."""
    if scores.shape != expected.shape or not np.isfinite([scores, expected]).all():
        return float("inf")
    return float((np.abs(scores - expected) / np.maximum(np.abs(expected), 1)).max())
