"""Divides a part's whole surface into named faces, and names what no face can own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cell.commissioning.planning.cutting.curved import LEAST_FACE_MM2, NOBODY, Patch
from cell.commissioning.planning.cutting.flat import flat_face, in_one_plane, is_flat, open_flat
from cell.commissioning.planning.cutting.samples import Samples, sample
from cell.commissioning.planning.cutting.visibility import UNSEEN, sides_of
from cell.configuration.faces import Face
from cell.configuration.inspected import EDGE_MARGIN, UNDERSIDE
from cell.configuration.recipe import MOST_FACES
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array

SIDE_NAMES = ("front", "back")
NARROW, REST, SLIVERS, SMALL_FACES = "narrow", "curved-rest", "slivers", "small-faces"
_NARROWEST_MM = 2.0
"""Of what a flat face has left within its margin."""
_SAMPLES, _DENSEST_MM2 = 200_000, 0.25
_MOST_PATCHES = 500
_SLIVERS_SHARE = 0.002
_COMPASS = ("east", "north", "west", "south")


@dataclass(frozen=True, eq=False)
class Surface:
    name: str
    area_mm2: float
    """True area, which no other surface counts. A flat face's includes its margin."""
    side: int | None
    """The loading in which it, or most of it, lies open to view, if any does."""
    face: Face | None = None
    obstacle: str = ""
    """Without a face, why it cannot be inspected."""
    needs_reason: bool = False
    """Whether a person must accept that it is left out."""


def cut_into_faces(lying: Sequence[Mesh], edge_margin_mm: float = 1.5) -> list[Surface]:
    """`lying` is the same mesh on each of its sides. Faces come first, the largest foremost."""
    return _Cutter(lying, edge_margin_mm).surfaces()


