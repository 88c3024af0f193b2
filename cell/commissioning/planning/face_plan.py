"""The views of one face, and what they leave uncovered."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from cell.commissioning.planning.candidates import Candidates, Cells
from cell.commissioning.planning.cover import Cover, choose_views
from cell.commissioning.planning.detectability import zones_of
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.sight import footprint, hidden_area
from cell.configuration.faces import Face
from cell.control.paths import PlanError
from cell.geometry.transforms import Array, inverse

MOST_VIEWS = 128
TABLE_STEP_DEG = 15
_MOST_DIRECTIONS = 6
_NEGLIGIBLE_SHARE = 0.005
_RESOLUTION_SAMPLES = 80


@dataclass(frozen=True, eq=False)
class PlannedView:
    table_from_camera: Array
    footprint: shapely.Polygon
    hidden: shapely.Geometry

    @property
    def seen(self) -> shapely.Geometry:
        # The recipe's outlines of what is hidden are slightly larger than it.
        return self.footprint.difference(self.hidden.buffer(1, 2))


@dataclass(frozen=True, eq=False)
class FacePlan:
    face: Face
    views: list[PlannedView]
    covered: shapely.Geometry
    reachable_share: float

    @property
    def uncovered(self) -> shapely.Geometry:
        return self.face.inspected().difference(self.covered.buffer(0.02))


def cover_face(
    stage: PlanningScene,
    face: Face,
    pixel_mm: float,
    home: Array,
    spots_from_camera: Sequence[Array],
) -> tuple[Cover, list[Array]]:
    """Views that cover what can be covered, and the postures that each may be taken from.

    They keep to the first of the distances, unless a later one covers more or needs fewer views.
    """
    if face.min_views > _MOST_DIRECTIONS:
        raise PlanError(f"Planning takes min_views up to {_MOST_DIRECTIONS}, not {face.min_views}")
    least_mm2 = face.min_views * face.inspected().area / MOST_VIEWS
    spots = [
        spot
        for spot in spots_from_camera
        if footprint(stage, face, face.pose.matrix() @ spot, pixel_mm).area >= least_mm2
    ]
    if not spots:
        raise too_many_views(f"Face {face.name}")
    cells = Cells(stage, face, pixel_mm)
    found = [_cover(stage, Candidates(cells, spot), face.min_views, home) for spot in spots]
    most = max(cover.covered_share for cover, _ in found)
    enough = most if most == 1 else most - _NEGLIGIBLE_SHARE
    return min(
        (each for each in found if each[0].covered_share >= enough), key=lambda each: len(each[1])
    )


def _cover(
    stage: PlanningScene, candidates: Candidates, directions: int, home: Array
) -> tuple[Cover, list[Array]]:
    # Nearly every view that the head has room for is in the arm's reach, so that is tried first.
    for has_checked_all in (False, True):
        cover = choose_views(candidates, directions)
        postures = [stage.postures(s.poses[s.view], home, TABLE_STEP_DEG) for s in cover.slots]
        if has_checked_all or all(map(len, postures)):
            break
        candidates.keep(stage.reachable(candidates.table_from_camera, home))
    return cover, postures


def measure_cover(stage: PlanningScene, face: Face, pixel_mm: float, cover: Cover) -> FacePlan:
    """Exactly, where choosing went by cells. The views are in the order of the slots."""
    views, seen = [], defaultdict(list)
    for slot in cover.slots:
        pose = slot.poses[slot.view]
        shown, hidden = footprint(stage, face, pose, pixel_mm), hidden_area(stage, face, pose)
        views.append(PlannedView(pose, shown, hidden))
        seen[slot.sweep].append(views[-1].seen)
    by_round = [
        shapely.intersection_all([shapely.union_all(seen[sweep]) for sweep in sweeps])
        for sweeps in cover.rounds
    ]
    covered = shapely.union_all([shapely.Polygon(), *by_round]) & face.inspected()
    return FacePlan(face, views, covered, cover.reachable_share)


def too_many_views(what: str) -> PlanError:
    return PlanError(
        f"{what} needs over {MOST_VIEWS} views, the most that a side may have."
        " Loosen the limits or the placement, lower --min-views, or exclude a face"
    )


def coarsest_pixels_mm(stage: PlanningScene, plan: FacePlan) -> dict[str, float]:
    """For the face and each zone with any area covered: the worst pixel among those relied on."""
    face, found = plan.face, {}
    areas = [plan.covered, *(plan.covered & zone.polygon() for zone in face.zones if zone.limits)]
    for (name, _), area in zip(zones_of(face), areas, strict=True):
        area = area.buffer(-0.1)
        if area.is_empty:
            continue
        left, bottom, right, top = area.bounds
        x, y = np.meshgrid(
            *(np.linspace(*span, _RESOLUTION_SAMPLES) for span in ((left, right), (bottom, top)))
        )
        inside = shapely.contains_xy(area, x, y)
        points_mm = np.vstack(
            [np.column_stack([x[inside], y[inside]]), shapely.get_coordinates(area)]
        )
        pixels_mm = [
            np.where(
                shapely.contains_xy(view.seen.buffer(0.05), *points_mm.T),
                stage.optics.pixel_mm(
                    inverse(face.pose.matrix()) @ view.table_from_camera, points_mm
                ),
                np.inf,
            )
            for view in plan.views
        ]
        found[name] = float(np.sort(pixels_mm, axis=0)[face.min_views - 1].max())
    return found
