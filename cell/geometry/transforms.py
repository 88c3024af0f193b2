"""Rigid transforms in millimetres, one or many at a time."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def rigid(turn_deg: ArrayLike = 0, x_mm: ArrayLike = 0, y_mm: ArrayLike = 0) -> Array:
    """A turn about z and then a shift, for each element of the broadcast arguments."""
    turn_rad, x, y = np.broadcast_arrays(np.radians(turn_deg), x_mm, y_mm)
    transforms = np.tile(np.eye(4), (*turn_rad.shape, 1, 1))
    transforms[..., 0, 0] = transforms[..., 1, 1] = np.cos(turn_rad)
    transforms[..., 1, 0], transforms[..., 0, 1] = np.sin(turn_rad), -np.sin(turn_rad)
    transforms[..., 0, 3], transforms[..., 1, 3] = x, y
    return transforms


def motion(turn_rad: ArrayLike, shift_mm: ArrayLike = (0, 0, 0)) -> Array:
    """A turn by a rotation vector, and then a shift."""
    transform = shifted(np.ravel(shift_mm))
    transform[:3, :3] = cv2.Rodrigues(np.asarray(turn_rad, np.float64))[0]
    return transform


def shifted(shift_mm: ArrayLike) -> Array:
    transform = np.eye(4)
    transform[:3, 3] = shift_mm
    return transform


def inverse(transforms: Array) -> Array:
    inverted = np.zeros_like(transforms)
    inverted[..., :3, :3] = turned = np.swapaxes(transforms[..., :3, :3], -1, -2)
    inverted[..., :3, 3:] = -turned @ transforms[..., :3, 3:]
    inverted[..., 3, 3] = 1
    return inverted


def transform_points(transforms: Array, points_mm: Array) -> Array:
    """Rows of points through transforms. Points with only x and y lie at z = 0."""
    turned = points_mm @ np.swapaxes(transforms[..., :3, : points_mm.shape[-1]], -1, -2)
    return np.asarray(turned + transforms[..., None, :3, 3])


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def upward_directions() -> Array:
    """Seventeen, spread over the horizon and the sky."""
    steps = np.indices((3, 3, 2)).reshape(3, -1).T - (1, 1, 0)
    return unit(steps[steps.any(axis=1)])
