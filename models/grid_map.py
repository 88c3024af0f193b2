"""Which pixel of a view sees each cell of a face's grid."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from models.windows import Window, facing_forward, round_up, shown_by

Floats = NDArray[np.float32]
Matrix = NDArray[np.floating[Any]]

UNSEEN_PX = -10_000.0
"""Both coordinates of a cell that no pixel sees. It lies outside every image, at any stride."""
_BACKWARDS = cv2.WARP_INVERSE_MAP


@dataclass(frozen=True, eq=False)
class GridMap:
    """A cell's pixel is `view_from_plane @ (x, y, 1) + parallax * height`, over its depth."""

    view_from_plane: NDArray[np.float64]
    """For cells of no height. Depth is positive in front of the camera."""
    parallax: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    height_mm: Floats | None = None
    """Of every cell of the grid. None on a flat face."""
    window: Window | None = None
    seen: NDArray[np.bool_] | None = None
    """Within `window`, the cells that nothing hides. None, like it, if any in the frame is seen."""

    @classmethod
    def of_plane(
        cls, view_from_plane: NDArray[np.float64], view_shape: tuple[int, ...]
    ) -> "GridMap":
        """From a homography of either sign."""
        return cls(facing_forward(view_from_plane, view_shape))

    def shown(
        self, view_shape: tuple[int, ...], grid_shape: tuple[int, ...], step_px: int = 1
    ) -> Window:
        """An aligned part of the grid, never empty, that holds all that the view shows of it."""
        if (window := self.window) is None:
            return shown_by(self.view_from_plane, view_shape, grid_shape, step_px)
        top, left = (start // step_px * step_px for start in (window.top, window.left))
        bottom = min(round_up(window.top + window.rows, step_px), grid_shape[0])
        right = min(round_up(window.left + window.columns, step_px), grid_shape[1])
        return Window(top, left, bottom - top, right - left)

    def at(self, cells: Matrix) -> NDArray[np.float64]:
        """The pixels of a few cells (x, y), whether or not they are seen."""
        through = cells @ self.view_from_plane[:, :2].T + self.view_from_plane[:, 2]
        if self.height_mm is not None:
            from scipy.ndimage import map_coordinates

            rows_first = cells.reshape(-1, 2).T[::-1]
            heights_mm = map_coordinates(self.height_mm, rows_first, order=1, mode="nearest")
            through += heights_mm.reshape(*cells.shape[:-1], 1) * self.parallax
        return np.asarray(through[..., :2] / through[..., 2:], np.float64)

    def pixels(self, grid_from_output: Matrix, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """x and y in the view, for an image that a scale and a shift lay on the grid."""
        size, affine = (shape[1], shape[0]), np.asarray(grid_from_output[:2], np.float64)
        columns, rows = (np.arange(length, dtype=np.float32) for length in size)
        x, y, depth = (
            row[0] * columns + row[2] + (row[1] * rows)[:, None]
            for row in (self.view_from_plane @ grid_from_output).astype(np.float32)
        )
        if self.height_mm is not None:
            flags, border = cv2.INTER_LINEAR | _BACKWARDS, cv2.BORDER_REPLICATE
            height_mm = cv2.warpAffine(self.height_mm, affine, size, flags=flags, borderMode=border)
            for plane, per_mm in zip((x, y, depth), self.parallax.tolist(), strict=True):
                plane += np.float32(per_mm) * height_mm
        unseen = depth <= 0
        if self.window is not None and self.seen is not None:
            seen = self.seen.view(np.uint8)
            if (reach := round(affine[0, 0]) // 2) > 0:
                # A coarse cell is seen if any of its own is.
                seen = np.pad(seen, reach)
                seen = np.asarray(
                    cv2.dilate(seen, np.ones((2 * reach + 1,) * 2, np.uint8)), np.uint8
                )
            shift = [[0, 0, self.window.left - reach], [0, 0, self.window.top - reach]]
            flags = cv2.INTER_NEAREST | _BACKWARDS
            unseen |= cv2.warpAffine(seen, affine - shift, size, flags=flags) == 0
        if unseen.any():
            x[unseen], y[unseen], depth[unseen] = UNSEEN_PX, UNSEEN_PX, 1
        return x / depth, y / depth

    def sample(
        self,
        image: NDArray[Any],
        grid_from_output: Matrix,
        shape: tuple[int, ...],
        beyond: float = 0,
    ) -> Floats:
        """A view's image on the grid. Where unseen, its first channel has the value `beyond`."""
        floats, (x, y) = image.astype(np.float32, copy=False), self.pixels(grid_from_output, shape)
        return np.asarray(cv2.remap(floats, x, y, cv2.INTER_LINEAR, borderValue=beyond), np.float32)

    def sample_mask(
        self, mask: NDArray[np.bool_], grid_from_output: Matrix, shape: tuple[int, ...]
    ) -> NDArray[np.bool_]:
        x, y = self.pixels(grid_from_output, shape)
        return np.asarray(cv2.remap(mask.view(np.uint8), x, y, cv2.INTER_NEAREST) > 0)
