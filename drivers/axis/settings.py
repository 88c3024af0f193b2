"""The limits that a driver enforces itself, whoever calls it."""

from typing import Annotated

from pydantic import AfterValidator, Field

from drivers.process.guarded import GuardedSettings


def _rising(limits_deg: tuple[float, float]) -> tuple[float, float]:
    if limits_deg[0] >= limits_deg[1]:
        raise ValueError("write the lower limit first")
    return limits_deg


_Angle = Annotated[float, Field(ge=-720, le=720)]
AngleRange = Annotated[tuple[_Angle, _Angle], AfterValidator(_rising)]


class AxisLimits(GuardedSettings):
    speed_deg_s: float = Field(default=30, gt=0, le=180)
    accel_deg_s2: float = Field(default=60, gt=0, le=800)
    tolerance_deg: float = Field(default=0.1, gt=0, le=2)
    """Between target and measured position."""

    @property
    def stop_timeout_s(self) -> float:
        return self.speed_deg_s / self.accel_deg_s2 + self.timeout_s
