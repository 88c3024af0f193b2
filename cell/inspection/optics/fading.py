"""Blur on paint that is too smooth to show it in its texture: the fringes still fade a little."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.optics.dimming import CELL_PX, ViewDimming
from cell.inspection.optics.focus import FRAME_CELL_PX, blurred_view, smeared
from cell.inspection.optics.marks import (
    DIM,
    MIN_PLACES,
    DimmingOnDevice,
    MarkCandidate,
    known_median,
)
from cell.inspection.pixels import Floats, Mask, blur, quantile

_STEP = FRAME_CELL_PX // CELL_PX
_MIN_FADING = 0.011
"""Against its row and column. A blur of 3 px (σ) takes this from fringes 100 px apart."""
_MIN_FADING_OF_VIEW = 0.02
_FADING_OVER_NOISE = 1.2
"""Over one cell's median noise, which is seven spreads of a mean over _FADED_CELLS."""
_FADING_OVER_SPREAD = 3
_FADED_CELLS, _UNFADED_CELLS = 2.5, 30
_MOST_MEAN_PER_AMPLITUDE = 0.55
"""An uneven backlight or a smudge takes as much from the fringes' mean; blur takes nothing."""
_MOST_UNEVEN = 0.018
_NEARLY_ALL = 0.75
_SAME_POSE = 0.02


def require_contrast(dimmings: Sequence[DimmingOnDevice], proven_sharp: Mask) -> None:
    """`dimmings` are on the lens; `proven_sharp` is where the texture rules out blur."""
    fringed = [each for each in dimmings if each.map.mean_lost is not None and _is_even(each)]
    if len(fringed) >= MIN_PLACES:
        _require_no_faded_patch(fringed, proven_sharp)
    if not proven_sharp.any():
        for each in fringed:
            _require_unfaded(each, fringed)


def _is_even(dimming: DimmingOnDevice) -> bool:
    """A crumpled face dims the fringes here and there by more than blur does."""
    return quantile(np.abs(dimming.map.left[dimming.shown] - 1), 0.5) < _MOST_UNEVEN


def _require_no_faded_patch(dimmings: Sequence[DimmingOnDevice], proven_sharp: Mask) -> None:
    rows, columns = proven_sharp.shape
    lefts = np.stack([each.map.left[::_STEP, ::_STEP][:rows, :columns] for each in dimmings])
    left, views = known_median(np.where(lefts > DIM, lefts, np.nan), 0)
    known = views >= MIN_PLACES
    fading, is_sure = _fading(np.where(known, left, 0), views * known)
    suspect = fading * (is_sure & ~proven_sharp)
    if suspect.max() < _MIN_FADING:
        return
    _, labels = cv2.connectedComponents((fading > suspect.max() / 2).view(np.uint8))
    cells = (labels == labels.flat[suspect.argmax()]).repeat(_STEP, 0).repeat(_STEP, 1)
    cells = np.pad(cells, [(0, size % _STEP) for size in dimmings[0].shown.shape])
    showing = [each for each in dimmings if each.shows(cells)]
    faded = [each for each in showing if _is_faded(MarkCandidate(cells, [each]), suspect.max())]
    patch = MarkCandidate(cells, faded)
    if len(faded) < _NEARLY_ALL * len(showing):
        return
    if patch.places() >= MIN_PLACES and (patch.mean_per_amplitude or 0) < _MOST_MEAN_PER_AMPLITUDE:
        raise smeared(*patch.in_frame(), "The fringes of every view are faded")


def _is_faded(patch: MarkCandidate, as_usual: float) -> bool:
    return as_usual / 2 < patch.loss < 3 * as_usual


def _fading(left: Floats, views: Floats) -> tuple[Floats, Mask]:
    """How far each cell is below both its row and its column, and whether beyond chance.

    The fringes' own ripple runs along one or the other.
    """
    weight, short, long = (views > 0).astype(np.float32), _FADED_CELLS, _UNFADED_CELLS
    here, along_row, along_column = (
        cv2.GaussianBlur(left, (0, 0), x, sigmaY=y)
        / (cv2.GaussianBlur(weight, (0, 0), x, sigmaY=y) + 1e-6)
        for x, y in ((short, short), (long, short), (short, long))
    )
    fading, known = np.minimum(along_row, along_column) - here, blur(weight, short) > 0.8
    noise = quantile((np.abs(left - here) * np.sqrt(views))[known], 0.5)
    return fading * known, known & (fading * np.sqrt(views) > _FADING_OVER_NOISE * noise)


def _require_unfaded(dimming: DimmingOnDevice, everyone: Sequence[DimmingOnDevice]) -> None:
    """One view whose fringes alone are weaker, among views of its face from the same pose."""
    view = dimming.view
    alike = [
        each.view
        for each in everyone
        if each is not dimming
        and each.view.face == view.face
        and np.abs(each.view.pose - view.pose).max() < _SAME_POSE
    ]
    fadings = [fading for other in alike if np.isfinite(fading := _against(view, other))]
    if len(fadings) < MIN_PLACES:
        return
    if min(fadings) > max(_MIN_FADING_OF_VIEW, _FADING_OVER_SPREAD * np.ptp(fadings)):
        raise blurred_view(view.name, f"its fringes are {min(fadings):.0%} weaker than the others'")


def _against(view: ViewDimming, other: ViewDimming) -> float:
    return 1 - float(known_median((view.amplitude / other.amplitude).ravel(), 0)[0])
