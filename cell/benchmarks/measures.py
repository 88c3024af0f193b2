"""One line of the benchmark's report."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Literal

SAMPLES_FOR_P99 = 100

Standing = Literal["aim met", "reach met", "missed"]


@dataclass(frozen=True)
class Target:
    """The aim is the harder of the two, which shows whether more or less is better."""

    reach: float
    aim: float

    def standing(self, value: float) -> Standing:
        sign = 1 if self.aim > self.reach else -1
        if sign * value >= sign * self.aim:
            return "aim met"
        return "reach met" if sign * value >= sign * self.reach else "missed"


@dataclass(frozen=True)
class Measure:
    key: str
    name: str
    unit: str
    value: float | None
    """What the target applies to. None if it could not be measured, and `note` then says why."""
    target: Target | None = None
    median: float | None = None
    p99: float | None = None
    samples: int | None = None
    note: str = ""

    @classmethod
    def of(
        cls,
        key: str,
        name: str,
        unit: str,
        samples: Sequence[float],
        target: Target | None = None,
        by: Literal["median", "p99"] = "median",
    ) -> "Measure":
        middle, tail = median(samples), p99(samples)
        value = middle if by == "median" else tail
        return cls(key, name, unit, value, target, middle, tail, len(samples))

    @property
    def standing(self) -> Standing | None:
        return self.target.standing(self.value) if self.target and self.value is not None else None

    def to_json(self) -> dict[str, object]:
        fields = asdict(self)
        target = fields.pop("target") or {"reach": None, "aim": None}
        return fields | target | {"standing": self.standing}

    def __str__(self) -> str:
        details = []
        if self.target:
            limits = f"reach {self.target.reach:g}, aim {self.target.aim:g}"
            details.append(f"{(self.standing or 'not measured').upper()}: {limits}")
        if self.samples and self.samples > 1:
            tail = "p99" if self.samples >= SAMPLES_FOR_P99 else "worst"
            details.append(f"median {self.median:.3g}, {tail} of {self.samples}: {self.p99:.3g}")
        if self.note:
            details.append(self.note)
        value = "–" if self.value is None else f"{self.value:.{3 * isinstance(self.value, float)}f}"
        return f"{value:>8} {self.unit:2}  {self.name}" + f"  ({'; '.join(details)})" * any(details)


def p99(samples: Sequence[float]) -> float:
    """By nearest rank, so that of fewer than a hundred samples it is simply the worst."""
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


class BenchmarkError(Exception):
    """What was timed did not do its job, so that the time would mean nothing."""
