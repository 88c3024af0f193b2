"""Marks that stay with the lens or the LCD while the part moves.

A flaw of the part dims the same place of the part in every view. A mark dims the same cells of the
frame or the LCD, in one shape, whichever place of the part they show.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from cell.inspection.capture import CannotInspect
from cell.inspection.optics.dimming import CELL_PX, DimmingMap, ViewDimming
from cell.inspection.optics.focus import region_of, where_in_frame
from cell.inspection.pixels import Floats, Mask, Matrix, dilate, enlarging, project, quantile

_KEPT_VIEWS, _CHECKED_EVERY = 12, 8
"""A long face is checked in overlapping runs of views, so that memory does not grow."""

DIM, _CLEAR = 0.88, 0.94
"""Shares of the light: under the first a cell is dimmed, and over the second it is not."""
_MIN_LOSS = 0.08
"""Against its own rim, so that no misfit of the shading is a mark."""
_MIN_ABRUPT_LOSS = 0.12
_LINE_LOSS = 0.025
_MIN_LINE_CELLS = 30
_MIN_CELLS = 3
MIN_PLACES = 3
_MIN_SAME_SHAPE = 0.5
_MIN_ENCLOSED = 0.7
_MIN_CLEARED = 0.15
_THICK_CELLS, _WIDE_CELLS = 2.5, 6
"""Half-widths: beyond any scratch's, and beyond that of what lines a part's edge."""
_MOST_CANDIDATES = 8
_PROBES = 200

Device = Literal["lens", "lcd"]


@dataclass(frozen=True)
class DimmingOnDevice:
    """One view, on the cells of one device."""

    view: ViewDimming
    map: DimmingMap
    shown: Mask
    dim: Mask

    @classmethod
    def of(cls, view: ViewDimming, cells: DimmingMap, device: Device) -> "DimmingOnDevice":
        shown, dim = np.isfinite(cells.left), cells.left < DIM
        if device == "lcd":
            dim |= shown & (_dim_rows(cells.left)[:, None] | _dim_rows(cells.left.T))
        return cls(view, cells, shown, dim)

    def shows(self, cells: Mask) -> bool:
        return bool(self.shown[cells].mean() > 0.25)

    def cells_at(self, points_mm: Matrix, mask: Mask) -> Mask:
        """Which of these points of the face it shows in the mask's cells."""
        cells = project(np.linalg.inv(self.map.face_from_cell), points_mm).astype(np.float32)
        return np.asarray(
            cv2.remap(mask.view(np.uint8), cells[None], None, cv2.INTER_NEAREST)[0] > 0
        )

    @cached_property
    def clear(self) -> Mask:
        return ~dilate(~(self.map.left > _CLEAR), 1)


