"""What is reported of a part's paint. All of it is relative: no instrument was calibrated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

PAINT = "paint"
"""Its name among the models."""
ORANGE_PEEL = "orange_peel"
BANDS_MM = {"short": (1, 3), "medium": (3, 10), "long": (10, 30)}
"""Orange peel's wavelengths."""
COLOUR_AXES = {
    "colour_lighter": ("lighter", "darker"),
    "colour_redder": ("redder", "greener"),
    "colour_yellower": ("yellower", "bluer"),
}
"""The signed parts of a colour difference, with the words for either sign."""
_NOTICEABLE = 1.0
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
    **{name: PaintFigure(words[0].capitalize(), "", 1) for name, words in COLOUR_AXES.items()},
}


def tint(figures: Figures) -> str:
    """The way in which the colour differs the most, if it does."""
    name = max(COLOUR_AXES, key=lambda name: abs(figures.get(name, 0)))
    value = figures.get(name, 0)
    return COLOUR_AXES[name][value < 0] if abs(value) >= _NOTICEABLE else ""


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
