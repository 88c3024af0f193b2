"""Simulated parts that can be asked for by name, as often as a real one can."""

import csv
import re
from itertools import islice
from pathlib import Path

import numpy as np

from cell.configuration.recipe import Recipe
from cell.simulation.meshes import is_inspected
from drivers.device import DeviceError
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import Part, Placement, make_part
from drivers.sim.solids.parts import MeshPart, make_mesh_part

_PART_ID = re.compile(r"SIM-(good|bad)-([0-9]{1,15})", re.IGNORECASE)
_TRIES_PER_PART = 100
_PLACEMENT_SPREAD = 2.0
"""Millimetres and degrees, as for any simulated part."""


def known_part(cell: SimulatedCell, part_id: str) -> Part:
    """Raises DeviceError for a name that no simulated part has."""
    if not (name := _PART_ID.fullmatch(part_id)):
        remedy = "Its parts have names like SIM-good-1 and SIM-bad-2; see `cell simulate-parts`"
        raise DeviceError("simulator", f"has no part named {part_id}", remedy)
    defective = name[1].lower() == "bad"
    # So that the good and the bad part of one number are not twins.
    seed = 2 * int(name[2]) + defective
    if cell.mesh:
        return make_mesh_part(cell.mesh, cell.part_type, seed, defective)
    return make_part(cell.part_type, seed, defective)


def loaded_again(part: Part, loading: int) -> Part:
    """Nobody puts a part down in the same place twice."""
    rng = np.random.default_rng([part.seed, loading])
    offsets = rng.uniform(-_PLACEMENT_SPREAD, _PLACEMENT_SPREAD, 3)
    return part.placed(Placement(*offsets.tolist()))


def write_part_list(
    cell: SimulatedCell,
    out: Path,
    good: int,
    defective: int,
    first: int,
    recipe: Recipe | None = None,
) -> None:
    """As `cell collect` and `cell qualify` read it. Each part is labelled by its largest defect.

    With a recipe, a solid is skipped if its defects all lie where that does not fully inspect.
    """
    rows = [("part", "label", "size_mm")]
    for sort, count in (("good", good), ("bad", defective)):
        part_ids = (f"SIM-{sort}-{n}" for n in range(first, first + _TRIES_PER_PART * count))
        fair = (each for each in part_ids if not recipe or _is_fair(known_part(cell, each), recipe))
        if len(chosen := list(islice(fair, count))) < count:
            raise ValueError("too few simulated parts have a defect where the recipe inspects")
        for part_id in chosen:
            defects = [flaw for flaw in known_part(cell, part_id).flaws if flaw.out_of_limit]
            worst = max(defects, key=lambda flaw: flaw.size_mm, default=None)
            rows.append(
                (part_id, worst.kind, f"{worst.size_mm:.1f}") if worst else (part_id, "good", "")
            )
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _is_fair(part: Part, recipe: Recipe) -> bool:
    if not (isinstance(part, MeshPart) and part.truth):
        return True
    places_mm = np.array([part.point_mm(flaw) for flaw in part.flaws if flaw.out_of_limit])
    return bool(is_inspected(recipe, places_mm, fully=True).any())
