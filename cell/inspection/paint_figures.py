"""What is reported of a part's paint. All of it is relative: no instrument was calibrated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

PAINT = "paint"
"""Its name among the models."""
ORANGE_PEEL = "orange_peel"
BANDS_MM = {"short": (1, 3), "medium": (3, 10), "long": (10, 30)}
"""Orange peel's wavelengths."""
RELATIVE = "These figures are relative: they are not the units of a calibrated instrument."

Figures = Mapping[str, float]
"""By name, without those that could not be measured."""


@dataclass(frozen=True)
class PaintFigure:
    label: str
    unit: str
    decimals: int

    def number(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"

    def text(self, value: float) -> str:
        return self.number(value) + self.unit


def _peel(suffix: str, unit: str, decimals: int) -> dict[str, PaintFigure]:
    return {
        f"peel_{band}_{suffix}": PaintFigure(f"Orange peel, {low}–{high} mm", unit, decimals)
        for band, (low, high) in BANDS_MM.items()
    }


FIGURES = {
    **_peel("mrad", " mrad", 3),
    "gloss_level": PaintFigure("Gloss level", "", 3),
    # The rest are against the reference.
    **_peel("percent", "%", 0),
    "gloss_percent": PaintFigure("Gloss", "%", 1),
    "colour_difference": PaintFigure("Colour difference", "", 1),
    "colour_lighter": PaintFigure("Lighter", "", 1),
    "colour_redder": PaintFigure("Redder", "", 1),
    "colour_yellower": PaintFigure("Yellower", "", 1),
}


@dataclass(frozen=True)
class Paint:
    """Plain values only, so `dataclasses.asdict` gives its JSON form."""

    part: Figures
    faces: Mapping[str, Figures] = field(default_factory=dict)
    """Each without its zones."""
    zones: Mapping[str, Figures] = field(default_factory=dict)
    reference_colour: str | None = None
    """The learned colour that the part is nearest to, as the camera sees it: #rrggbb."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any] | None) -> Self | None:
        return cls(**fields) if fields else None
