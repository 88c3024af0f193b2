"""What a recipe must show before it may run production, and again each shift."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cell.configuration.schema import Section


class ReferencePart(Section):
    part_id: str = Field(pattern=r"^\S(.{0,126}\S)?$")
    verdict: Literal["OK", "NOK"]


class Criteria(Section):
    """No defective part may ever pass, so misses have no allowance."""

    min_parts: int = Field(default=10, ge=2, le=100_000)
    """Good ones, and as many defective ones."""
    runs: int = Field(default=3, ge=2, le=30)
    max_false_rejects: float = Field(default=0.05, ge=0, le=1)
    """The share of good parts that were ever NOK."""
    max_good_held: float = Field(default=0.2, ge=0, lt=1)
    """The share of good parts that were ever anything but OK."""
    max_errors: float = Field(default=0.05, ge=0, le=1)
    """The share of all runs."""
    min_kappa: float = Field(default=0.75, ge=0, le=1)
    max_miss_bound: float = Field(default=1, gt=0, le=1)
    """The upper 95% bound of the miss rate, which only more parts can lower."""


class Qualification(Section):
    criteria: Criteria = Criteria()
    reference_parts: tuple[ReferencePart, ...] = Field(default=(), max_length=20)
    """If there are any, each shift begins with them."""

    @model_validator(mode="after")
    def _check_can_fail(self) -> Self:
        parts = self.reference_parts
        if parts and all(part.verdict == "OK" for part in parts):
            raise ValueError("a blind cell passes good parts too: add a reference part that is NOK")
        if len({part.part_id.casefold() for part in parts}) < len(parts):
            raise ValueError("give each reference part its own part_id")
        return self
