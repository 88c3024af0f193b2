"""Seeded parts of a mesh's shape, and the truth about them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from drivers.sim.arrays import Field, Transform, log_uniform, seeded
from drivers.sim.optics.kinematics import inverse, shift, turn
from drivers.sim.parts import FLAW_SPACING_MM, KINDS, Part, PartType, make_part
from drivers.sim.solids.shape import FormError, MeshFile, solid_of
from drivers.sim.solids.sites import Site, open_surface, site_at, site_of
from drivers.sim.surface.designs import PartOutline
from drivers.sim.surface.finishes import random_finish
from drivers.sim.surface.flaws import Flaw, Relief

__all__ = ["FormError", "MeshFile", "MeshPart", "flaw_masks_at", "make_mesh_part"]

Within = Callable[[Field], bool]
"""Whether a flaw may cover these points, which are in the table's frame on the first side."""

_TRIES = 300
_SMALL_MM = 8.0
_EDGE_CLEARANCE_MM = 2.0
_PEEL_MRAD = (0.4, 3.0)
_MOST_BUILD_UP_UM = 15.0
_LARGE_FROM_MM, _BOWS_FULLY_FROM_MM = 400, 150


@dataclass(frozen=True)
class MeshPart(Part):
    """A flaw's `side` counts its `sites`. Its two `sides` differ only in their placement."""

    mesh: MeshFile
    sites: tuple[Site, ...]
    form: FormError
    build_up_um: float
    """The height of the bead of paint along its sharp edges."""

    def table_from_solid(self, side: int) -> Transform:
        """Where it really lies."""
        placement = self.sides[side].placement
        astray = shift(placement.x_mm, placement.y_mm, 0) @ turn("z", placement.turn_deg)
        return astray @ solid_of(self.mesh).table_from_solid(side)

    def with_flaw(self, flaw: Flaw, table_mm: tuple[float, float, float]) -> "MeshPart":
        """With one more, at the place nearest this point of a part that lies exactly in place."""
        solid = solid_of(self.mesh)
        site = site_at(solid, (inverse(solid.table_from_solid(0)) @ (*table_mm, 1))[:3])
        return self._with(flaw, site)

    def point_mm(self, flaw: Flaw, side: int = 0) -> Field:
        """Where a flaw's middle is, on a part that lies exactly in place."""
        site = self.sites[flaw.side]
        point_mm = site.point_mm + np.array([flaw.x_mm, flaw.y_mm, 0]) @ site.axes
        return np.asarray(solid_of(self.mesh).table_from_solid(side) @ (*point_mm, 1))[:3]

    def _with(self, flaw: Flaw, site: Site) -> "MeshPart":
        planted = replace(flaw, side=len(self.sites), x_mm=0, y_mm=0)
        return replace(self, flaws=(*self.flaws, planted), sites=(*self.sites, site))


