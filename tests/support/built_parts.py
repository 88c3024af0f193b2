"""Parts whose faces are written by hand, with flaws that a scripted network outlines exactly."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from cell.configuration.cad import KeptMesh
from cell.configuration.recipe import Recipe
from cell.geometry.transforms import inverse, transform_points
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.grid import grids_of
from cell.inspection.views import RegisteredView
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.sample import View

KINDS = ["inclusion", "scratch", "rust"]
RADIUS_MM, HALF_LENGTH_MM = 40, 70
MM_PER_PX = 0.5


def box(left, bottom, right, top):
    return {"corners_mm": [(left, bottom), (right, bottom), (right, top), (left, top)]}


def recipe_of(*sides, mesh=None):
    return Recipe(
        name="built",
        models="none",
        mesh=mesh,
        lights=[{"name": "white", "kind": "white"}],
        sides=[
            {
                "name": name,
                "faces": faces,
                "views": [{"name": f["name"], "face": f["name"]} for f in faces],
            }
            for name, faces in zip(("front", "back"), sides, strict=False)
        ],
    )


def flat(limits, name="top", **more):
    return {"name": name, "outline": box(-70, -50, 70, 50), "limits": limits} | more


def on_the_arch(x_mm, arc_mm):
    """Its seam lies along an arc of zero."""
    return x_mm, RADIUS_MM * np.sin(arc_mm / RADIUS_MM), RADIUS_MM * np.cos(arc_mm / RADIUS_MM)


@cache
def arch_mesh():
    arcs_mm = np.linspace(-46, 46, 61)
    rims = [[on_the_arch(x, arc) for arc in arcs_mm] for x in (-HALF_LENGTH_MM, HALF_LENGTH_MM)]
    near, far = np.arange(60), np.arange(60) + 61
    corners = np.r_[np.c_[near, far, far + 1], np.c_[near, far + 1, near + 1]]
    return KeptMesh.of(np.vstack(rims), corners)


def arch_faces(limits, **more):
    """Two charts, which lean 30° to either side and overlap by 8 mm of arc."""
    return [
        {
            "name": name,
            "pose": {"rotation_deg": (-30 * sign, 0, 0)},
            "outline": box(-68, -23 * sign, 68, 21 * sign),
            "curved": {
                "top_mm": 50,
                "own": [box(-68, -20.3 * sign, 68, 21 * sign)],
                "own_mm2": 6e3,
            },
            "limits": limits,
        }
        | more
        for name, sign in (("north", 1), ("south", -1))
    ]


def arch(limits, **more):
    return recipe_of(arch_faces(limits, **more), mesh=arch_mesh())


@dataclass(frozen=True)
class Spot:
    """Round, or a line along the table's x axis."""

    point_mm: tuple
    kind: str = "inclusion"
    width_mm: float = 1.5
    length_mm: float = 0
    logit: float = 8
    kind_logit: float = 10
    only_on: tuple = ()

    def mask(self, grid):
        point_mm = np.array([[*self.point_mm, 0][:3]], float)
        cell = grid.cells_of(transform_points(inverse(grid.part_from_face), point_mm))[0]
        reach = (self.length_mm / 2 + self.width_mm) / grid.mm_per_px
        cells = np.argwhere(grid.surface)[:, ::-1]
        cells = cells[(np.abs(cells - cell) <= reach).all(axis=1)]
        away_mm = grid.points_mm(cells.astype(float)) - point_mm
        away_mm[:, 0] = np.maximum(np.abs(away_mm[:, 0]) - self.length_mm / 2, 0)
        mask = np.zeros(grid.shape, bool)
        mask[*cells[np.linalg.norm(away_mm, axis=1) <= self.width_mm / 2].T[::-1]] = True
        return mask


def judged(recipe, *spots):
    faces = {}
    for name, grid in grids_of(recipe, MM_PER_PX).items():
        logits = np.full(grid.shape, -10, np.float32)
        kinds = np.zeros((len(KINDS), *grid.shape), np.float32)
        for spot in (each for each in spots if name in (each.only_on or [name])):
            mask = spot.mask(grid)
            logits[mask], kinds[KINDS.index(spot.kind), mask] = spot.logit, spot.kind_logit
        whole = np.ones(grid.shape, bool)
        view = View({"white": np.full((*grid.shape, 3), 110, np.uint8)}, whole, np.eye(3))
        views = FaceViews(grid, "white", [RegisteredView(view, whole, None, None)])
        views.surface = None  # The gauge would find nothing, and take longer than all the rest.
        outlines = ScoreMap("mv_unet", logits, kinds, 1, Thresholds(0, 3), 0)
        faces[name] = judge_face(name, views, FaceEvidence(KINDS, [outlines]), 0.9)
    return judge_part(faces, recipe)
