"""What the gauge knows of one face from good parts, and how a bundle keeps that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cell.inspection.pixels import Floats
from cell.inspection.view_reference import Arrays


@dataclass(frozen=True)
class FaceReference:
    floors_um: Sequence[Floats] = ()
    """For each scale of relief, an image that spans the face: how high good parts may read."""
    bead_per_mm: Floats | None = None
    """Their curvature, by the distance in cells from a sharp edge's margin."""
    form_doubt_mm: float = 0
    """How far the mean of so few bowed parts may be from that of all good ones."""

    @classmethod
    def kept_in(cls, arrays: Arrays | None, face: str) -> "FaceReference":
        if arrays is None:
            return cls()
        floors: list[Floats] = []
        while (key := floor_key(face, len(floors))) in arrays:
            floors.append(arrays[key].astype(np.float32))
        return cls(floors, arrays.get(bead_key(face)), float(arrays.get(form_key(face), 0)))


def floor_key(face: str, scale: int) -> str:
    return f"floors/{face}/{scale}"


def bead_key(face: str) -> str:
    return f"beads/{face}"


def form_key(face: str) -> str:
    return f"forms/{face}"
