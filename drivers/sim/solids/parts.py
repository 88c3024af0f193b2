"""Seeded parts of a mesh's shape, and the truth about them."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import NDArray

from drivers.sim.arrays import Field, Transform, seeded
from drivers.sim.optics.kinematics import inverse, shift, turn
from drivers.sim.parts import KINDS, Part, PartType, Placement, Side, find_room, make_part
from drivers.sim.solids.shape import MeshFile, solid_of
from drivers.sim.surface.finishes import random_finish
from drivers.sim.surface.flaws import Flaw, Relief

__all__ = ["MeshFile", "MeshPart", "flaw_masks_at", "make_mesh_part"]

_ON_FACE_MM = 0.5
_TRIES = 300
_SMALL_RELIEF_MM = 15.0
_OPEN_SHARE = 0.9


@dataclass(frozen=True)
class MeshPart(Part):
    """Its `sides` are the mesh's flat faces, largest first, and a flaw's `side` counts those."""

    mesh: MeshFile
    placements: tuple[Placement, ...]
    """As loaded, and turned over."""

    def placed(self, placement: Placement) -> "MeshPart":
        return replace(self, placements=(placement, placement))

    def table_from_solid(self, side: int) -> Transform:
        """Where it really lies."""
        placement = self.placements[side]
        astray = shift(placement.x_mm, placement.y_mm, 0) @ turn("z", placement.turn_deg)
        return astray @ solid_of(self.mesh).table_from_solid(side)


def make_mesh_part(
    mesh: MeshFile,
    part_type: PartType,
    seed: int,
    defective: bool | None = None,
    colour: str | None = None,
    extra_flaws: int = 0,
) -> MeshPart:
    """It takes its colour, placement and flaws from the sheet of this type and seed.

    Flaws go on the faces that lie open to view, by area. A defective part gets `extra_flaws` more,
    on both sides of their limits.
    """
    sheet = make_part(part_type, seed, defective, colour)
    rng = seeded("solid", part_type, seed)
    outlines = [face.outline for face in solid_of(mesh).faces]
    finishes = [random_finish(rng, part_type, sheet.colour, outline) for outline in outlines]
    sides = tuple(
        Side(outline, replace(finish, albedo=sheet.sides[0].finish.albedo), Placement())
        for outline, finish in zip(outlines, finishes, strict=True)
    )
    wanted = list(sheet.flaws)
    for number in range(extra_flaws if sheet.truth else 0):
        kind = KINDS[part_type][rng.integers(len(KINDS[part_type]))]
        wanted.append(kind.random(rng, out_of_limit=number % 2 == 0))
    flaws: list[Flaw] = []
    for flaw in wanted:
        planted = _plant(rng, flaw, mesh, flaws)
        # Relief that is too wide for every face is as much a defect when it is narrower.
        while not planted and isinstance(flaw, Relief) and flaw.size_mm > _SMALL_RELIEF_MM:
            flaw = replace(flaw, size_mm=flaw.size_mm / 2)
            planted = _plant(rng, flaw, mesh, flaws)
        if planted:
            flaws.append(planted)
    placements = tuple(side.placement for side in sheet.sides)
    return MeshPart(part_type, seed, sheet.colour, sides, tuple(flaws), mesh, placements)


def flaw_masks_at(
    part: MeshPart, side: int, table_mm: Field, mm_per_px: float
) -> dict[str, NDArray[np.bool_]]:
    """Every flaw by kind, at these points of a part that lies exactly in place on this side."""
    solid = solid_of(part.mesh)
    masks = {kind.kind: np.zeros(table_mm.shape[:-1], bool) for kind in KINDS[part.part_type]}
    for flaw in part.flaws:
        table_from_face = solid.table_from_solid(side) @ solid.faces[flaw.side].solid_from_face
        centre_mm = (table_from_face @ (flaw.x_mm, flaw.y_mm, 0, 1))[:3]
        near = np.abs(table_mm - centre_mm).max(axis=-1) <= flaw.reach_mm + 2 * mm_per_px
        face_from_table = inverse(table_from_face)
        x_mm, y_mm, z_mm = face_from_table[:3, :3] @ table_mm[near].T + face_from_table[:3, 3:]
        mask = masks.setdefault(flaw.kind, np.zeros(table_mm.shape[:-1], bool))
        mask[near] |= flaw.mask(x_mm, y_mm, mm_per_px) & (np.abs(z_mm) < _ON_FACE_MM)
    return masks


def _plant(rng: np.random.Generator, flaw: Flaw, mesh: MeshFile, others: list[Flaw]) -> Flaw | None:
    """None if no open face has room for it."""
    faces = solid_of(mesh).faces
    areas_mm2 = {number: faces[number].outline.material().area for number in _open_faces(mesh)}
    for number in sorted(areas_mm2, key=lambda each: rng.exponential() / areas_mm2[each]):
        on_face = replace(flaw, side=number)
        if planted := find_room(rng, on_face, faces[number].outline, others, _TRIES):
            return planted
    return None


@lru_cache(maxsize=2)
def _open_faces(mesh: MeshFile) -> list[int]:
    """The faces that do not look at the table, or at the part itself."""
    solid, numbers = solid_of(mesh), []
    for number, face in enumerate(solid.faces):
        normal = face.solid_from_face[:3, 2]
        rim = face.outline.material().buffer(-3).boundary
        along = shapely.line_interpolate_point(rim, np.linspace(0, 1, 50), normalized=True)
        x_mm, y_mm = shapely.get_coordinates(along).T
        above_mm = np.column_stack([x_mm, y_mm, np.ones((len(x_mm), 2))]) @ face.solid_from_face.T
        is_open = 1 - solid.blocks(above_mm[:, :3], normal).mean() >= _OPEN_SHARE
        if is_open and (normal[2] > -0.1 or mesh.sides == 2):
            numbers.append(number)
    return numbers
