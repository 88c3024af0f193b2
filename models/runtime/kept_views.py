"""Views kept whole for a face graph that warps and merges them itself, as all do in training.

The graph takes the view graph's maps of every view, `view_from_tile` and the tile's pixel
coordinates. It gives `seen`, then each model's defect logit and kind logits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.runtime.encoding import EncodedView, Graph
from models.runtime.warping import Floats
from models.runtime.windows import Window, footprint


class KeptViews:
    def __init__(self, graph: Graph, alignment_px: int) -> None:
        self._graph, self._step_px = graph, alignment_px
        self._views: list[EncodedView] = []

    def add(self, view: EncodedView) -> None:
        self._views.append(view)

    def score(self, tile: Window) -> list[Floats]:
        """How well each pixel is seen, then each model's logits."""
        in_sight = [
            (view, window)
            for view in self._views
            if (window := footprint(tile, view.view_from_grid, view.shape, self._step_px))
        ]
        rows = max(window.rows for _, window in in_sight)
        columns = max(window.columns for _, window in in_sight)
        inputs: list[NDArray[Any]] = []
        first = self._views[0]
        for level, features in enumerate(first.features):
            stride = first.shape[0] // features.shape[1]
            shape = (len(in_sight), len(features), rows // stride, columns // stride)
            stack = np.zeros(shape, np.float32)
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
        inputs += [
            np.array([view_from_tile], np.float32),
            np.arange(tile.rows, dtype=np.float32),
            np.arange(tile.columns, dtype=np.float32),
        ]
        return [output[0] for output in self._graph(inputs)]
