"""The papers' pipeline on one group of four views, in eager torch and on ONNX Runtime.

Only its networks are timed. They are untrained, which changes none of their arithmetic.
"""

import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from models.networks.papers import mv_unet
from models.networks.papers.classifiers import TILE_PX, TileClassifiers
from models.runtime.manifest import SEGMENTER_BACKBONES, TILE_CLASSIFIERS
from models.windows import Window, overlapping_windows, round_up

GROUP_VIEWS = 4
_LIGHTS = 2
_KINDS = 3

Runner = Callable[[], object]


class _MvUnet(nn.Module):
    """Its four encoders run as one batch, and its decoder in the first view's frame."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = mv_unet.Encoder(SEGMENTER_BACKBONES[0], lights=1)
        self.decoder = mv_unet.Decoder(_KINDS, in_reference_view=False)

    def forward(self, images: Tensor, valid: Tensor, *tile: Tensor) -> tuple[Tensor, ...]:
        scales = [scale[None] for scale in self.encoder(images, valid)]
        return tuple(self.decoder(*scales, *tile))


class Reference:
    def __init__(self, frames: Sequence[np.ndarray], threads: int, scratch: Path) -> None:
        """`frames` are a group's RGB images. Both engines are warm on return."""
        torch.set_num_threads(threads)
        networks = {
            "classifiers": (
                TileClassifiers(TILE_CLASSIFIERS["resnet50"], _LIGHTS, _KINDS),
                _tiles(frames[0]),
            ),
            "mv_unet": (_MvUnet(), _group(frames)),
        }
        self._runners: dict[str, dict[str, Runner]] = {"torch": {}, "onnx": {}}
        for name, (network, inputs) in networks.items():
            network.eval()
            self._runners["onnx"][name] = _on_onnx(network, inputs, threads, scratch / name)
            self._runners["torch"][name] = _on_torch(network, inputs)
        for runners in self._runners.values():
            for run in runners.values():
                run()

    def seconds_per_view(self, engine: str) -> dict[str, float]:
        """By network, from one pass over the whole group."""
        seconds = {}
        for name, run in self._runners[engine].items():
            started_s = time.perf_counter()
            for _ in range(GROUP_VIEWS if name == "classifiers" else 1):
                run()
            seconds[name] = (time.perf_counter() - started_s) / GROUP_VIEWS
        return seconds


def _tiles(rgb: np.ndarray) -> tuple[Tensor, ...]:
    windows = overlapping_windows(rgb.shape[:2], (TILE_PX, TILE_PX))
    images = torch.from_numpy(np.stack([[window.cut(rgb)] * _LIGHTS for window in windows]))
    return images, torch.ones(len(windows), TILE_PX, TILE_PX, dtype=torch.bool)


def _group(frames: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
    rows, columns = (round_up(size, mv_unet.STRIDES_PX[-1]) for size in frames[0].shape[:2])
    images = np.stack([[Window(0, 0, rows, columns).cut(rgb)] for rgb in frames])
    return (
        torch.from_numpy(images),
        torch.ones(len(frames), rows, columns, dtype=torch.bool),
        torch.eye(3).repeat(1, len(frames), 1, 1),
        torch.arange(float(rows)),
        torch.arange(float(columns)),
    )


def _on_torch(network: nn.Module, inputs: Sequence[Tensor]) -> Runner:
    network.to(memory_format=torch.channels_last)
    return torch.inference_mode()(lambda: network(*inputs))


def _on_onnx(network: nn.Module, inputs: Sequence[Tensor], threads: int, file: Path) -> Runner:
    feed = {f"input_{number}": tensor.numpy() for number, tensor in enumerate(inputs)}
    # The tracing exporter warns that it fixes the sizes, which here is to the reference's good.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network, tuple(inputs), file, input_names=list(feed), opset_version=18, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads may spin while it runs, but not into whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)
