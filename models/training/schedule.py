"""A learning rate that has run its course when the steps or the time run out."""

import math

_WARM_UP_STEPS = 20
_COOL_DOWN_SHARE = 0.5


class Schedule:
    def __init__(self, steps: float, duration_s: float, step: int = 0, progress: float = 0) -> None:
        """Either limit may be infinite. A resumed run spends only its remaining share of time."""
        self.steps = steps
        self.step = step
        self.progress = progress
        self._duration_s = duration_s
        self._resumed_at = progress

    def advance(self, elapsed_s: float) -> None:
        self.step += 1
        by_time = self._resumed_at + elapsed_s / self._duration_s
        self.progress = min(max(self.progress, self.step / self.steps, by_time), 1)

    def wind_down(self) -> None:
        """Ends after half as many steps again."""
        self.steps = min(self.steps, math.ceil(1.5 * self.step))

    def rate(self) -> float:
        """As a share of the peak."""
        return min((self.step + 1) / _WARM_UP_STEPS, 1, (1 - self.progress) / _COOL_DOWN_SHARE)
