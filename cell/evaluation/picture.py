"""A face under each light, beside the same face with its labels and predictions outlined."""

import cv2
import numpy as np

from cell.inspection.pixels import Bytes, Mask, Matrix, dilate, resample, resample_mask
from models.sample import Sample

_SIDE_PX = 420
_LEAST_CROP_PX = 160
_MARGIN_PX = 40
_GAP_PX = 6
_SPECK_PX2 = 200
_RING_PX = 36
_MOST_LIGHTS = 3
_BACKGROUND = (28, 30, 34)
_LABELLED = (0, 200, 255)
_PREDICTED = (255, 40, 200)


def draw_comparison(sample: Sample, labelled: Mask, predicted: Mask, focus: Mask) -> bytes:
    """A JPEG, cropped around `focus`, or whole if that is empty."""
    (left, width), (top, height) = (
        _span(np.flatnonzero(focus.any(axis=axis)), sample.grid_shape[1 - axis]) for axis in (0, 1)
    )
    step = max(width, height) / _SIDE_PX
    shape = (max(round(height / step), 1), max(round(width / step), 1))
    shift = (step - 1) / 2
    grid_from_picture = np.array([[step, 0, left + shift], [0, step, top + shift], [0, 0, 1]])
    lights = list(sample.views[0].images)[:_MOST_LIGHTS]
    panels = [_merged(sample, light, grid_from_picture, shape) for light in lights]
    marked = panels[0].copy()
    for mask, colour in ((labelled, _LABELLED), (predicted, _PREDICTED)):
        # A flaw thinner than the picture's pixels would otherwise fall between them.
        grown = dilate(mask, int(step))
        _outline(marked, resample_mask(grown, grid_from_picture, shape), colour)
    marks = np.argwhere(resample_mask(dilate(focus, int(step)), grid_from_picture, shape))
    if 0 < len(marks) < _SPECK_PX2:
        row, column = marks.mean(axis=0).astype(int).tolist()
        cv2.circle(marked, (column, row), _RING_PX, (255, 255, 255), 2, cv2.LINE_AA)
    gap = np.full((shape[0], _GAP_PX, 3), 255, np.uint8)
    picture = np.hstack([*(piece for panel in panels for piece in (panel, gap)), marked])
    return cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _merged(sample: Sample, light: str, grid_from_picture: Matrix, shape: tuple[int, int]) -> Bytes:
    total, count = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    for view in sample.views:
        view_from_picture = view.view_from_grid @ grid_from_picture
        total += resample(view.images[light] * view.valid[..., None], view_from_picture, shape)
        count += resample(view.valid, view_from_picture, shape)
    picture = cv2.convertScaleAbs(total / np.maximum(count, 0.2)[..., None]).astype(np.uint8)
    picture[count < 0.2] = _BACKGROUND
    return picture


def _span(marked: np.ndarray, length: int) -> tuple[int, int]:
    if not marked.size:
        return 0, length
    size = min(max(int(marked[-1] - marked[0]) + 2 * _MARGIN_PX, _LEAST_CROP_PX), length)
    return int(np.clip((marked[0] + marked[-1] - size) // 2, 0, length - size)), size


def _outline(picture: Bytes, mask: Mask, colour: tuple[int, int, int]) -> None:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, colour, 2, cv2.LINE_AA)