class _Cutter:
    def __init__(self, lying: Sequence[Mesh], margin_mm: float) -> None:
        self._lying, self._margin_mm, self._mesh = lying, margin_mm, lying[0]
        self._patch = self._mesh.groups(~self._mesh.sharp_edges)
        self._faces: list[tuple[float, int, Face]] = []
        self._left_mm2 = {
            name: np.zeros(len(lying)) for name in (EDGE_MARGIN, NARROW, REST, SMALL_FACES)
        }

    def surfaces(self) -> list[Surface]:
        rest, narrow = self._take_flat_faces()
        unseen_mm2, rest_mm2 = 0.0, self._mesh.areas_mm2[rest].sum()
        if count := min(_SAMPLES, math.floor(rest_mm2 / _DENSEST_MM2)):
            samples = sample(self._mesh, np.flatnonzero(rest), count)
            sides = sides_of(self._lying, samples.points_mm, samples.normals)
            unseen_mm2 = samples[sides == UNSEEN].area_mm2
            for side in range(len(self._lying)):
                its = samples.turned_over(self._mesh) if side else samples
                self._left_mm2[NARROW][side] = its[(sides == side) & narrow[its.triangles]].area_mm2
                self._take_curved_faces(side, its[(sides == side) & ~narrow[its.triangles]])
        surfaces = self._named_faces()
        surfaces += self._omissions(sum(each.area_mm2 for each in surfaces))
        if unseen_mm2:
            obstacle = "turned to the table, or enclosed"
            surfaces.append(Surface(UNDERSIDE, unseen_mm2, None, None, obstacle))
        return surfaces

    def _take_flat_faces(self) -> tuple[Array, Array]:
        """Returns which triangles are left, and which of those are flat but too narrow."""
        mesh, flats = self._mesh, []
        rest, narrow = np.ones(len(self._patch), bool), np.zeros(len(self._patch), bool)
        for number in _largest(np.bincount(self._patch, mesh.areas_mm2)):
            triangles = np.flatnonzero(self._patch == number)
            if is_flat(mesh, triangles) and (flat := open_flat(self._lying, triangles)):
                if flat.outline.buffer(-self._margin_mm - _NARROWEST_MM / 2).is_empty:
                    narrow[triangles] = True
                else:
                    flats.append(flat)
                    rest[triangles] = False
        for group in in_one_plane(flats):
            area_mm2 = sum(mesh.areas_mm2[each.triangles].sum() for each in group)
            face = flat_face(self._lying[group[0].side], group)
            face = face.model_copy(update={"edge_margin_mm": self._margin_mm})
            self._faces.append((float(area_mm2), group[0].side, face))
        return rest, narrow

    def _take_curved_faces(self, side: int, samples: Samples) -> None:
        patches = self._patch[samples.triangles]
        left = np.ones(len(patches), bool)
        for number in _largest(np.bincount(patches) * samples.each_mm2):
            its = samples[patches == number]
            if sum(on == side and mm2 > its.area_mm2 for mm2, on, _ in self._faces) >= MOST_FACES:
                break
            left[patches == number] = False
            patch = Patch(self._lying, side, np.flatnonzero(self._patch == number), self._margin_mm)
            on_rim = patch.on_rim(its.points_mm)
            self._left_mm2[EDGE_MARGIN][side] += its[on_rim].area_mm2
            faces, owners = patch.faces(its[~on_rim])
            self._left_mm2[REST][side] += (owners == NOBODY).sum() * its.each_mm2
            for place, face in enumerate(faces):
                if face.curved and (own_mm2 := float((owners == place).sum() * its.each_mm2)):
                    curved = face.curved.model_copy(update={"own_mm2": round(own_mm2, 1)})
                    self._faces.append((own_mm2, side, face.model_copy(update={"curved": curved})))
        self._left_mm2[REST][side] += samples[left].area_mm2

    def _named_faces(self) -> list[Surface]:
        names: Counter[str] = Counter()
        surfaces: list[Surface] = []
        for area_mm2, side, face in sorted(self._faces, key=lambda each: -round(each[0], 1)):
            if sum(each.side == side for each in surfaces) == MOST_FACES:
                self._left_mm2[SMALL_FACES][side] += area_mm2
                continue
            bearing = _bearing_name(face.pose.matrix()[:3, 2], finely=face.curved is not None)
            names[stem := ("back-" if side else "") + bearing] += 1
            name = stem if names[stem] == 1 else f"{stem}-{names[stem]}"
            surfaces.append(Surface(name, area_mm2, side, face.model_copy(update={"name": name})))
        return surfaces

    def _omissions(self, owned_mm2: float) -> list[Surface]:
        narrowest_mm = 2 * self._margin_mm + _NARROWEST_MM
        kinds = {
            EDGE_MARGIN: (EDGE_MARGIN, f"{self._margin_mm:g} mm along sharp edges", False),
            NARROW: (NARROW, f"flat, but under {narrowest_mm:g} mm wide", True),
            REST: (REST, "too small or too overhung to chart", True),
            SMALL_FACES: (SMALL_FACES, f"a side has at most {MOST_FACES} faces", True),
        }
        if self._left_mm2[REST].sum() <= _SLIVERS_SHARE * owned_mm2:
            kinds[REST] = (SLIVERS, "specks between faces, too small to chart", False)
        return [
            Surface(name, float(areas_mm2.sum()), int(areas_mm2.argmax()), None, obstacle, asks)
            for key, (name, obstacle, asks) in kinds.items()
            if (areas_mm2 := self._left_mm2[key]).any()
        ]


def _largest(areas_mm2: Array) -> Array:
    order = np.argsort(-areas_mm2.round(1), kind="stable")[:_MOST_PATCHES]
    return np.asarray(order[areas_mm2[order] >= LEAST_FACE_MM2])


def _bearing_name(normal: Array, finely: bool) -> str:
    """`finely` tells slopes and corners apart too: `top-east`, `north-west`, `top-north-west`."""
    quarters = math.atan2(normal[1], normal[0]) / (math.pi / 2)
    if not finely:
        return "top" if normal[2] > math.sqrt(0.5) else _COMPASS[round(quarters) % 4]
    eighths, rise = (
        round(2 * quarters) % 8,
        round(math.asin(np.clip(normal[2], -1, 1)) * 4 / math.pi),
    )
    nearest = sorted({eighths // 2, (eighths + 1) // 2 % 4}, key=lambda point: point % 2 == 0)
    words = [_COMPASS[point] for point in nearest]
    return "top" if rise == 2 else "-".join(["top"] * (rise > 0) + ["low"] * (rise < 0) + words)
