"""The two ways in which a face's views are merged on its grid."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from models.evidence import UNSEEN_LOGIT
from models.runtime.encoding import EncodedView, Graph
from models.runtime.manifest import Manifest
from models.runtime.warping import CHANNELS_AT_ONCE, FeatureScale, Floats
from models.windows import Window, footprint, shown_by

# The exponential of more than this would overflow a sum.
_MAX_LOGIT = 600


class MeanAndMaximum:
    def __init__(self, like: FeatureScale, area: Window) -> None:
        self._stride_px = like.stride_px
        shape = (area.rows // like.stride_px, area.columns // like.stride_px)
        self.seen, self._votes = np.zeros((2, *shape), np.float32)
        self._sums = np.zeros((2, len(like.groups), *shape, CHANNELS_AT_ONCE), np.float32)

    def add(self, scale: FeatureScale, view_from_area: NDArray[np.float64], shown: Window) -> None:
        cells = shown.slices(self._stride_px)
        warped = scale.warp(view_from_area, shown, self._stride_px)
        np.maximum(self.seen[cells], warped.weight, out=self.seen[cells])
        self._votes[cells] += warped.vote
        for group, total, most in zip(warped.groups, *self._sums[:, :, *cells], strict=True):
            total += group
            np.maximum(most, group, out=most)

    def planes(self, window: Window) -> Floats:
        cells = window.slices(self._stride_px)
        votes, sums = self._votes[cells], self._sums[:, :, *cells]
        planes = np.empty((*sums.shape[:2], CHANNELS_AT_ONCE, *votes.shape), np.float32)
        for index in np.ndindex(sums.shape[:2]):
            cv2.split(sums[index], list(planes[index]))
        planes[0] /= np.maximum(votes, 1)
        return planes.reshape(-1, *votes.shape)


class WorstViews:
    """Each classifier's worst logit. Views that show a defect best have most say in its kind."""

    def __init__(self, classifiers: int, kinds: int, cell_px: int, area: Window) -> None:
        self._cell_px = cell_px
        shape = (area.rows // cell_px, area.columns // cell_px)
        self._worst = np.full((classifiers, 1, *shape), UNSEEN_LOGIT, np.float32)
        self._say = np.zeros(self._worst.shape)
        self._kinds = np.zeros((classifiers, kinds, *shape))

    def add(self, scale: FeatureScale, view_from_area: NDArray[np.float64], shown: Window) -> None:
        cells = (..., *shown.slices(self._cell_px))
        warped = scale.warp(view_from_area, shown, self._cell_px)
        classifiers, kinds = self._kinds.shape[:2]
        planes = [plane for group in warped.groups for plane in cv2.split(group)]
        scores = np.reshape(
            planes[: classifiers * (1 + kinds)], (classifiers, -1, *planes[0].shape)
        )
        defect = scores[:, :1] + (1 - warped.vote) * UNSEEN_LOGIT
        np.maximum(self._worst[cells], defect, out=self._worst[cells])
        say = warped.vote * np.exp(defect.clip(max=_MAX_LOGIT), dtype=np.float64)
        self._say[cells] += say
        self._kinds[cells] += say * scores[:, 1:]

    def maps(self, window: Window) -> Floats:
        cells = (..., *window.slices(self._cell_px))
        kinds = self._kinds[cells] / np.maximum(self._say[cells], np.finfo(np.float64).tiny)
        return np.concatenate([self._worst[cells], kinds], axis=1, dtype=np.float32)


class _Area:
    def __init__(self, manifest: Manifest, area: Window, first: EncodedView) -> None:
        self.area = area
        self._step_px = manifest.tiling.alignment_px
        _, *classifiers = manifest.models
        cell_px = classifiers[0].stride_px
        self.worst = WorstViews(len(classifiers), len(manifest.kinds), cell_px, area)
        self.scales = [MeanAndMaximum(scale, area) for scale in first.scales[1:]]
        self.add(first)

    def add(self, view: EncodedView) -> None:
        view_from_area = view.view_from_grid @ self.area.image_from_window()
        shape = (self.area.rows, self.area.columns)
        shown = shown_by(view_from_area, view.shape, shape, self._step_px)
        self.worst.add(view.scales[0], view_from_area, shown)
        for merged, scale in zip(self.scales, view.scales[1:], strict=True):
            merged.add(scale, view_from_area, shown)


class MergedViews:
    """Merged as they arrive, so that their number costs no memory or delay.

    The view graph gives the classifiers' logits, then MV-UNet's scales. The face graph takes the
    mean and the maximum of each scale, and gives MV-UNet's logits.
    """

    def __init__(self, manifest: Manifest, graph: Graph, face: Window) -> None:
        self._manifest, self._graph, self._face = manifest, graph, face
        # A lone view is merged tile by tile, to spare a large photograph most of its memory.
        self._merged: EncodedView | _Area | None = None

    def add(self, view: EncodedView) -> None:
        if self._merged is None:
            self._merged = view
            return
        if isinstance(self._merged, EncodedView):
            self._merged = _Area(self._manifest, self._face, self._merged)
        self._merged.add(view)

    def score(self, tile: Window) -> list[Floats]:
        """How well each pixel is seen, then each model's logits."""
        merged = self._merged
        assert merged is not None
        if isinstance(merged, EncodedView):
            merged = _Area(self._manifest, tile, merged)
        window = tile.within(merged.area)
        (outline,) = self._graph([scale.planes(window)[None] for scale in merged.scales])
        return [
            merged.scales[0].seen[window.slices()][None],
            outline[0],
            *merged.worst.maps(window),
        ]


class KeptViews:
    """Kept whole for a face graph that warps and merges them itself, as all do in training.

    The graph takes the view graph's maps of every view, `view_from_tile` and the tile's pixel
    coordinates. It gives `seen`, then each model's defect logit and kind logits.
    """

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
