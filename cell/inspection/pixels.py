"""Raw frames as colour and grey images, and the masks, windows and warps for them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from drivers.camera.interface import Frame, PixelFormat

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Matrix = NDArray[np.floating[Any]]
Window = tuple[slice, slice]

SPARSE: Window = (slice(None, None, 3),) * 2
"""Its step is odd, so that every colour of a mosaic is met."""

_TO_RGB = {
    PixelFormat.MONO8: cv2.COLOR_GRAY2RGB,
    PixelFormat.BAYER_RG8: cv2.COLOR_BayerRGGB2RGB,
    PixelFormat.BAYER_GR8: cv2.COLOR_BayerGRBG2RGB,
    PixelFormat.BAYER_GB8: cv2.COLOR_BayerGBRG2RGB,
    PixelFormat.BAYER_BG8: cv2.COLOR_BayerBGGR2RGB,
}


def to_rgb(frame: Frame) -> Bytes:
    if frame.pixel_format is PixelFormat.RGB8:
        return frame.pixels
    return np.asarray(cv2.cvtColor(frame.pixels, _TO_RGB[frame.pixel_format]), np.uint8)


def to_grey(rgb: Bytes) -> Bytes:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)


def photosites(frame: Frame) -> Bytes:
    """One value per pixel without interpolation, so a Bayer frame keeps its mosaic."""
    return to_grey(frame.pixels) if frame.pixel_format is PixelFormat.RGB8 else frame.pixels


def blur(image: Floats, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma_px), np.float32)


def local_mean(image: Floats, mask: Mask, sigma_px: float) -> Floats:
    """A wide Gaussian mean of the masked pixels, worked out at reduced size."""
    rows, columns = image.shape
    step = max(1, int(sigma_px / 2))
    small = (max(1, columns // step), max(1, rows // step))
    weight = mask.astype(np.float32)
    total, count = (
        blur(np.asarray(cv2.resize(plane, small, interpolation=cv2.INTER_AREA)), sigma_px / step)
        for plane in (image * weight, weight)
    )
    return np.asarray(cv2.resize(total / np.maximum(count, 1e-6), (columns, rows)), np.float32)


def quantile(values: NDArray[np.generic], share: float) -> float:
    """As numpy's, which takes five times as long; zero if there are no values."""
    if not values.size:
        return 0.0
    rank, between = divmod(share * (values.size - 1), 1)
    ordered = np.partition(values.astype(np.float32).ravel(), int(rank))
    low, higher = ordered[int(rank)], ordered[int(rank) + 1 :]
    # A NaN sorts last, and comes through the minimum.
    return float(low + between * (higher.min() - low) if higher.size else low)


def typical(image: NDArray[np.generic], mask: Mask) -> float:
    """The median of a sparse sample of the masked pixels; zero if there are none."""
    return quantile(image[SPARSE][mask[SPARSE]], 0.5)


def dilate(mask: Mask, radius_px: int) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), disc) > 0)


def dilate_outside(outside: Mask, radius_px: int) -> Mask:
    """As `dilate`, with all that lies beyond the image counted as outside too."""
    return dilate(np.pad(outside, 1, constant_values=True), radius_px)[1:-1, 1:-1]


def wider_than(mask: Mask, width_px: int) -> Mask:
    """The parts of a mask that a square of this side fits into."""
    square = np.ones((width_px | 1,) * 2, np.uint8)
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, square) > 0)


def resample(
    image: NDArray[Any], image_from_output: Matrix, shape: tuple[int, ...], beyond: float = 0
) -> Floats:
    """The image on another pixel grid. Past its edge, the first channel has the value `beyond`."""
    floats, flags = image.astype(np.float32, copy=False), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = (shape[1], shape[0])
    warped = cv2.warpPerspective(floats, image_from_output, size, flags=flags, borderValue=beyond)
    return np.asarray(warped, np.float32)


def resample_mask(mask: Mask, mask_from_output: Matrix, shape: tuple[int, ...]) -> Mask:
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(
        mask.view(np.uint8), mask_from_output, (shape[1], shape[0]), flags=flags
    )
    return np.asarray(warped > 0)


def shrink(image: NDArray[Any], factor: int) -> Floats:
    """The means of whole blocks; rows and columns that are left over are dropped."""
    rows, columns = (size // factor for size in image.shape)
    blocks = image[: rows * factor, : columns * factor].astype(np.float32, copy=False)
    return np.asarray(cv2.resize(blocks, (columns, rows), interpolation=cv2.INTER_AREA), np.float32)


def shrink_mask(mask: Mask, factor: int) -> Mask:
    """The blocks that lie wholly in it."""
    return shrink(mask, factor) > 0.999


def enlarging(factor: float) -> Matrix:
    """The homography from an image to one with so many pixels along each of its own."""
    return np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])


def bounding_window(mask: Mask) -> Window:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def around(point_px: Matrix, reach_px: float, shape: tuple[int, ...]) -> Window:
    """The square around a point (x, y), within an image of this shape. Never empty."""
    rows, columns = (
        slice(
            int(np.clip(centre - reach_px, 0, size - 1)),
            int(np.clip(centre + reach_px + 2, 1, size)),
        )
        for centre, size in zip(point_px[::-1], shape, strict=True)
    )
    return rows, columns


def shared_window(one: Window, other: Window) -> Window | None:
    rows, columns = (
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def trimmed(window: Window, mask: Mask) -> tuple[Window, Mask]:
    """A mask within a window, in the smallest window that holds it."""
    inner = bounding_window(mask)
    rows, columns = (
        slice(outer.start + span.start, outer.start + span.stop)
        for outer, span in zip(window, inner, strict=True)
    )
    return (rows, columns), mask[inner]


def centroid_px(window: Window, mask: Mask) -> tuple[float, float]:
    """Of a mask within a window, as (x, y) in the image."""
    y, x = np.argwhere(mask).mean(axis=0).tolist()
    return x + window[1].start, y + window[0].start


def with_margin(
    window: Window, mask: Mask, margin_px: int, shape: tuple[int, ...]
) -> tuple[Window, Mask]:
    """A mask within a window, in a wider window of an image of this shape."""
    rows, columns = (
        slice(max(span.start - margin_px, 0), min(span.stop + margin_px, size))
        for span, size in zip(window, shape, strict=True)
    )
    margins = [
        (span.start - wider.start, wider.stop - span.stop)
        for span, wider in zip(window, (rows, columns), strict=True)
    ]
    return (rows, columns), np.pad(mask, margins)


def window_from_image(window: Window) -> Matrix:
    return np.array([[1.0, 0, -window[1].start], [0, 1, -window[0].start], [0, 0, 1]])


def project(homography: Matrix, points: Matrix) -> Matrix:
    """Apply a homography to points whose last axis is (x, y)."""
    x, y, depth = (row[0] * points[..., 0] + row[1] * points[..., 1] + row[2] for row in homography)
    return np.stack([x / depth, y / depth], axis=-1, dtype=np.float64)


def jacobian(homography: Matrix, points: Matrix) -> Matrix:
    """For each point, the 2×2 matrix whose columns are the images of a step along x and along y."""
    here = project(homography, points)
    return np.stack([project(homography, points + step) - here for step in np.eye(2)], axis=-1)
