"""Writes a network as a bundle's files, and proves that ONNX Runtime scores as torch does."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor, nn

from models.networks.network import Network
from models.runtime import bundle
from models.runtime.bundle import Bundle, BundleError
from models.runtime.detector import Detector
from models.runtime.encoding import Graph
from models.runtime.known_answer import disagreement, flatten, write_known_answer
from models.runtime.manifest import SEGMENTER, Manifest, Model, Tiling
from models.runtime.scoring import Scorer
from models.sample import Sample, View

_TOLERANCE = 2e-3


def export(network: Network, manifest: Manifest, folder: Path) -> Detector:
    """Fills an empty folder. The network is left on the CPU, with the weights as stored."""
    network.cpu().eval()
    # Half-precision kernels halve what a repository carries. Rounding comes before every check.
    heads = {
        name: (weights.half() if weights.ndim > 1 else weights).contiguous()
        for name, weights in network.head_weights().items()
    }
    network.load_head_weights(heads)
    if not all(weights.isfinite().all() for weights in network.state_dict().values()):
        raise BundleError("Training diverged: some weights are not numbers. Try another --seed.")
    (folder / bundle.HEAD_WEIGHTS).write_bytes(save(heads))
    if manifest.architecture.trunk == "tuned":
        trunk = network.view.trunk.stages.state_dict()
        (folder / bundle.TRUNK_WEIGHTS).write_bytes(
            save({name: weights.contiguous() for name, weights in trunk.items()})
        )
    lights = list(manifest.lights)
    known = probe(lights, views=2, view_shape=(45, 59), grid_shape=(50, 67))
    evidence = torch_scorer(network, manifest).score(known)
    write_known_answer(folder / bundle.KNOWN_ANSWER, known, lights, evidence)
    return export_graphs(network, manifest, folder)


def export_graphs(network: Network, manifest: Manifest, folder: Path) -> Detector:
    """Adds the graphs and the manifest to a folder that holds weights and a known answer."""
    _trace(network, len(manifest.lights), folder)
    bundle.write_manifest(folder, manifest.model_copy(update={"tiling": network.tiling}))
    detector = Detector(Bundle.open(folder))
    reference = torch_scorer(network, manifest)
    for views, view_shape, grid_shape in ((1, (30, 21), (9, 35)), (3, (90, 130), (141, 100))):
        sample = probe(list(manifest.lights), views, view_shape, grid_shape)
        error = disagreement(flatten(detector.score(sample)), flatten(reference.score(sample)))
        if error > _TOLERANCE:
            raise BundleError(f"Export failed: ONNX and torch scores differ by {error:.3g}.")
    return detector


def torch_scorer(network: Network, manifest: Manifest) -> Scorer:
    """Scores as training does, with torch's own T-blocks."""
    tiling = manifest.tiling.model_copy(update={"premerged": False})
    manifest = manifest.model_copy(update={"tiling": tiling})
    return Scorer(manifest, torch_graph(network.view), torch_graph(network.face))


def torch_graph(module: nn.Module) -> Graph:
    @torch.no_grad()
    def run(inputs: Sequence[NDArray[Any]]) -> list[NDArray[np.float32]]:
        return [output.numpy() for output in module(*map(torch.from_numpy, inputs))]

    return run


def probe(
    lights: Sequence[str], views: int, view_shape: tuple[int, int], grid_shape: tuple[int, int]
) -> Sample:
    """Synthetic views of texture, in perspective and with holes. No product's picture gets out."""
    random = np.random.default_rng(0)
    made = []
    for _ in range(views):
        images = {
            light: cv2.blur(random.integers(0, 256, (*view_shape, 3), np.uint8), (3, 3))
            for light in lights
        }
        valid = np.ones(view_shape, bool)
        valid[5:12, 8:15] = False
        spread = [[0.1, 0.1, 3], [0.1, 0.1, 3], [3e-4, 3e-4, 0]]
        made.append(View(images, valid, np.eye(3) + random.normal(0, spread)))  # type: ignore[arg-type]
    return Sample(made, grid_shape, None)


def _trace(network: Network, lights: int, folder: Path) -> None:
    step_px = network.tiling.alignment_px
    shape = network.tiling.window_px or (4 * step_px, 5 * step_px)
    view_inputs = {
        "images": torch.zeros(1, lights, *shape, 3, dtype=torch.uint8),
        "valid": torch.ones(1, *shape, dtype=torch.bool),
    }
    with torch.no_grad():
        encoded = network.view(*view_inputs.values())
    features = [f"features_{level}" for level in range(len(encoded))]
    view_axes = {"images": [2, 3], "valid": [1, 2]} | {name: [2, 3] for name in features}
    if network.tiling.window_px:
        view_axes = {}
    _write_graph(network.view, view_inputs, features, view_axes, folder / bundle.VIEW_GRAPH)
    if not network.tiling.premerged:
        write_face_graph(network.face, encoded, network.models, network.tiling, folder)
        return
    merged = {
        f"merged_{level}": torch.cat([scale[:, 1:]] * 2, dim=1)
        for level, scale in enumerate(encoded[1:])
    }
    axes = {name: [2, 3] for name in [*merged, SEGMENTER]}
    segmenter = network.face.get_submodule("segmenter")
    _write_graph(segmenter, merged, [SEGMENTER], axes, folder / bundle.FACE_GRAPH)


def write_face_graph(
    face: nn.Module,
    encoded: Sequence[Tensor],
    models: Sequence[Model],
    tiling: Tiling,
    folder: Path,
) -> None:
    """`encoded` is what the view graph gives for any one view."""
    step_px = tiling.alignment_px
    features = {
        f"features_{level}": torch.stack([scale, scale], dim=1)
        for level, scale in enumerate(encoded)
    }
    face_inputs = features | {
        "view_from_tile": torch.eye(3).repeat(1, 2, 1, 1),
        "ys": torch.arange(3.0 * step_px),
        "xs": torch.arange(6.0 * step_px),
    }
    outputs = ["seen", *(model.name for model in models)]
    face_axes = {name: [1, 3, 4] for name in features} | {name: [2, 3] for name in outputs}
    face_axes |= {"view_from_tile": [1], "ys": [0], "xs": [0]}
    _write_graph(face, face_inputs, outputs, face_axes, folder / bundle.FACE_GRAPH)


def _write_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: list[str],
    free_axes: Mapping[str, list[int]],
    path: Path,
) -> None:
    # The tracing exporter is deprecated, but many times quicker than its successor. What it warns
    # of, sizes frozen into the graph, is tested for afterwards.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=dict(free_axes),
            opset_version=18,
            dynamo=False,
        )
