"""What was drawn on one image, whichever tool drew it.

The tools put whole coordinates at pixels' corners. A pixel is marked if its centre is inside.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray

from models.data.images import MAX_KINDS, DataError, read_mask, size_text
from models.data.names import Split, defect_named, plain
from models.windows import Window

LINE_WIDTH_PX = 10
"""Of lines and points, which have none of their own. It is what LabelMe's own export draws."""
_ERASER = "background"
_IGNORED = "ignore"
_MAX_COORDINATE_PX = 1e6

Mask = NDArray[np.bool_]
Points = Sequence[Sequence[float]]
_Drawn = tuple[tuple[slice, slice], Mask]
"""A window of the image, and the pixels marked in it. A shape costs only its own size."""


@dataclass(frozen=True)
class Area:
    geometry: shapely.Geometry

    def draw(self, shape: tuple[int, int]) -> _Drawn:
        shown = self.geometry.intersection(shapely.box(0, 0, shape[1], shape[0]))
        if shown.is_empty:
            raise ValueError("it lies outside the image")
        left, top, right, bottom = shown.bounds
        x, y = np.arange(int(left), math.ceil(right)), np.arange(int(top), math.ceil(bottom))
        shapely.prepare(shown)
        patch = shapely.intersects_xy(shown, x + 0.5, y[:, None] + 0.5)
        if patch.any():
            return _clipped(patch, int(top), int(left), shape)
        # A flaw drawn smaller than a pixel is still a flaw.
        point = shown.representative_point()
        row, column = min(int(point.y), shape[0] - 1), min(int(point.x), shape[1] - 1)
        return _clipped(np.ones((1, 1), bool), row, column, shape)


@dataclass(frozen=True)
class Runs:
    """Lengths of unmarked and marked pixels by turns, along rows (C) or down columns (F)."""

    lengths: tuple[int, ...]
    window: Window
    order: Literal["C", "F"]

    def draw(self, shape: tuple[int, int]) -> _Drawn:
        size = (self.window.rows, self.window.columns)
        fits = 0 < size[0] <= shape[0] + 1 and 0 < size[1] <= shape[1] + 1
        if self.order == "F":
            fits = size == shape
        if not fits or min(self.lengths, default=0) < 0 or sum(self.lengths) != math.prod(size):
            raise ValueError("its run lengths do not fit its size, or its size the image")
        pixels = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        patch = pixels.reshape(size, order=self.order)
        return _clipped(patch, self.window.top, self.window.left, shape)


@dataclass(frozen=True)
class Bitmap:
    png: bytes
    left: int
    top: int

    def draw(self, shape: tuple[int, int]) -> _Drawn:
        return _clipped(read_mask(Path("its mask"), self.png), self.top, self.left, shape)


@dataclass(frozen=True)
class Region:
    label: str
    extent: Area | Runs | Bitmap
    is_box: bool = False

    @property
    def erases(self) -> bool:
        return plain(self.label) == _ERASER

    @property
    def kind(self) -> str | None:
        if self.erases or plain(self.label) == _IGNORED:
            return None
        return defect_named(self.label)


@dataclass(frozen=True)
class Annotation:
    file: Path
    image_name: str
    shape: tuple[int, int] | None
    """Of the image that was labelled, if the file says."""
    regions: tuple[Region, ...]
    tags: tuple[str, ...] = ()
    """Defect kinds given to the whole image."""
    split: Split | None = None
    embeds_image: bool = False

    def drawn_kinds(self) -> list[str]:
        return list(dict.fromkeys(region.kind for region in self.regions if region.kind))

    def masks(self, shape: tuple[int, int]) -> dict[str, Mask]:
        if self.shape and self.shape != shape:
            turned = ", as if EXIF rotation had been ignored" * (self.shape == shape[::-1])
            raise DataError(
                f"{self.file}: it labels {self.image_name} at {size_text(self.shape)}, but the"
                f" image is {size_text(shape)}{turned}"
            )
        if len(kinds := self.drawn_kinds()) > MAX_KINDS:
            raise DataError(
                f"{self.file}: {self.image_name} has {len(kinds)} kinds of flaw, over the limit of"
                f" {MAX_KINDS}. Name each flaw by its kind alone"
            )
        masks = {kind: np.zeros(shape, bool) for kind in kinds}
        for region in self.regions:
            try:
                window, drawn = region.extent.draw(shape)
            except ValueError as error:
                raise DataError(
                    f"{self.file}: a {region.label} on {self.image_name}: {error}"
                ) from error
            if region.kind:
                masks[region.kind][window] |= drawn
            elif region.erases:
                for mask in masks.values():
                    mask[window] &= ~drawn
        if empty := [kind for kind, mask in masks.items() if not mask.any()]:
            raise DataError(f"{self.file}: the {empty[0]} on {self.image_name} marks no pixel")
        return masks


def polygon(points: Points) -> Area:
    corners = _checked(points)
    if len(corners) < 3:
        return line(points)
    return Area(shapely.make_valid(shapely.Polygon(corners), method="structure"))


def box(left: float, top: float, right: float, bottom: float, clockwise_deg: float = 0) -> Area:
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return _turned(polygon(corners), clockwise_deg)


def ellipse(centre: Sequence[float], radii: tuple[float, float], clockwise_deg: float = 0) -> Area:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return _turned(polygon((circle * radii + centre).tolist()), clockwise_deg)


def line(points: Points) -> Area:
    corners = _checked(points)
    return Area(shapely.LineString([corners[0], *corners]).buffer(LINE_WIDTH_PX / 2))


def dots(points: Points) -> Area:
    return Area(shapely.MultiPoint(_checked(points)).buffer(LINE_WIDTH_PX / 2))


def _clipped(patch: Mask, top: int, left: int, shape: tuple[int, int]) -> _Drawn:
    inside = patch[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    return Window(max(top, 0), max(left, 0), *inside.shape).slices(), inside


def _turned(area: Area, clockwise_deg: float) -> Area:
    if not math.isfinite(clockwise_deg):
        raise ValueError("a rotation is not a number")
    # With y downwards, a positive angle looks clockwise.
    return Area(shapely.affinity.rotate(area.geometry, clockwise_deg))


def _checked(points: Points) -> NDArray[np.float64]:
    corners = np.array(points, float)
    if corners.shape[1:] != (2,) or not (np.abs(corners) < _MAX_COORDINATE_PX).all():
        raise ValueError("a shape's points are not pairs of pixel coordinates")
    return corners
