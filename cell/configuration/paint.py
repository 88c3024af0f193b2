"""What a face or zone accepts of its paint as a whole."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cell.configuration.schema import Section

Slope = Annotated[float | None, Field(gt=0, le=50)]


class PaintLimits(Section):
    most_peel_short_mrad: Slope = None
    """Orange peel's RMS slope, in waves of 1–3 mm."""
    most_peel_medium_mrad: Slope = None
    """In waves of 3–10 mm."""
    most_peel_long_mrad: Slope = None
    """In waves of 10–30 mm."""
    least_gloss_percent: float | None = Field(default=None, gt=1, lt=100)
    """Of the reference's gloss."""
    most_gloss_percent: float | None = Field(default=None, gt=100, le=1000)
    """The same, for satin paint."""
    most_colour_difference: float | None = Field(default=None, gt=0, le=100)
    """From the nearest colour that the reference has learned."""

    @model_validator(mode="after")
    def _states_one(self) -> Self:
        if not self.stated():
            raise ValueError("give at least one limit, or leave paint_limits out")
        return self

    def stated(self) -> dict[str, float]:
        return {key: value for key, value in self if value is not None}
