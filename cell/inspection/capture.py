"""What the cell records at one position, and why it may be of no use."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drivers.camera.interface import Frame

_OPTICS_CODES = frozenset({"lens_dirty", "lens_smeared", "lcd_marked", "lcd_moved"})


@dataclass(frozen=True)
class Capture:
    side: str
    view: str | None
    """None for the placement frame, which is taken at the load pose."""
    frames: Mapping[str, Frame]
    """By shot name."""
    base_from_flange: NDArray[np.float64] | None
    """As measured while exposing, like `table_deg`; None where the cell lacks that axis."""
    table_deg: float | None


class CannotInspect(Exception):
    """The frames do not allow a judgement, so the part's verdict is ERROR."""

    def __init__(self, code: str, problem: str, remedy: str) -> None:
        super().__init__(code, problem, remedy)
        self.code = code
        self.problem = problem
        self.remedy = remedy

    @property
    def blames_optics(self) -> bool:
        """Whether the lens or the LCD is at fault, so that any view may show false flaws."""
        return self.code in _OPTICS_CODES

    def __str__(self) -> str:
        return f"{self.problem}. {self.remedy}"
