"""Wraps another framework's tile classifiers as a bundle, and checks that the scores agree."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from models.evidence import Thresholds
from models.networks.papers.merging import WorstView, classifier_models
from models.runtime import bundle
from models.runtime.bundle import Bundle, BundleError
from models.runtime.detector import Detector
from models.runtime.known_answer import flatten, write_known_answer
from models.runtime.manifest import Architecture, Manifest, PhotographRange, Tiling
from models.runtime.scoring import Scorer
from models.training.export import probe, torch_graph, write_face_graph

_TOLERANCE = 1e-3
# The second paper rejects from 90%. Below that it passes, where we ask a person.
_THRESHOLDS = Thresholds(pass_below=0, reject_from=math.log(9))
# The pictures that it learned from are unknown, so only black, white and blank ones are refused.
_ANY_PICTURE = PhotographRange(min_brightness=10, max_clipped_share=0.95, min_sharpness=0.05)


class ForeignGraph(Protocol):
    window_px: tuple[int, int]

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]: ...
    def to_onnx(self) -> bytes: ...


def write_imported(
    graph: ForeignGraph,
    lights: Mapping[str, str],
    kinds: Sequence[str],
    mm_per_px: float | None,
    out: Path,
) -> float:
    """Gives the largest difference between the bundle's probabilities and the graph's own."""
    manifest = Manifest(
        architecture=Architecture(name="keras", backbone="", trunk="tuned", segments=False),
        tiling=Tiling(halo_px=0, window_px=graph.window_px),
        lights=dict(lights),
        mm_per_px=mm_per_px,
        kinds=list(kinds),
        models=classifier_models(list(lights), _THRESHOLDS),
        simulated_only=False,
        photographs=None if mm_per_px else _ANY_PICTURE,
    )
    face = WorstView(len(kinds)).eval()
    original = Scorer(manifest, graph, torch_graph(face))
    known = probe(list(lights), views=2, view_shape=(45, 59), grid_shape=(50, 67))
    evidence = original.score(known)
    if not np.isfinite(flatten(evidence)).all():
        raise BundleError("The model's scores are not numbers.")
    with bundle.replacing(out) as staging:
        (staging / bundle.VIEW_GRAPH).write_bytes(graph.to_onnx())
        scores = torch.ones(1, 1 + len(lights) * (1 + len(kinds)), 16, 24)
        write_face_graph(face, [scores], manifest.models, manifest.tiling, staging)
        write_known_answer(staging / bundle.KNOWN_ANSWER, known, list(lights), evidence)
        bundle.write_manifest(staging, manifest)
        difference = _difference(_run(staging), original, manifest, graph.window_px)
        if not difference <= _TOLERANCE:
            raise BundleError(f"Import failed: the converted scores differ by {difference:.3g}.")
    return difference


def _run(folder: Path) -> Detector:
    try:
        return Detector(Bundle.open(folder))
    except Exception as error:  # ONNX Runtime's errors have no common class.
        raise BundleError(f"Import failed: {error}") from error


def _difference(
    converted: Scorer, original: Scorer, manifest: Manifest, window_px: tuple[int, int]
) -> float:
    differences = []
    for shape in (window_px, (window_px[0] // 2 + 16, window_px[1] + 16)):
        sample = probe(list(manifest.lights), 1, shape, shape)
        ours, theirs = (expit(flatten(scorer.score(sample))) for scorer in (converted, original))
        differences.append(np.abs(ours - theirs).max())
    return float(np.max(differences))
