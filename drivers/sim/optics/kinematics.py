"""Rigid transforms, and the forward kinematics of a UR10e."""

import math
from collections.abc import Sequence

import numpy as np

from drivers.sim.arrays import Transform

_UR10E_LINKS = (
    (180.7, 0.0, 90),
    (0.0, -612.7, 0),
    (0.0, -571.55, 0),
    (174.15, 0.0, 90),
    (119.85, 0.0, -90),
    (116.55, 0.0, 0),
)
"""Standard Denavit–Hartenberg d and a in millimetres, and alpha in degrees."""


def shift(x_mm: float, y_mm: float, z_mm: float) -> Transform:
    transform = np.eye(4)
    transform[:3, 3] = x_mm, y_mm, z_mm
    return transform


def turn(axis: str, angle_deg: float) -> Transform:
    first, second = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    transform = np.eye(4)
    transform[np.ix_((first, second), (first, second))] = (cos, -sin), (sin, cos)
    return transform


def inverse(transform: Transform) -> Transform:
    return np.linalg.inv(transform).astype(np.float64)


def base_from_flange(joints_deg: Sequence[float]) -> Transform:
    transform = np.eye(4)
    for angle_deg, (d_mm, a_mm, alpha_deg) in zip(joints_deg, _UR10E_LINKS, strict=True):
        transform = transform @ turn("z", angle_deg) @ shift(a_mm, 0, d_mm) @ turn("x", alpha_deg)
    return transform
