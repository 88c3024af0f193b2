"""How long a move takes, on a trapezoidal speed profile."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SLOWEST_SHARE = 0.02
"""Of its limits. An axis with little to do keeps pace with the others, but never crawls."""


def travel_time_s(distance_deg: float, speed_deg_s: float, accel_deg_s2: float) -> float:
    return float(synchronised_time_s([(distance_deg, speed_deg_s, accel_deg_s2)]))


def synchronised_time_s(axes: Iterable[tuple[float | NDArray[Any], float, float]]) -> NDArray[Any]:
    """For axes that share one profile, from each one's distance, top speed and acceleration.

    Arrays of distances time many moves at once.
    """
    cruise_s = ramp_s2 = np.zeros(())
    for distance_deg, speed_deg_s, accel_deg_s2 in axes:
        cruise_s = np.maximum(cruise_s, distance_deg / speed_deg_s)
        ramp_s2 = np.maximum(ramp_s2, distance_deg / accel_deg_s2)
    at_speed_s = cruise_s + ramp_s2 / np.maximum(cruise_s, 1e-9)
    return np.where(cruise_s**2 > ramp_s2, at_speed_s, 2 * np.sqrt(ramp_s2))


def synchronised_profiles(axes: Sequence[tuple[float, float, float]]) -> list[tuple[float, float]]:
    """The speed and acceleration that keep each of those axes on the straight line to its goal."""
    rate = min(speed / distance for distance, speed, _ in axes)
    gain = min(accel / distance for distance, _, accel in axes)

    def within(value: float, limit: float) -> float:
        return min(max(value, SLOWEST_SHARE * limit), limit)

    return [
        (within(rate * distance, speed), within(gain * distance, accel))
        for distance, speed, accel in axes
    ]


def cruise_speed_deg_s(distance_deg: float, time_s: float, accel_deg_s2: float) -> float:
    """The speed that covers a distance in a given time, or as nearly as the acceleration allows."""
    reach = accel_deg_s2 * time_s
    return (reach - math.sqrt(max(reach**2 - 4 * accel_deg_s2 * distance_deg, 0))) / 2
