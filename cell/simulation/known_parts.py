"""Simulated parts that can be asked for by name, as often as a real one can."""

import csv
import re
from pathlib import Path

import numpy as np

from drivers.device import DeviceError
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import Part, Placement, make_part
from drivers.sim.solids.parts import make_mesh_part

_PART_ID = re.compile(r"SIM-(good|bad)-([0-9]{1,15})", re.IGNORECASE)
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


def write_part_list(cell: SimulatedCell, out: Path, good: int, defective: int, first: int) -> None:
    """As `cell collect` and `cell qualify` read it. Each part is labelled by its largest defect."""
    rows = [("part", "label", "size_mm")]
    for sort, count in (("good", good), ("bad", defective)):
        for part_id in (f"SIM-{sort}-{number}" for number in range(first, first + count)):
            defects = [flaw for flaw in known_part(cell, part_id).flaws if flaw.out_of_limit]
            worst = max(defects, key=lambda flaw: flaw.size_mm, default=None)
            rows.append(
                (part_id, worst.kind, f"{worst.size_mm:.1f}") if worst else (part_id, "good", "")
            )
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