@dataclass(frozen=True)
class MarkCandidate:
    """Cells that are dim in each of several views that followed one another."""

    cells: Mask
    dimmings: Sequence[DimmingOnDevice]

    @cached_property
    def half_width(self) -> float:
        return float(cv2.distanceTransform(self.cells.view(np.uint8), cv2.DIST_L2, 3).max())

    @cached_property
    def centre(self) -> Matrix:
        return np.asarray(np.argwhere(self.cells).mean(axis=0)[::-1])

    @cached_property
    def _distance(self) -> Floats:
        return np.asarray(
            cv2.distanceTransform((~self.cells).view(np.uint8), cv2.DIST_L2, 3), np.float32
        )

    def rim(self, nearest: float, farthest: float) -> Mask:
        return (self._distance > nearest) & (self._distance <= farthest)

    @cached_property
    def surroundings(self) -> Mask:
        return self.rim(2, 4 + min(self.half_width, 10))

    def contrast(self, planes: Sequence[Floats | None], inside: Mask, outside: Mask) -> float:
        """By how much the planes are lower inside: the median of those that show both."""
        pairs = ((_known(p[inside]), _known(p[outside])) for p in planes if p is not None)
        steps = [quantile(b, 0.5) - quantile(a, 0.5) for a, b in pairs if a.size and b.size]
        return quantile(np.array(steps), 0.5)

    @cached_property
    def loss(self) -> float:
        lefts = [each.map.left for each in self.dimmings]
        return self.contrast(lefts, self.cells, self.surroundings)

    @cached_property
    def is_abrupt(self) -> bool:
        """As the shading from a lamp never is."""
        lefts = [each.map.left for each in self.dimmings]
        inner = self.cells & dilate(~self.cells, 6)
        return self.contrast(lefts, inner, self.rim(2, 6)) > _MIN_ABRUPT_LOSS

    @cached_property
    def is_enclosed(self) -> bool:
        shown = np.any([each.shown for each in self.dimmings], axis=0)
        return bool(shown[self.rim(2, 4)].mean() > _MIN_ENCLOSED)

    @cached_property
    def mean_per_amplitude(self) -> float | None:
        """The grey levels that the fringes' mean loses for each that their amplitude does."""
        losses = [each.map.mean_lost for each in self.dimmings]
        if all(each is None for each in losses):
            return None
        return -self.contrast(losses, self.cells, self.surroundings) / self.loss

    def in_frame(self) -> tuple[Matrix, tuple[int, ...]]:
        """If it is on the lens: its centre and the frame's shape, in pixels."""
        shape = tuple(CELL_PX * size for size in self.cells.shape)
        return project(enlarging(CELL_PX), self.centre), shape

    def points_mm(self, dimming: DimmingOnDevice) -> Matrix:
        cells = np.argwhere(self.cells & dimming.shown)[:, ::-1]
        return project(dimming.map.face_from_cell, cells[:: len(cells) // _PROBES + 1] * 1.0)

    def places(self) -> int:
        """On how many different places of the part it lay."""
        near, apart = dilate(self.cells, 2), list[DimmingOnDevice]()
        for each in self.dimmings:
            points_mm = self.points_mm(each)
            same_face = (other for other in apart if other.view.face == each.view.face)
            if all(other.cells_at(points_mm, near).mean() < 0.4 for other in same_face):
                apart.append(each)
        return len(apart)

    def cleared(self, everyone: Sequence[DimmingOnDevice]) -> int:
        """In how many views it lay on a place that another view shows as sound."""
        count = 0
        for each in self.dimmings:
            points_mm = self.points_mm(each)
            same_face = (other for other in everyone if other.view.face == each.view.face)
            sound = np.any([other.cells_at(points_mm, other.clear) for other in same_face], axis=0)
            count += int(sound.mean() > _MIN_CLEARED)
        return count


class OpticsMarkCheck:
    def __init__(self) -> None:
        self.placement: Floats | None = None
        """It is lit without the LCD and from farther off, so only the lens marks it alike."""
        self.dimmings: dict[Device, deque[DimmingOnDevice]] = {
            device: deque(maxlen=_KEPT_VIEWS) for device in ("lens", "lcd")
        }
        self._unchecked_views = 0

    @property
    def is_due(self) -> bool:
        """Whether they must be checked before another view is added."""
        return self._unchecked_views >= _CHECKED_EVERY

    def add(self, view: ViewDimming) -> None:
        self._unchecked_views += 1
        self.dimmings["lens"].append(DimmingOnDevice.of(view, view.on_lens, "lens"))
        if view.on_lcd:
            self.dimmings["lcd"].append(DimmingOnDevice.of(view, view.on_lcd, "lcd"))

    def require_none(self) -> None:
        self._unchecked_views = 0
        for device, kept in self.dimmings.items():
            for candidate in _candidates(list(kept)):
                if self._is_on(device, candidate, list(kept)):
                    raise _refusal(device, candidate)

    def _is_on(
        self, device: Device, candidate: MarkCandidate, kept: Sequence[DimmingOnDevice]
    ) -> bool:
        dimmings = candidate.dimmings
        showing = [each for each in kept if each.shows(candidate.cells)]
        throughout = len(dimmings) == len(showing)
        is_line = device == "lcd" and candidate.half_width < _THICK_CELLS
        if candidate.loss < (_LINE_LOSS if is_line else _MIN_LOSS):
            return False
        # Shadows and a bent part's lost reflections come in from the side.
        if not candidate.is_enclosed and not (
            throughout
            and candidate.half_width > _WIDE_CELLS
            and all(each.view.plain_sheet for each in dimmings)
        ):
            return False
        # A scratch that hides from one direction can lie along the same cells in two views.
        lasts = dimmings[-1] is showing[-1] and candidate.half_width > _THICK_CELLS
        cleared = candidate.cleared(kept) >= (2 if lasts else 3)
        stays = cleared or (throughout and candidate.places() >= MIN_PLACES)
        in_placement = self._in_placement(candidate) if device == "lens" and throughout else None
        if in_placement:
            return True
        if (share := candidate.mean_per_amplitude) is not None:
            cause = _cause(share, max(each.view.mean_over_amplitude for each in dimmings))
            return stays and (cause or ("lens" if cleared else None)) == device
        if device == "lcd":
            return stays
        if any(each.view.on_lcd for each in dimmings) and in_placement is not None:
            return False
        return stays and (candidate.is_abrupt or not throughout)

    def _in_placement(self, candidate: MarkCandidate) -> bool | None:
        """Whether it dims the placement frame too. None if that shows no face there."""
        if self.placement is None:
            return None
        shown = np.isfinite(self.placement)
        if min(shown[candidate.cells].mean(), shown[candidate.surroundings].mean()) < 0.3:
            return None
        # A flaw in the frame's middle is there too, but smaller.
        outer = candidate.cells & dilate(~candidate.cells, max(round(candidate.half_width / 3), 1))
        lefts = [each.map.left for each in candidate.dimmings]
        there, here = (
            candidate.contrast(planes, outer, candidate.surroundings)
            for planes in ([self.placement], lefts)
        )
        return there > max(here, _MIN_LOSS) / 2 and candidate.half_width > _THICK_CELLS


def _cause(mean_per_amplitude: float, mean_over_amplitude: float) -> Device | None:
    """Dirt takes its share of all light, and haze none. The LCD changes only its own image."""
    if abs(mean_per_amplitude) < 0.5:
        return "lens"
    if -2 < mean_per_amplitude < min((1.1 + mean_over_amplitude) / 2, 2):
        return "lcd"
    return "lens" if 0.75 < mean_per_amplitude / mean_over_amplitude < 1.3 else None


def _candidates(kept: Sequence[DimmingOnDevice]) -> Iterator[MarkCandidate]:
    """From the longest runs of views to the shortest, and the largest in each run first."""
    if len(kept) < 2:
        return
    zero = np.zeros_like(kept[0].dim, np.uint8)
    dims = np.cumsum([zero, *(each.dim for each in kept)], axis=0, dtype=np.uint8)
    shown = np.cumsum([zero, *(each.shown for each in kept)], axis=0, dtype=np.uint8)
    tried = np.zeros_like(kept[0].dim)
    for length in range(len(kept), 1, -1):
        for start in range(len(kept) - length, -1, -1):
            stop = start + length
            dim, views = dims[stop] - dims[start], shown[stop] - shown[start]
            always = (dim == views) & (dim >= 2)
            if np.count_nonzero(always & ~tried) < _MIN_CELLS:
                continue
            _, labels = cv2.connectedComponents(
                ((2 * dim >= views) & (dim > 0) & (views >= 2)).view(np.uint8)
            )
            sizes = np.bincount(labels[always & ~tried])
            for label in np.argsort(-sizes)[: min(_MOST_CANDIDATES, np.sum(sizes >= _MIN_CELLS))]:
                often = labels == label
                cells = always & often
                # Where unlike flaws merely overlap, much more is dim in some of the views.
                if dilate(cells, 1)[often].mean() > _MIN_SAME_SHAPE:
                    tried |= dilate(often, 2)
                    dimmings = [each for each in kept[start:stop] if each.shows(cells)]
                    if len(dimmings) >= 2:
                        yield MarkCandidate(cells, dimmings)


def _known(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def known_median(values: Floats, axis: int) -> tuple[Floats, Floats]:
    """Of those that are not NaN, and how many they are."""
    counts = np.isfinite(values).sum(axis, keepdims=True)
    middle = np.take_along_axis(np.sort(values, axis), np.maximum(counts - 1, 0) // 2, axis)
    return middle.squeeze(axis), counts.squeeze(axis)


def _dim_rows(left: Floats) -> Mask:
    """One dead line of the LCD is far out of focus and dims little, but it does so all along."""
    level, cells = known_median(left, 1)
    level = np.where(cells >= _MIN_LINE_CELLS, level, np.nan)
    return np.asarray(np.minimum(np.roll(level, 4), np.roll(level, -4)) - level > _LINE_LOSS)


def _refusal(device: Device, candidate: MarkCandidate) -> CannotInspect:
    observed = f"{len(candidate.dimmings)} views lose {min(candidate.loss, 1):.0%} of their light"
    if device == "lens":
        return CannotInspect(
            "lens_dirty",
            f"The lens is dirty. {observed} {where_in_frame(*candidate.in_frame())}",
            "Clean the lens and its cover glass",
        )
    across, down = (candidate.centre + 0.5) / candidate.cells.shape[::-1]
    return CannotInspect(
        "lcd_marked",
        f"The LCD has a dead or dim area. {observed} at the {region_of(across, down)} of its"
        f" picture ({across:.0%} across, {down:.0%} down)",
        "Show white on the LCD and look there: clean it, clear what hangs before it, or replace it",
    )
