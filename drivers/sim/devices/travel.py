"""A straight move with a trapezoidal speed, as a function of time."""

import math
from dataclasses import dataclass

Angles = tuple[float, ...]


@dataclass(frozen=True)
class Travel:
    """Speeds and accelerations are those of the joint with farthest to go."""

    start_deg: Angles
    end_deg: Angles
    accel_deg_s2: float
    start_speed_deg_s: float
    phases: tuple[tuple[float, float], ...]
    """The duration and acceleration of each."""

    @classmethod
    def between(cls, start: Angles, end: Angles, speed: float, accel: float) -> "Travel":
        distance = _distance_deg(start, end)
        peak = min(speed, math.sqrt(distance * accel))
        ramp_s = peak / accel
        cruise_s = max(distance / peak - ramp_s, 0) if peak else 0
        return cls(start, end, accel, 0, ((ramp_s, accel), (cruise_s, 0), (ramp_s, -accel)))

    @property
    def duration_s(self) -> float:
        return sum(duration_s for duration_s, _ in self.phases)

    def position_deg(self, elapsed_s: float) -> Angles:
        return self._at(self._progress(elapsed_s)[0])

    def braked(self, elapsed_s: float, accel: float) -> "Travel":
        """What remains if it starts braking now. It stays on its line."""
        covered, speed = self._progress(elapsed_s)
        end = self._at(covered + speed**2 / (2 * accel))
        return Travel(self._at(covered), end, accel, speed, ((speed / accel, -accel),))

    def _progress(self, elapsed_s: float) -> tuple[float, float]:
        covered, speed = 0.0, self.start_speed_deg_s
        for duration_s, accel in self.phases:
            spent_s = min(max(elapsed_s, 0), duration_s)
            covered += speed * spent_s + accel * spent_s**2 / 2
            speed += accel * spent_s
            elapsed_s -= duration_s
        return covered, max(speed, 0)

    def _at(self, covered_deg: float) -> Angles:
        distance = _distance_deg(self.start_deg, self.end_deg)
        if covered_deg >= distance - 1e-9:
            return self.end_deg
        pairs = zip(self.start_deg, self.end_deg, strict=True)
        return tuple(start + (end - start) * covered_deg / distance for start, end in pairs)


def _distance_deg(start: Angles, end: Angles) -> float:
    return max(abs(b - a) for a, b in zip(start, end, strict=True))
