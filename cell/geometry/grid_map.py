"""Which pixel of a view sees each cell of a face's grid."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from models.windows import Window

Floats = NDArray[np.float32]
Matrix = NDArray[Any]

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

    def at(self, cells: Matrix) -> tuple[Floats, Floats]:
        """x and y in the view of an image of cells, whether or not they are seen."""
        columns, rows = cv2.split(cells.astype(np.float32, copy=False))
        height_mm: Matrix | float = 0
        if self.height_mm is not None:
            border = cv2.BORDER_REPLICATE
            height_mm = cv2.remap(self.height_mm, columns, rows, cv2.INTER_LINEAR, None, border)
        matrix = np.column_stack([self.view_from_plane, self.parallax]).astype(np.float32)
        x, y, depth = (a * columns + b * rows + c + d * height_mm for a, b, c, d in matrix)
        depth = np.maximum(depth, np.float32(1e-3))
        return x / depth, y / depth

    def pixels(self, grid_from_output: Matrix, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """x and y in the view, for an image that a scale and a shift lay on the grid."""
        size, affine = (shape[1], shape[0]), np.asarray(grid_from_output[:2], np.float64)
        x, y = self.at(cv2.transform(np.dstack([*np.indices(shape, np.float32)[::-1]]), affine))
        if self.window is not None and self.seen is not None:
            seen, shift = (
                self.seen.view(np.uint8),
                [[0, 0, self.window.left], [0, 0, self.window.top]],
            )
            flags = cv2.INTER_NEAREST | _BACKWARDS
            unseen = cv2.warpAffine(seen, affine - shift, size, flags=flags) == 0
            x[unseen] = y[unseen] = UNSEEN_PX
        return x, y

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
