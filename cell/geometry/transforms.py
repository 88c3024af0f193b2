"""Rigid transforms in millimetres, one or many at a time.

`a_from_b` takes points from b's coordinates to a's. Every process loads this module, so it leaves
SciPy, whose import takes a third of a second, until that is needed.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def planar(turn_deg: ArrayLike = 0, x_mm: ArrayLike = 0, y_mm: ArrayLike = 0) -> Array:
    """A turn about z and then a shift, for each element of the broadcast arguments."""
    turn_rad, x, y = np.broadcast_arrays(np.radians(turn_deg), x_mm, y_mm)
    transforms = np.tile(np.eye(4), (*turn_rad.shape, 1, 1))
    transforms[..., 0, 0] = transforms[..., 1, 1] = np.cos(turn_rad)
    transforms[..., 1, 0], transforms[..., 0, 1] = np.sin(turn_rad), -np.sin(turn_rad)
    transforms[..., 0, 3], transforms[..., 1, 3] = x, y
    return transforms


def from_rotvec(turn_rad: ArrayLike, shift_mm: ArrayLike = (0, 0, 0)) -> Array:
    """A turn by a rotation vector, and then a shift."""
    transform = translation(np.ravel(shift_mm))
    transform[:3, :3] = cv2.Rodrigues(np.asarray(turn_rad, np.float64))[0]
    return transform


def from_euler(rotation_deg: ArrayLike, shift_mm: ArrayLike = (0, 0, 0)) -> Array:
    """Turns about the fixed x, y and z in that order, and then a shift."""
    transform = translation(shift_mm)
    x, y, z = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians(rotation_deg)))
    transform[:3, :3] = z @ y @ x
    return transform


def translation(shift_mm: ArrayLike) -> Array:
    transform = np.eye(4)
    transform[:3, 3] = shift_mm
    return transform


def inverse(transforms: Array) -> Array:
    inverted = np.zeros_like(transforms)
    inverted[..., :3, :3] = turned = np.swapaxes(transforms[..., :3, :3], -1, -2)
    inverted[..., :3, 3:] = -turned @ transforms[..., :3, 3:]
    inverted[..., 3, 3] = 1
    return inverted


def separation(first: Array, second: Array) -> tuple[float, float]:
    """How far apart two poses are, in millimetres and in degrees."""
    from scipy.spatial.transform import Rotation

    between = inverse(first) @ second
    turn_rad = Rotation.from_matrix(between[:3, :3]).magnitude()
    return float(np.linalg.norm(between[:3, 3])), float(np.degrees(turn_rad))


def transform_points(transforms: Array, points_mm: Array) -> Array:
    """Rows of points through transforms. Points with only x and y lie at z = 0."""
    turned = points_mm @ np.swapaxes(transforms[..., :3, : points_mm.shape[-1]], -1, -2)
    return np.asarray(turned + transforms[..., None, :3, 3])


def unit(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("...c,...c->...", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-12)[..., None])


def upward_directions() -> Array:
    """Seventeen, spread over the horizon and the sky."""
    steps = np.indices((3, 3, 2)).reshape(3, -1).T - (1, 1, 0)
    return unit(steps[steps.any(axis=1)])
