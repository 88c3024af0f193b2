"""Trapezoidal speed profiles."""

import math


def travel_time_s(distance_deg: float, speed_deg_s: float, accel_deg_s2: float) -> float:
    if distance_deg * accel_deg_s2 < speed_deg_s**2:
        return 2 * math.sqrt(distance_deg / accel_deg_s2)
    return distance_deg / speed_deg_s + speed_deg_s / accel_deg_s2


def cruise_speed_deg_s(distance_deg: float, time_s: float, accel_deg_s2: float) -> float:
    """The speed that covers a distance in a given time, or as nearly as the acceleration allows."""
    reach = accel_deg_s2 * time_s
    return (reach - math.sqrt(max(reach**2 - 4 * accel_deg_s2 * distance_deg, 0))) / 2
