"""Rectangles of pixels, and the homographies between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Pixel = TypeVar("_Pixel", bound=np.generic)


@dataclass(frozen=True)
class Window:
    top: int
    left: int
    rows: int
    columns: int

    def slices(self, stride_px: int = 1) -> tuple[slice, slice]:
        return (
            slice(self.top // stride_px, (self.top + self.rows) // stride_px),
            slice(self.left // stride_px, (self.left + self.columns) // stride_px),
        )

    def within(self, outer: "Window") -> "Window":
        return Window(self.top - outer.top, self.left - outer.left, self.rows, self.columns)

    def image_from_window(self) -> NDArray[np.float64]:
        return np.array([[1, 0, self.left], [0, 1, self.top], [0, 0, 1]], np.float64)

    def cut(self, image: NDArray[_Pixel]) -> NDArray[_Pixel]:
        """A copy of this part of the image, zero where it overhangs."""
        piece = np.zeros((self.rows, self.columns, *image.shape[2:]), image.dtype)
        top, left = max(self.top, 0), max(self.left, 0)
        bottom = min(self.top + self.rows, image.shape[0])
        right = min(self.left + self.columns, image.shape[1])
        if bottom > top and right > left:
            shared = Window(top, left, bottom - top, right - left)
            piece[shared.within(self).slices()] = image[shared.slices()]
        return piece


def round_up(length: float, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def tiles(
    shape: tuple[int, int], side_px: int, halo_px: int, alignment_px: int
) -> Iterator[tuple[Window, Window]]:
    """Even tiles that cover an aligned shape, each with its surroundings inside the shape."""
    rows, columns = shape
    row_step, column_step = (round_up(n / math.ceil(n / side_px), alignment_px) for n in shape)
    for top in range(0, rows, row_step):
        for left in range(0, columns, column_step):
            bottom, right = min(top + row_step, rows), min(left + column_step, columns)
            outer_top, outer_left = max(top - halo_px, 0), max(left - halo_px, 0)
            outer = Window(
                outer_top,
                outer_left,
                min(bottom + halo_px, rows) - outer_top,
                min(right + halo_px, columns) - outer_left,
            )
            yield Window(top, left, bottom - top, right - left), outer


def facing_forward(
    view_from_grid: NDArray[np.float64], view_shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """The same homography, scaled so that depth is 1 at the view's centre.

    Its sign is otherwise arbitrary, and only the sign tells what lies behind the camera.
    """
    if not np.isfinite(view_from_grid).all() or np.linalg.matrix_rank(view_from_grid) < 3:
        raise ValueError(f"a view's homography is not invertible: {view_from_grid.tolist()}")
    centre = np.linalg.solve(view_from_grid, [view_shape[1] / 2, view_shape[0] / 2, 1])
    return np.asarray(view_from_grid * centre[2])


def footprint(
    tile: Window, view_from_grid: NDArray[np.float64], view_shape: tuple[int, int], step_px: int
) -> Window | None:
    """The aligned part of a view that a tile of the grid samples, or None if it is out of sight."""
    rows, columns = view_shape
    corners = [[0, tile.columns, 0, tile.columns], [0, 0, tile.rows, tile.rows], [1, 1, 1, 1]]
    projected = view_from_grid @ tile.image_from_window() @ corners
    if (projected[2] <= 0).any():
        return Window(0, 0, rows, columns)
    points = projected[:2] / projected[2]
    low = np.maximum((points.min(axis=1) // step_px - 1) * step_px, 0)
    high = np.minimum((points.max(axis=1) // step_px + 2) * step_px, (columns, rows))
    if (high <= low).any():
        return None
    return Window(int(low[1]), int(low[0]), int(high[1] - low[1]), int(high[0] - low[0]))


def shown_by(
    view_from_grid: NDArray[np.float64],
    view_shape: tuple[int, ...],
    grid_shape: tuple[int, ...],
    step_px: int = 1,
) -> Window:
    """An aligned part of the grid, never empty, that holds all that the view shows of it."""
    # Interpolation reaches a little beyond the view's outermost pixels.
    reach = Window(-step_px, -step_px, view_shape[0] + 2 * step_px, view_shape[1] + 2 * step_px)
    grid_from_view = np.asarray(np.linalg.inv(facing_forward(view_from_grid, view_shape)), float)
    shown = footprint(reach, grid_from_view, (grid_shape[0], grid_shape[1]), step_px)
    return shown or Window(0, 0, step_px, step_px)


def overlapping_windows(shape: tuple[int, ...], window_px: tuple[int, int]) -> list[Window]:
    """The fewest that cover the shape, evenly spread: four of 450×450 for an 808×608 frame."""
    tops, lefts = (
        np.linspace(0, max(length - side, 0), math.ceil(length / side)).round().astype(int).tolist()
        for length, side in zip(shape, window_px, strict=True)
    )
    return [Window(top, left, *window_px) for top in tops for left in lefts]


def worst_of_windows(
    run: Callable[[Window], Sequence[NDArray[np.float32]]],
    windows: Sequence[Window],
    shape: tuple[int, int],
) -> NDArray[np.float32]:
    """For a view graph that takes one size only.

    It gives one map, at full size and never negative. A NaN in it is kept.
    """
    whole = None
    for window in windows:
        ((piece,),) = run(window)
        if whole is None:
            whole = np.zeros((len(piece), *shape), np.float32)
        covered = whole[:, *window.slices()]
        np.maximum(covered, piece[:, : covered.shape[1], : covered.shape[2]], out=covered)
    assert whole is not None
    return whole