def make_mesh_part(
    mesh: MeshFile,
    part_type: PartType,
    seed: int,
    defective: bool | None = None,
    colour: str | None = None,
    extra_flaws: int = 0,
    within: Within = lambda _: True,
) -> MeshPart:
    """It takes its colour, placement and flaws from the sheet of this type and seed.

    Flaws go anywhere that lies open to view, by area. A defective part gets `extra_flaws` more,
    on both sides of their limits.
    """
    sheet = make_part(part_type, seed, defective, colour)
    rng = seeded("solid", part_type, seed)
    side_mm = math.sqrt(open_surface(mesh)[2])
    as_large = PartOutline(((0, 0), (side_mm, 0), (side_mm, side_mm), (0, side_mm)), ())
    finish = replace(
        random_finish(rng, part_type, sheet.colour, as_large),
        albedo=sheet.sides[0].finish.albedo,
        orange_peel_mrad=log_uniform(rng, *_PEEL_MRAD),
    )
    length_mm = 2 * float(solid_of(mesh).bounds_mm.max())
    most_mm = 2 if length_mm > _LARGE_FROM_MM else min(length_mm / _BOWS_FULLY_FROM_MM, 1)
    a, b, c = rng.normal(size=3).tolist()
    form = FormError(rng.uniform(0, most_mm), (a, b, c))
    build_up_um = rng.uniform(0.6, 1) * _MOST_BUILD_UP_UM * (finish.brushing_rad is None)
    sides = tuple(replace(side, finish=finish) for side in sheet.sides)
    part = MeshPart(part_type, seed, sheet.colour, sides, (), mesh, (), form, build_up_um)

    wanted = list(sheet.flaws)
    for number in range(extra_flaws if sheet.truth else 0):
        kind = KINDS[part_type][rng.integers(len(KINDS[part_type]))]
        wanted.append(kind.random(rng, out_of_limit=number % 2 == 0))
    for flaw in wanted:
        planted = _planted(rng, flaw, part, within)
        # What is too large for any place is as much a defect when it is smaller.
        while not planted and flaw.size_mm > (_SMALL_MM if isinstance(flaw, Relief) else 15):
            flaw = replace(flaw, size_mm=flaw.size_mm / 2)
            planted = _planted(rng, flaw, part, within)
        part = planted or part
    return part


def flaw_masks_at(
    part: MeshPart, side: int, table_mm: Field, mm_per_px: float
) -> dict[str, NDArray[np.bool_]]:
    """Every flaw by kind, at these points of a part that lies exactly in place on this side."""
    solid = solid_of(part.mesh)
    from_table = inverse(solid.table_from_solid(side))
    masks = {kind.kind: np.zeros(table_mm.shape[:-1], bool) for kind in KINDS[part.part_type]}
    for flaw in part.flaws:
        site, reach_mm = part.sites[flaw.side], flaw.reach_mm + 2 * mm_per_px
        near = np.abs(table_mm - part.point_mm(flaw, side)).max(axis=-1) <= reach_mm
        points_mm = table_mm[near] @ from_table[:3, :3].T + from_table[:3, 3]
        # A ray from just above tells the flaw's surface from one behind or beside it.
        up = np.array(site.normal)
        met, away_mm, normals = solid.cast(points_mm + 0.5 * up, -up)
        x_mm, y_mm, on = site.flattened(points_mm, normals)
        mask = masks.setdefault(flaw.kind, np.zeros(table_mm.shape[:-1], bool))
        mask[near] |= flaw.mask(x_mm, y_mm, mm_per_px) & on & met & (away_mm < 1)
    return masks


def _planted(
    rng: np.random.Generator, flaw: Flaw, part: MeshPart, within: Within
) -> MeshPart | None:
    """None if no open place has room for it, clear of sharp edges and of the other flaws."""
    solid, (points_mm, normals, _) = solid_of(part.mesh), open_surface(part.mesh)
    for number in rng.integers(len(points_mm), size=_TRIES):
        flaw = replace(flaw, x_mm=0, y_mm=0, angle_rad=rng.uniform(0, math.tau))
        site = site_of(points_mm[number], normals[number])
        if any(
            math.dist(site.point_mm, part.sites[other.side].point_mm)
            < (flaw.size_mm + other.size_mm) / 2 + FLAW_SPACING_MM
            for other in part.flaws
        ):
            continue
        rim_mm = shapely.get_coordinates(flaw.footprint().simplify(0.1).segmentize(1))
        covered_mm = site.under(solid, np.vstack([rim_mm, rim_mm / 2, [0, 0]]))
        if covered_mm is None:
            continue
        to_edge_mm = solid.sharp_edges.query(covered_mm, distance_upper_bound=_EDGE_CLEARANCE_MM)[0]
        if np.isinf(to_edge_mm).all() and within(covered_mm + solid.table_from_solid(0)[:3, 3]):
            return part._with(flaw, site)
    return None
