"""Measured figures with their limits, and the report of a step that is judged by them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from cell.inspection.pixels import Bytes


@dataclass(frozen=True)
class Criterion:
    """A measured figure with its limits, if any. One that is not finite never meets them."""

    name: str
    value: float
    unit: str = ""
    remedy: str = ""
    """What to do if it is not met."""
    least: float = -math.inf
    most: float = math.inf
    limit_from: str = ""
    """The setting that holds the limit, if one does."""

    @property
    def met(self) -> bool:
        return math.isfinite(self.value) and self.least <= self.value <= self.most

    @property
    def value_text(self) -> str:
        return self._with_unit(f"{self.value:.3g}") if math.isfinite(self.value) else "off scale"

    @property
    def limit_text(self) -> str:
        limits = (("at least", self.least), ("at most", self.most))
        return ", ".join(
            self._with_unit(f"{word} {limit:g}") for word, limit in limits if math.isfinite(limit)
        )

    def __str__(self) -> str:
        return f"{self.name}: {self.value_text}" + f" ({self.limit_text})" * bool(self.limit_text)

    def _with_unit(self, number: str) -> str:
        return number + ("" if self.unit in ("", "%", "°") else " ") + self.unit.strip()


@dataclass(frozen=True)
class StepReport:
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
