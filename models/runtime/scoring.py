"""The one path from images to scores, whichever engine runs the two graphs.

The view graph takes `images` (1 × lights × rows × columns × 3) and `valid`, and gives feature maps.
The face graph takes those maps of every view, `view_from_tile` and the tile's pixel coordinates.
It gives `seen`, then each model's defect logit and kind logits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.evidence import UNSEEN_LOGIT, FaceEvidence, ScoreMap
from models.runtime.fixed_windows import overlapping_windows, worst_of_windows
from models.runtime.manifest import Manifest
from models.runtime.windows import Window, facing_forward, footprint, round_up, tiles
from models.sample import Sample, View

Graph = Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[np.float32]]]

# Just under the least bilinear weight that a point's nearest pixel can have.
SEEN_FROM = 0.2
# A camera frame is one tile. Face tiles are small, so that each is out of many views' sight.
VIEW_TILE_PX = 1280
FACE_TILE_PX = 448


@dataclass(frozen=True)
class EncodedView:
    features: Sequence[NDArray[np.float32]]
    """Channels × rows × columns each, at strides that divide the shape."""
    shape: tuple[int, int]
    view_from_grid: NDArray[np.float64]
    finite: bool


class Scorer:
    def __init__(self, manifest: Manifest, view_graph: Graph, face_graph: Graph) -> None:
        self._manifest = manifest
        self._view_graph = view_graph
        self._face_graph = face_graph
        self._alignment_px = manifest.tiling.alignment_px
        self._halo_px = manifest.tiling.halo_px
        self._view_halo_px = manifest.tiling.view_halo_px or self._halo_px

    def score(self, sample: Sample) -> FaceEvidence:
        return self.judge([self.encode(view) for view in sample.views], sample.grid_shape)

    def encode(self, view: View) -> EncodedView:
        """The costly half, which needs only this view."""
        images = self._images(view)
        view_from_grid = facing_forward(view.view_from_grid, view.valid.shape)
        # Feature cells sit on every stride-th pixel, and the last pixel needs one beyond it.
        rows, columns = (
            round_up(length - 1, self._alignment_px) + self._alignment_px
            for length in view.valid.shape
        )

        def run(window: Window) -> Sequence[NDArray[np.float32]]:
            stacked = np.stack([window.cut(image) for image in images])
            return self._view_graph([stacked[None], window.cut(view.valid)[None]])

        if window_px := self._manifest.tiling.window_px:
            windows = overlapping_windows(view.valid.shape, window_px)
            worst = worst_of_windows(run, windows, (rows, columns))
            return EncodedView(
                [worst], (rows, columns), view_from_grid, np.isfinite(worst).all().item()
            )
        features: list[NDArray[np.float32]] = []
        for tile, outer in tiles(
            (rows, columns), VIEW_TILE_PX, self._view_halo_px, self._alignment_px
        ):
            pieces = run(outer)
            strides = [outer.rows // piece.shape[2] for piece in pieces]
            features = features or [
                np.empty((piece.shape[1], rows // stride, columns // stride), np.float32)
                for piece, stride in zip(pieces, strides, strict=True)
            ]
            for whole, piece, stride in zip(features, pieces, strides, strict=True):
                whole[:, *tile.slices(stride)] = piece[0, :, *tile.within(outer).slices(stride)]
        finite = all(np.isfinite(whole).all() for whole in features)
        return EncodedView(features, (rows, columns), view_from_grid, finite)

    def judge(self, views: Sequence[EncodedView], grid_shape: tuple[int, int]) -> FaceEvidence:
        """Merges any number of views on the face's grid."""
        models, kinds = self._manifest.models, self._manifest.kinds
        rows, columns = (round_up(length, self._alignment_px) for length in grid_shape)
        maps = [
            np.zeros((1 + len(kinds), rows // model.stride_px, columns // model.stride_px), "f4")
            for model in models
        ]
        for whole in maps:
            whole[0] = UNSEEN_LOGIT
        for tile, outer in tiles((rows, columns), FACE_TILE_PX, self._halo_px, self._alignment_px):
            if (inputs := self._face_inputs(views, outer)) is None:
                continue
            seen, *pieces = self._face_graph(inputs)
            for model, whole, piece in zip(models, maps, pieces, strict=True):
                stride = model.stride_px
                cells = seen.reshape(outer.rows // stride, stride, -1, stride).max(axis=(1, 3))
                piece[0, 0][cells < SEEN_FROM] = UNSEEN_LOGIT
                whole[:, *tile.slices(stride)] = piece[0, :, *tile.within(outer).slices(stride)]
        if not all(view.finite for view in views):
            # A runtime's maximum and ReLU may swallow a NaN, leaving scores that look sound.
            for whole in maps:
                whole[:] = np.nan
        score_maps = []
        for model, whole in zip(models, maps, strict=True):
            stride = model.stride_px
            kept = whole[:, : -(-grid_shape[0] // stride), : -(-grid_shape[1] // stride)]
            score_maps.append(
                ScoreMap(
                    model.name, kept[0], kept[1:], stride, model.thresholds, model.outline_from
                )
            )
        return FaceEvidence(kinds, score_maps)

    def _images(self, view: View) -> list[NDArray[np.uint8]]:
        for light in self._manifest.lights:
            image = view.images.get(light)
            if image is None:
                raise ValueError(f"the models need an image under the light named {light}")
            if image.shape != (*view.valid.shape, 3) or image.dtype != np.uint8:
                raise ValueError(f"the {light} image is not 8-bit RGB the size of its valid mask")
        return [view.images[light] for light in self._manifest.lights]

    def _face_inputs(self, views: Sequence[EncodedView], tile: Window) -> list[NDArray[Any]] | None:
        in_sight = [
            (view, window)
            for view in views
            if (window := footprint(tile, view.view_from_grid, view.shape, self._alignment_px))
        ]
        if not in_sight:
            return None
        rows = max(window.rows for _, window in in_sight)
        columns = max(window.columns for _, window in in_sight)
        inputs: list[NDArray[Any]] = []
        for level, first in enumerate(views[0].features):
            stride = views[0].shape[0] // first.shape[1]
            stack = np.zeros((len(in_sight), len(first), rows // stride, columns // stride), "f4")
            for slot, (view, window) in zip(stack, in_sight, strict=True):
                piece = view.features[level][:, *window.slices(stride)]
                slot[:, : piece.shape[1], : piece.shape[2]] = piece
            inputs.append(stack[None])
        view_from_tile = [
            np.linalg.inv(window.image_from_window())
            @ view.view_from_grid
            @ tile.image_from_window()
            for view, window in in_sight
        ]
        return [
            *inputs,
            np.array([view_from_tile], np.float32),
            np.arange(tile.rows, dtype=np.float32),
            np.arange(tile.columns, dtype=np.float32),
        ]
