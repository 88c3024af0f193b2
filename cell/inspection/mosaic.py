"""A face's views blended into one picture, each as it arrives."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.judgement import Unmarked, edges_of
from cell.inspection.pixels import Bytes, Matrix, resample, resample_mask
from cell.inspection.views import RegisteredView
from models.data.images import encode_jpeg
from models.windows import shown_by

_LONGEST_SIDE_PX = 1200
_BACKGROUND = (28, 30, 34)
_FADE_PX = 200


class Mosaic:
    def __init__(self, scale: float, shape: tuple[int, ...]) -> None:
        """On the face's grid times `scale`."""
        self.scale = scale
        self._total = np.zeros((*shape, 3), np.float32)
        self._weights = np.zeros(shape, np.float32)

    @staticmethod
    def scale_for(grid_shape: tuple[int, ...]) -> float:
        return min(1.0, _LONGEST_SIDE_PX / max(grid_shape))

    @classmethod
    def of_grid(cls, grid_shape: tuple[int, ...]) -> "Mosaic":
        scale = cls.scale_for(grid_shape)
        return cls(scale, tuple(max(1, round(size * scale)) for size in grid_shape))

    def add(self, seen: RegisteredView, image: Bytes) -> None:
        view_from_picture = seen.view.view_from_grid @ np.diag([1 / self.scale, 1 / self.scale, 1])
        window = shown_by(view_from_picture, image.shape, self._weights.shape)
        view_from_window = view_from_picture @ window.image_from_window()
        shape = (window.rows, window.columns)
        valid = resample_mask(seen.view.valid, view_from_window, shape)
        # Each view fades towards its border, where a seam would look like a flaw.
        weight = cv2.distanceTransform(valid.view(np.uint8), cv2.DIST_L1, 3).clip(0, _FADE_PX)
        piece = resample(image, view_from_window, shape)
        self._total[window.slices()] += piece * cv2.merge([weight] * 3)
        self._weights[window.slices()] += weight

    def unmarked(self, face_from_grid: Matrix) -> Unmarked:
        face_from_picture = face_from_grid @ np.diag([1 / self.scale, 1 / self.scale, 1])
        edges = edges_of(self._weights.shape, face_from_picture)
        return Unmarked(encode_jpeg(self.picture()), edges)

    def picture(self) -> Bytes:
        weights = cv2.merge([self._weights] * 3)
        blended = cv2.divide(self._total, np.maximum(weights, 1))
        picture = np.asarray(cv2.convertScaleAbs(blended), np.uint8)
        picture[np.nonzero(self._weights == 0)] = _BACKGROUND
        return picture


def merge_views(
    views: Sequence[RegisteredView], images: Sequence[Bytes], scale: float, shape: tuple[int, ...]
) -> Bytes:
    mosaic = Mosaic(scale, shape)
    for seen, image in zip(views, images, strict=True):
        mosaic.add(seen, image)
    return mosaic.picture()
