"""A part's CAD mesh, and how it lies on the table."""

import base64
import io
import zlib
from pathlib import Path
from typing import Literal, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import Field, model_validator

from cell.configuration.schema import Section
from cell.geometry.transforms import Array

Units = Literal["mm", "cm", "m", "inch"]
Axis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]
MM_PER_UNIT: dict[Units, float] = {"mm": 1, "cm": 10, "m": 1000, "inch": 25.4}


class PartOrientation(Section):
    """The middle of the part's bounding box is on the table's axis.

    For its second side, the part is turned over about the table's y axis.
    """

    units: Units
    """Of the mesh. A STEP or 3MF file states its own."""
    up: Axis = "+z"
    """The mesh's axis that points upwards."""
    height_mm: float = Field(default=20, ge=0, le=1000)
    """Of the part's lowest point above the table."""


class Cad(PartOrientation):
    """The mesh that a recipe was planned from. Inspection never reads it."""

    file: str = Field(min_length=1, max_length=1000)
    """Relative to the recipe.

    Text, so that moving the two changes neither.
    """
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    """Of that file."""
    visible_mm2: float | None = Field(default=None, gt=0, exclude_if=lambda area: area is None)
    """The surface that neither faces the table nor is enclosed.

    If absent, it is in no hash.
    """

    def path(self, recipe_file: Path) -> Path:
        return (recipe_file.parent / self.file).resolve()


class KeptMesh(Section):
    """The part's triangles in the table's frame, as its first side lies."""

    content: str = Field(repr=False)
    """Packed by `cell plan`."""

    @classmethod
    def of(cls, vertices_mm: Array, corners: Array) -> Self:
        packed = io.BytesIO()
        steps = np.diff(corners, axis=0, prepend=0).T.astype("<i4")
        np.savez_compressed(packed, vertices_mm.astype("<f4"), steps)
        return cls(content=base64.b64encode(packed.getvalue()).decode())

    def arrays(self) -> tuple[Array, Array]:
        """The vertices in mm, and each triangle's three."""
        vertices_mm, steps = np.load(io.BytesIO(base64.b64decode(self.content))).values()
        return vertices_mm.astype(float), steps.T.cumsum(axis=0, dtype=np.intp)

    @model_validator(mode="after")
    def _unpacks(self) -> Self:
        try:
            vertices_mm, corners = self.arrays()
            is_sound = bool(np.isfinite(vertices_mm[corners]).all(axis=(1, 2)).all())
        except (ValueError, OSError, EOFError, IndexError, AttributeError, BadZipFile, zlib.error):
            is_sound = False
        if not is_sound:
            raise ValueError("it is damaged. Restore the recipe, or plan it again")
        return self


class SimulatedMeshSettings(PartOrientation):
    file: Path
    """STEP, 3MF, STL, OBJ or PLY."""
    sides: int = Field(default=1, ge=1, le=2)
    """With 2, the underside gets flaws too."""
