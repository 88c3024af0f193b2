"""Nominal figures of the e-Series arms, from Universal Robots' published descriptions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_TWISTS_RAD = (math.pi / 2, 0, 0, math.pi / 2, -math.pi / 2, 0)


@dataclass(frozen=True)
class UrModel:
    payload_kg: float
    speed_deg_s: float
    """Of the slowest joint."""
    offsets_mm: tuple[float, ...]
    lengths_mm: tuple[float, ...]

    def base_from_flange(self, joints_deg: Sequence[float]) -> NDArray[np.float64]:
        """From nominal Denavit-Hartenberg parameters, so without the arm's own calibration."""
        pose = np.eye(4)
        links = zip(joints_deg, self.offsets_mm, self.lengths_mm, _TWISTS_RAD, strict=True)
        for joint_deg, offset_mm, length_mm, twist_rad in links:
            joint = transform((0, 0, offset_mm), (0, 0, math.radians(joint_deg)))
            pose = pose @ joint @ transform((length_mm, 0, 0), (twist_rad, 0, 0))
        return pose


def transform(shift_mm: Sequence[float], turn_rad: Sequence[float]) -> NDArray[np.float64]:
    """The 4×4 matrix of a position and a rotation vector, which is how UR writes poses."""
    angle_rad = math.hypot(*turn_rad)
    cross = np.cross(np.eye(3), np.divide(turn_rad, angle_rad or 1))
    pose = np.eye(4)
    pose[:3, :3] += math.sin(angle_rad) * cross + (1 - math.cos(angle_rad)) * cross @ cross
    pose[:3, 3] = shift_mm
    return pose


MODELS = {
    "UR3e": UrModel(3, 180, (151.85, 0, 0, 131.05, 85.35, 92.1), (0, -243.55, -213.2, 0, 0, 0)),
    "UR5e": UrModel(5, 180, (162.5, 0, 0, 133.3, 99.7, 99.6), (0, -425, -392.2, 0, 0, 0)),
    "UR10e": UrModel(
        12.5, 120, (180.7, 0, 0, 174.15, 119.85, 116.55), (0, -612.7, -571.55, 0, 0, 0)
    ),
}
