"""One view through the view graph: the costly half of scoring, which needs no other view.

The graph takes `images` (1 × lights × rows × columns × 3) and `valid`, and gives feature maps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.runtime.manifest import Manifest, Tiling
from models.runtime.warping import FeatureScale, Floats
from models.sample import View
from models.windows import (
    Window,
    facing_forward,
    overlapping_windows,
    round_up,
    tiles,
    worst_of_windows,
)

Graph = Callable[[Sequence[NDArray[Any]]], Sequence[Floats]]

# A camera frame is one tile.
VIEW_TILE_PX = 1280


@dataclass(frozen=True)
class EncodedView:
    features: Sequence[Floats]
    """For the face graph to warp: channels × rows × columns, at strides that divide the shape."""
    scales: Sequence[FeatureScale]
    """Or the same, to be merged before the face graph."""
    shape: tuple[int, int]
    view_from_grid: NDArray[np.float64]
    finite: bool


def encode(view: View, manifest: Manifest, graph: Graph) -> EncodedView:
    images, tiling = _images(view, manifest), manifest.tiling
    view_from_grid = facing_forward(view.view_from_grid, view.valid.shape)
    # Feature cells sit on every stride-th pixel, and the last pixel needs one beyond it.
    rows, columns = (
        round_up(length - 1, tiling.alignment_px) + tiling.alignment_px
        for length in view.valid.shape
    )

    def run(window: Window) -> Sequence[Floats]:
        stacked = np.stack([window.cut(image) for image in images])
        return graph([stacked[None], window.cut(view.valid)[None]])

    if tiling.window_px:
        windows = overlapping_windows(view.valid.shape, tiling.window_px)
        features = [worst_of_windows(run, windows, (rows, columns))]
    else:
        features = _stitched(run, (rows, columns), tiling)
    finite = all(np.isfinite(whole).all() for whole in features)
    scales = []
    while tiling.premerged and features:
        # One at a time, so that a large frame's features are not held twice.
        whole = features.pop(0)
        scales.append(FeatureScale.of(whole, rows // whole.shape[1]))
    return EncodedView(features, scales, (rows, columns), view_from_grid, finite)


def _stitched(
    run: Callable[[Window], Sequence[Floats]], shape: tuple[int, int], tiling: Tiling
) -> list[Floats]:
    halo_px = tiling.view_halo_px or tiling.halo_px
    features: list[Floats] = []
    for tile, outer in tiles(shape, VIEW_TILE_PX, halo_px, tiling.alignment_px):
        pieces = run(outer)
        strides = [outer.rows // piece.shape[2] for piece in pieces]
        features = features or [
            np.empty((piece.shape[1], shape[0] // stride, shape[1] // stride), np.float32)
            for piece, stride in zip(pieces, strides, strict=True)
        ]
        for whole, piece, stride in zip(features, pieces, strides, strict=True):
            whole[:, *tile.slices(stride)] = piece[0, :, *tile.within(outer).slices(stride)]
    return features


def _images(view: View, manifest: Manifest) -> list[NDArray[np.uint8]]:
    for light in manifest.lights:
        image = view.images.get(light)
        if image is None:
            raise ValueError(f"the models need an image under the light named {light}")
        if image.shape != (*view.valid.shape, 3) or image.dtype != np.uint8:
            raise ValueError(f"the {light} image is not 8-bit RGB the size of its valid mask")
    return [view.images[light] for light in manifest.lights]
