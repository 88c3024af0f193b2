"""Where a recipe's defects fall, counted in squares of one size all over its part."""

from collections import Counter
from datetime import datetime

import numpy as np
from pydantic import BaseModel, Field

from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.setups import Setup
from cell.records.trends import defect_positions
from cell.reports.shape import shape_of

_MOST_ON_A_FACE = 5000
_SQUARES_ACROSS = 24


class Heat(BaseModel):
    recipe_sha256: str = Field(description="Names the shape that the squares lie on.")
    defects: int
    complete: bool = Field(description="False if only a face's latest defects were counted.")
    square_mm: float
    squares: dict[str, list[tuple[float, float, int]]] = Field(
        description="By face: each square's least x and y, and its number of defects."
    )


def is_solid(records: Records, recipe: str) -> bool:
    """Whether its faces lie in more than one plane on some side."""
    try:
        return not all(side.is_flat for side in shape_of(records.latest_setup(recipe).recipe))
    except StorageError:
        return False


def heat_of(
    records: Records, setup: Setup, since: datetime, until: datetime, kind: str | None
) -> Heat:
    """Of the faces that have an outline."""
    recipe = setup.recipe
    lengths_mm = [np.ptp(side.mesh.bounds_mm, axis=0).max() for side in shape_of(recipe)]
    square_mm = max(1.0, round(float(max(lengths_mm, default=0)) / _SQUARES_ACROSS, 1))
    squares, counts = {}, [0]
    for face in (face.name for face in recipe.faces() if face.outline):
        found = defect_positions(
            records, recipe.name, face, since, until, kind=kind, limit=_MOST_ON_A_FACE
        )
        cells = Counter((each.x // square_mm, each.y // square_mm) for each in found)
        squares[face] = [
            (round(i * square_mm, 1), round(j * square_mm, 1), count)
            for (i, j), count in cells.items()
        ]
        counts.append(len(found))
    return Heat(
        recipe_sha256=setup.recipe_sha256,
        defects=sum(counts),
        complete=max(counts) < _MOST_ON_A_FACE,
        square_mm=square_mm,
        squares=squares,
    )
