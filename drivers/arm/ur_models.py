"""Nominal figures of the e-Series arms, from Universal Robots' published descriptions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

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

    def joints_for(self, base_from_flange: NDArray[np.float64]) -> NDArray[np.float64]:
        """The eight ways to reach each pose, as poses × 8 × 6 degrees. NaN where one fails."""
        d1, _, _, d4, d5, d6 = self.offsets_mm
        _, a2, a3, *_ = self.lengths_mm
        x, y, z, position = np.moveaxis(base_from_flange[:, None, :3], -1, 0)
        shoulder, wrist, elbow = np.array(list(product((1, -1), repeat=3))).T
        centre = position - d6 * z
        with np.errstate(invalid="ignore", divide="ignore"):
            q1 = np.arctan2(centre[..., 1], centre[..., 0]) + np.pi / 2
            q1 = q1 + shoulder * np.arccos(d4 / np.hypot(centre[..., 0], centre[..., 1]))
            # Joints 2 to 4 all turn about `across`, so they move in the upright plane of `ahead`.
            ahead = np.stack([np.cos(q1), np.sin(q1), 0 * q1], axis=-1)
            across = np.stack([np.sin(q1), -np.cos(q1), 0 * q1], axis=-1)
            q5 = wrist * np.arccos(np.vecdot(z, across).clip(-1, 1))
            q6 = np.arctan2(-wrist * np.vecdot(y, across), wrist * np.vecdot(x, across))
            fifth_axis = -(np.sin(q6)[..., None] * x + np.cos(q6)[..., None] * y)
            forearm_end = centre - d5 * fifth_axis
            out, up = np.vecdot(forearm_end, ahead), forearm_end[..., 2] - d1
            q3 = elbow * np.arccos((out**2 + up**2 - a2**2 - a3**2) / (2 * a2 * a3))
            q2 = np.arctan2(up, out) - np.arctan2(a3 * np.sin(q3), a2 + a3 * np.cos(q3))
            q4 = np.arctan2(np.vecdot(fifth_axis, ahead), -fifth_axis[..., 2]) - q2 - q3
            joints_deg = (np.degrees(np.stack([q1, q2, q3, q4, q5, q6], axis=-1)) + 180) % 360 - 180
        return np.where(np.isnan(q4)[..., None], np.nan, joints_deg)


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
