"""The places on a face that any model indicates, each with its extent and likely kind."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit, softmax

from cell.inspection.pixels import (
    Floats,
    Mask,
    Matrix,
    Window,
    bounding_window,
    centroid_px,
    dilate,
    trimmed,
)
from models.evidence import UNSEEN_LOGIT, FaceEvidence, ScoreMap

MAX_FLAWS_PER_FACE = 200
"""Past this many, the weakest are not measured, and so cannot be excused as within limits."""
_JOIN_PX = 5
"""Pieces less than twice this far apart are one flaw: a scratch fades in and out."""
_APART_PX = 2
_DOUBT_LOGITS = 1.5
"""The contour this far below the outline bounds how large a flaw may be."""
_EXPLAINED_PX = 12
"""How far around an outlined flaw a coarser model's evidence is taken to be about that flaw."""
_SPECK_LOGITS = 2
_SPECK_SHARE = 0.25
"""A piece of an outline is a speck if it is this faint, and this small beside the largest."""
_PATCH_CHANCE = 0.9
"""How surely a pixel must be of another kind than its flaw to be measured by itself."""
_MAX_PATCHES_PER_KIND = 5


@dataclass(frozen=True)
class Flaw:
    window: Window
    core: Mask
    extent: Mask
    """Within the window: the flaw as outlined, and as large as it may be."""
    outlined: bool
    """False if the models only point at the place, which then has no true size."""
    kind_chances: NDArray[np.float64]
    scores: Mapping[str, float]
    """By model: its worst logit on the flaw."""
    patches: tuple["Flaw", ...] = ()
    """Of another kind, such as bare metal in a dent, which its mean kind hides."""
    specks: Mask | None = None
    """Faint crumbs of the core. They count towards its size, but are not worth drawing."""

    @property
    def drawn(self) -> Mask:
        return self.core if self.specks is None else self.core & ~self.specks

    @property
    def centre_px(self) -> tuple[float, float]:
        return centroid_px(self.window, self.core)

    @cached_property
    def rim_px(self) -> Matrix:
        """The columns and rows of its outermost cells."""
        core = self.core.astype(np.uint8)
        rims, _ = cv2.findContours(core, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        corner = np.array([self.window[1].start, self.window[0].start], float)
        return np.asarray(np.vstack(rims)[:, 0] + corner if rims else corner[None])

    def outlined_as(self, window: Window, outline: Mask) -> "Flaw | None":
        """With an outline from elsewhere, or None if the evidence reaches well beyond that."""
        for own, its in zip(self.window, window, strict=True):
            if max(its.start - own.start, own.stop - its.stop) > _EXPLAINED_PX:
                return None
        return Flaw(window, outline, outline, True, self.kind_chances, self.scores)

    def spots(self) -> list["Flaw"]:
        """Its pieces that lie clearly apart, as flaws of their own."""
        count, labels = cv2.connectedComponents(dilate(self.drawn, _APART_PX).view(np.uint8))
        if count <= 2:
            return [self]
        spots = []
        for label in range(1, count):
            near = labels == label
            window, extent = trimmed(self.window, self.extent & near)
            core = (self.core & near)[bounding_window(self.extent & near)]
            spots.append(Flaw(window, core, extent, True, self.kind_chances, self.scores))
        return spots


def find_flaws(
    evidence: FaceEvidence, shape: tuple[int, int]
) -> tuple[list[Flaw], dict[str, float]]:
    """The flaws, and each model's worst logit away from them."""
    unexplained = {each.model: each.logits.copy() for each in evidence.maps}
    flaws: list[Flaw] = []
    for leader in sorted(
        evidence.maps, key=lambda each: (each.outline_from is None, each.stride_px)
    ):
        found = [
            _describe(leader, unexplained[leader.model], cells, piece, evidence, shape)
            for cells, piece in _pieces(leader, unexplained[leader.model])
        ]
        # An outline too weak to fail its own model still measures what another model fails.
        found = [
            flaw
            for flaw in found
            if any(flaw.scores[each.model] >= each.thresholds.pass_below for each in evidence.maps)
        ]
        for flaw in found:
            for each in evidence.maps:
                cells, near = _cells_near(flaw.window, flaw.extent, each)
                unexplained[each.model][cells][near] = UNSEEN_LOGIT
        flaws += found
    return flaws, {model: float(logits.max()) for model, logits in unexplained.items()}


def _pieces(source: ScoreMap, logits: Floats) -> Iterator[tuple[Window, Mask]]:
    """Connected evidence that fails, or is outlined, somewhere; strongest first."""
    faintest = least_peak = source.thresholds.pass_below
    if source.outline_from is not None:
        faintest = min(faintest, source.outline_from - _DOUBT_LOGITS)
        least_peak = min(least_peak, source.outline_from)
    present = logits >= faintest
    _, labels = cv2.connectedComponents(
        dilate(present, _JOIN_PX // source.stride_px).view(np.uint8)
    )
    labels = labels * present
    windows = ndimage.find_objects(labels)
    peaks = np.full(len(windows) + 1, -np.inf)
    np.maximum.at(peaks, labels[present].astype(np.intp), logits[present])
    for label in np.argsort(-peaks)[:MAX_FLAWS_PER_FACE]:
        if peaks[label] >= least_peak:
            yield windows[label - 1], labels[windows[label - 1]] == label


def _describe(
    leader: ScoreMap,
    logits: Floats,
    cells: Window,
    piece: Mask,
    evidence: FaceEvidence,
    shape: tuple[int, int],
) -> Flaw:
    here = logits[cells]
    core = piece
    if leader.outline_from is not None:
        core = piece & (here >= min(leader.outline_from, here[piece].max() - _DOUBT_LOGITS / 2))
    kind_chances = np.average(
        softmax(leader.kind_logits[:, *cells][:, core].astype(float), axis=0),
        axis=1,
        weights=expit(here[core].astype(float)),
    )
    stride = leader.stride_px
    rows, columns = (
        slice(span.start * stride, min(span.stop * stride, size))
        for span, size in zip(cells, shape, strict=True)
    )
    core, extent = (
        mask.repeat(stride, 0).repeat(stride, 1)[
            : rows.stop - rows.start, : columns.stop - columns.start
        ]
        for mask in (core, piece)
    )
    scores = {}
    for each in evidence.maps:
        its_cells, near = _cells_near((rows, columns), extent, each)
        scores[each.model] = float(each.logits[its_cells][near].max())
    flaw = Flaw(
        (rows, columns), core, extent, leader.outline_from is not None, kind_chances, scores
    )
    if not flaw.outlined:
        return flaw
    chances = softmax(leader.kind_logits[:, *cells], axis=0).repeat(stride, 1).repeat(stride, 2)
    pixels = tuple(map(slice, core.shape))
    specks = _specks(core, here.repeat(stride, 0).repeat(stride, 1)[pixels])
    return replace(flaw, patches=tuple(_patches(flaw, chances[:, *pixels])), specks=specks)


def _specks(core: Mask, logits: Floats) -> Mask:
    count, labels = cv2.connectedComponents(core.astype(np.uint8))
    areas, firm_areas = (
        np.bincount(labels[where].astype(np.intp), minlength=count)
        for where in (core, core & (logits >= _SPECK_LOGITS))
    )
    return np.asarray(core & ((firm_areas == 0) & (areas < _SPECK_SHARE * areas.max()))[labels])


def _patches(flaw: Flaw, kind_chances: Floats) -> Iterator[Flaw]:
    for kind, chances in enumerate(kind_chances):
        sure = flaw.core & (chances >= _PATCH_CHANCE)
        if kind == np.argmax(flaw.kind_chances) or not sure.any():
            continue
        _, labels = cv2.connectedComponents(sure.view(np.uint8))
        largest_first = 1 + np.argsort(-np.bincount(labels.ravel())[1:])
        for label in largest_first[:_MAX_PATCHES_PER_KIND]:
            patch = labels == label
            mean_chances = kind_chances[:, patch].mean(axis=1, dtype=float)
            window, patch = trimmed(flaw.window, patch)
            yield Flaw(window, patch, patch, True, mean_chances, flaw.scores)


def _cells_near(window: Window, extent: Mask, source: ScoreMap) -> tuple[Window, Mask]:
    """A flaw's neighbourhood among one model's cells."""
    stride = source.stride_px
    reach = -(-_EXPLAINED_PX // stride) if source.outline_from is None else 0
    rows, columns = (
        slice(
            max(span.start // stride - reach, 0), min((span.stop - 1) // stride + 1 + reach, size)
        )
        for span, size in zip(window, source.logits.shape, strict=True)
    )
    near = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
    y, x = np.nonzero(extent)
    near[
        (y + window[0].start) // stride - rows.start,
        (x + window[1].start) // stride - columns.start,
    ] = True
    return (rows, columns), dilate(near, reach)
