"""What a recipe must show before it may run production, and again each shift."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cell.configuration.schema import Section


class ReferencePart(Section):
    part_id: str = Field(pattern=r"^\S(.{0,126}\S)?$")
    """As it is marked or scanned."""
    verdict: Literal["OK", "NOK"]
    """What it must get."""


class Criteria(Section):
    min_parts: int = Field(default=10, ge=2, le=100_000)
    """Good parts, and as many defective ones."""
    runs: int = Field(default=3, ge=2, le=30)
    """Of each part."""
    max_false_rejects: float = Field(default=0.05, ge=0, le=1)
    """Share of good parts that were ever `NOK`."""
    max_good_held: float = Field(default=0.2, ge=0, lt=1)
    """Share of good parts that were ever not `OK`."""
    max_errors: float = Field(default=0.05, ge=0, le=1)
    """Share of runs that ended in `ERROR`."""
    min_kappa: float = Field(default=0.75, ge=0, le=1)
    """The least agreement, as kappa."""
    max_miss_bound: float = Field(default=1, gt=0, le=1)
    """The miss rate's upper 95% bound, which only more parts can lower."""


class Qualification(Section):
    criteria: Criteria = Criteria()
    """No defective part may ever pass, whatever these say."""
    reference_parts: tuple[ReferencePart, ...] = Field(default=(), max_length=20)
    """If any, each shift begins with them. One must be `NOK`."""

    @model_validator(mode="after")
    def _check_can_fail(self) -> Self:
        parts = self.reference_parts
        if parts and all(part.verdict == "OK" for part in parts):
            raise ValueError("a blind cell passes good parts too: add a reference part that is NOK")
        if len({part.part_id.casefold() for part in parts}) < len(parts):
            raise ValueError("give each reference part its own part_id")
        return self
