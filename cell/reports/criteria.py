"""What a commissioning step found, and whether that is good enough."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cell.inspection.pixels import Bytes

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Criterion:
    name: str
    value: float
    unit: str
    remedy: str
    least: float = -math.inf
    most: float = math.inf

    @property
    def met(self) -> bool:
        return math.isfinite(self.value) and self.least <= self.value <= self.most

    def __str__(self) -> str:
        bounds = (("at least", self.least), ("at most", self.most))
        wanted = [f"{word} {limit:g}{self.unit}" for word, limit in bounds if math.isfinite(limit)]
        return f"{self.name}: {self.value:.3g}{self.unit} ({', '.join(wanted)})"


@dataclass(frozen=True)
class Report:
    figures: dict[str, float]
    criteria: list[Criterion]
    tiles: list[Bytes]
    """The panels of its picture, in RGB."""

    @property
    def passed(self) -> bool:
        return not self.problems

    @property
    def problems(self) -> list[str]:
        lost = [name for name, value in self.figures.items() if not math.isfinite(value)]
        unsolved = [f"The answer is not finite ({', '.join(lost)}). Take new views"] if lost else []
        return unsolved + unmet(self.criteria)


def unmet(criteria: Iterable[Criterion]) -> list[str]:
    return [f"{criterion}. {criterion.remedy}" for criterion in criteria if not criterion.met]
