"""What one test found."""

import math
from dataclasses import dataclass, field
from enum import StrEnum


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"
    NOT_APPLICABLE = "not applicable"


class NotApplicable(Exception):
    """This cell lacks what the test is about."""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    unit: str
    at_most: float
    limit_from: str
    """The setting that holds the limit."""

    @property
    def ok(self) -> bool:
        return self.value <= self.at_most

    @property
    def value_text(self) -> str:
        return f"{self.value:.3g} {self.unit}".strip() if math.isfinite(self.value) else "off scale"

    @property
    def limit_text(self) -> str:
        return f"{self.at_most:g} {self.unit}".strip()

    def __str__(self) -> str:
        return f"{self.name}: {self.value_text} (at most {self.limit_text})"


@dataclass
class Result:
    device: str
    test: str
    outcome: Outcome = Outcome.NOT_RUN
    message: str = "the run ended first"
    measurements: list[Measurement] = field(default_factory=list)
    suggestions: dict[str, float] = field(default_factory=dict)
    """By setting, as `section.key`."""
    duration_s: float = 0
