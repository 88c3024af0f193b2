"""A part from one direction, for a file that runs no script. It looks as static/raster.js draws."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cell.geometry.chart import Chart
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, transform_points
from cell.inspection.judgement import Edges
from cell.inspection.pixels import Bytes
from cell.reports.shape import FaceShape, SideShape

Place = tuple[Array, Array]
"""A point in the table's frame, and the normal there."""

_FRAME_PX, _MARGIN_PX = (1000, 680), 56
_HOME_RAD = (-0.5, 0.65)
_SHOWS_WELL_COS = 0.5
_MOST_STILLS = 4
_CLEAR_MM = 0.5
_BACK_BIAS_MM = 0.05
"""A sheet's two sides lie in one plane, and the one that faces us must win."""
_CREASE_COS = 0.85
_STEP_PX = 8
_HATCH_PX = 14
_LIGHT = np.array([-0.35, -0.55, 0.76])
_STAGE, _BARE, _UNPAINTED, _EDGE = (42, 46, 53), (104, 116, 134), (141, 147, 156), (225, 230, 238)
_NOT_INSPECTED, _INSPECTED, _COARSE = range(3)


@dataclass(frozen=True, eq=False)
class Still:
    side: SideShape
    azimuth_rad: float
    elevation_rad: float

    @cached_property
    def _axes(self) -> Array:
        """To the right, downwards and towards us."""
        if self.side.is_flat:
            right, _, towards = self.side.faces[0].face_from_table[:3, :3]
        else:
            right = np.array([math.cos(self.azimuth_rad), math.sin(self.azimuth_rad), 0])
            level = math.cos(self.elevation_rad)
            towards = np.array([right[1] * level, -right[0] * level, math.sin(self.elevation_rad)])
        return np.array([right, np.cross(right, towards), towards])

    @cached_property
    def _bounds_mm(self) -> Array:
        seen_mm = self.side.mesh.vertices_mm @ self._axes.T
        return np.array([seen_mm.min(axis=0), seen_mm.max(axis=0)])

    @cached_property
    def px_per_mm(self) -> float:
        spans_mm = np.maximum(np.ptp(self._bounds_mm, axis=0)[:2], 1)
        return float(((np.array(_FRAME_PX) - 2 * _MARGIN_PX) / spans_mm).min())

    @property
    def size_px(self) -> tuple[int, int]:
        height_px = np.ptp(self._bounds_mm[:, 1]) * self.px_per_mm + 2 * _MARGIN_PX
        return _FRAME_PX[0], max(round(height_px), _FRAME_PX[1] // 2)

    def pixel(self, point_mm: Array) -> tuple[float, float]:
        offset_mm = (self._axes @ point_mm - self._bounds_mm.mean(axis=0))[:2]
        x, y = (offset_mm * self.px_per_mm + np.array(self.size_px) / 2).round(1).tolist()
        return x, y

    def shows(self, place: Place, least_cos: float = 0) -> bool:
        point_mm, normal = place
        towards = self._axes[2]
        hidden = self.side.mesh.blocks(point_mm + _CLEAR_MM * normal, towards)
        return bool(normal @ towards > least_cos and not hidden)

    @property
    def direction(self) -> str:
        """Such as "From the front left, above"."""
        x, y, z = self._axes[2]
        level = 0.38 * math.hypot(x, y)
        sides = {"front": y < -level, "back": y > level, "left": x < -level, "right": x > level}
        height = ", above" if z > 0.2 else ", below" if z < -0.2 else ""
        return f"From the {' '.join(name for name in sides if sides[name])}{height}"

    def draw(self, pictures: Mapping[str, tuple[Bytes, Edges]]) -> Bytes:
        """`pictures` are by face."""
        triangles, depths_mm, points_mm = self._cast()
        met, normals = triangles >= 0, self.side.mesh.normals @ self._axes.T
        colours = np.full((*met.shape, 3), _BARE, np.float32)
        kinds, free = np.zeros(met.shape, np.uint8), met & (normals[triangles, 2] > 0)
        for face in self.side.faces:
            on_it = np.zeros(len(normals), bool)
            on_it[face.triangles] = True
            rows, columns = np.nonzero(free & on_it[triangles])
            places = transform_points(face.face_from_table, points_mm[rows, columns])
            within, kind, colour = self._skin(face, places, pictures.get(face.name))
            pixels = rows[within], columns[within]
            free[pixels], kinds[pixels], colours[pixels] = False, kind, colour

        rows, columns = np.indices(met.shape)
        dotted = np.maximum(rows % _HATCH_PX, columns % _HATCH_PX) < _HATCH_PX / 3
        colours[(kinds == _COARSE) & dotted] = np.add(_BARE, 40)
        colours[(kinds == _NOT_INSPECTED) & ((rows + columns) % _HATCH_PX < _HATCH_PX / 3)] *= 0.55
        if not self.side.is_flat:
            lit = 0.6 + 0.45 * np.maximum(normals @ _LIGHT * np.sign(normals[:, 2]), 0)
            lit = lit.astype(np.float32)[triangles, None]
            colours = colours * lit + 22 * lit**2  # A sheen, or black paint would have no shape.
        colours[~met] = _STAGE
        edges = np.zeros(met.shape, bool)
        seen = np.where(met[..., None], normals.astype(np.float32)[triangles], 0)
        for axis in (0, 1):
            creased = np.abs(np.vecdot(seen, np.roll(seen, 1, axis))) < _CREASE_COS
            stepped = np.abs(depths_mm - np.roll(depths_mm, 1, axis)) * self.px_per_mm > _STEP_PX
            edges |= (met | np.roll(met, 1, axis)) & (creased | stepped)
        colours[edges] = 0.55 * colours[edges] + 0.45 * np.array(_EDGE)
        return np.asarray(colours.clip(0, 255), np.uint8)

    def _cast(self) -> tuple[Array, Array, Array]:
        """At each pixel: the triangle or −1, how far away it is, and its point."""
        mesh, (width, height), towards = self.side.mesh, self.size_px, self._axes[2]
        is_back = mesh.normals @ towards < 0
        corners_mm = mesh.triangles_mm - _BACK_BIAS_MM * is_back[:, None, None] * towards
        biased = Mesh(corners_mm.reshape(-1, 3), np.arange(mesh.corners.size).reshape(-1, 3))
        pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
        offsets_mm = (pixels + 0.5 - (width / 2, height / 2)) / self.px_per_mm
        centre_mm = np.append(self._bounds_mm.mean(axis=0)[:2], self._bounds_mm[1, 2] + 1)
        starts_mm = offsets_mm @ self._axes[:2] + centre_mm @ self._axes
        triangles, depths_mm = biased.cast(starts_mm, -towards)
        depths_mm = np.where(triangles >= 0, depths_mm, 0)
        return triangles, depths_mm, starts_mm - depths_mm[..., None] * towards

    def _skin(
        self, face: FaceShape, places: Array, picture: tuple[Bytes, Edges] | None
    ) -> tuple[Array, Array, Array]:
        """Which places are the face's, and the kind and colour of those."""
        chart = Chart(face.area.envelope, np.eye(4), 1 / self.px_per_mm)
        cells = np.rint(chart.cells_of(places)).astype(np.intp)
        within = ((cells >= 0) & (cells < chart.shape[::-1])).all(axis=1)
        within[within] = chart.fill(face.area)[*cells[within].T[::-1]]
        cell = tuple(cells[within].T[::-1])
        kinds = np.where(chart.fill(face.coarse)[cell], _COARSE, _INSPECTED)
        excluded = chart.fill(face.excluded)[cell]
        colours = np.full((len(kinds), 3), _UNPAINTED)
        if picture:
            rgb, (left, top, right, bottom) = picture
            spans = np.array([right - left, bottom - top])
            size = np.ceil(np.abs(spans) * self.px_per_mm).astype(int)
            shrinks = size[0] < rgb.shape[1]
            how = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
            fitted = cv2.resize(rgb, size.tolist(), interpolation=how)
            pixels = ((places[within, :2] - (left, top)) / spans * size).astype(int)
            colours = fitted[*pixels.clip(0, size - 1).T[::-1]].astype(int)
        colours[excluded], kinds[excluded] = _BARE, _NOT_INSPECTED
        return within, kinds, colours


def stills_showing(side: SideShape, places: Sequence[Place]) -> list[Still]:
    """The worst place first. A solid is shown from two directions at least."""
    home = Still(side, *_HOME_RAD)
    if side.is_flat:
        return [home]
    stills: list[Still] = []
    for place in places:
        is_shown = any(still.shows(place, _SHOWS_WELL_COS) for still in stills)
        if not is_shown and len(stills) < _MOST_STILLS:
            choices = list(_choices(side, place[1]))
            stills.append(
                next((s for s in choices if s.shows(place, _SHOWS_WELL_COS)), choices[-1])
            )
    stills = stills or [home]
    opposite = Still(side, stills[0].azimuth_rad + math.pi, home.elevation_rad)
    return stills if len(stills) > 1 else [*stills, opposite]


def _choices(side: SideShape, normal: Array) -> Iterator[Still]:
    """The usual directions first, so that every part of a type looks alike."""
    home_rad, elevation_rad = _HOME_RAD
    for quarters in (0, 1, -1, 2):
        yield Still(side, home_rad + quarters * math.pi / 2, elevation_rad)
    x, y, z = normal
    azimuth_rad = math.atan2(x, -y) if math.hypot(x, y) > 0.2 else home_rad
    facing_rad = float(np.clip(math.asin(np.clip(z, -1, 1)), -1.45, 1.45))
    for rad in (facing_rad, (facing_rad + math.pi / 2) / 2, 1.45, facing_rad):
        yield Still(side, azimuth_rad, rad)
