"""Regular grids of views, to compare plans with.

A grid has the plan's optics, directions, placement margins and collision checks, and its postures
and table angles are optimised likewise. It is walked in a serpentine, one direction at a time.
"""

from itertools import product

import numpy as np
import shapely

from cell.commissioning.planning.route import loading_s, plan_route, view_s
from cell.commissioning.planning.scene import FURTHEST
from cell.commissioning.planning.ways import WayFinder
from cell.geometry.transforms import planar
from tests.cell.commissioning.planning.cells import SETTINGS
from tests.cell.commissioning.planning.footprints import footprint

_PIXEL_MM = 0.5
_MOST_NODES = 8
_MOST_SPARE = 3


def _poses(scene, face, spot, columns, rows):
    """Each footprint is centred on its node."""
    centre = footprint(scene, face, face.pose.matrix() @ spot, _PIXEL_MM).centroid
    left, bottom, right, top = face.inspected().bounds
    xs = left + (np.arange(columns) + 0.5) * (right - left) / columns - centre.x
    ys = bottom + (np.arange(rows) + 0.5) * (top - bottom) / rows - centre.y
    nodes = [(x, y) for row, y in enumerate(ys) for x in xs[:: (-1) ** row]]
    return np.array([face.pose.matrix() @ planar(0, x, y) @ spot for x, y in nodes])


def _sparsest(scene, face, spot, home, share, overlap):
    pitch_mm = footprint(scene, face, face.pose.matrix() @ spot, _PIXEL_MM).area ** 0.5
    pitch_mm *= 1 - overlap
    least = np.ceil(np.ptp(np.reshape(face.inspected().bounds, (2, 2)), axis=0) / pitch_mm)
    for counts in sorted(product(range(1, _MOST_NODES + 1), repeat=2), key=np.prod):
        if overlap and (counts < least).any():
            continue
        if np.prod(counts) > _MOST_SPARE * least.prod():
            break
        poses = _poses(scene, face, spot, *counts)
        poses = poses[scene.checker.head_is_clear(poses)]
        if not len(poses):
            continue
        seen = shapely.union_all([footprint(scene, face, pose, _PIXEL_MM) for pose in poses])
        if seen.intersection(face.inspected()).area >= (share - 1e-6) * face.inspected().area:
            return list(poses) if scene.reachable(poses, home).all() else None
    return None


def grid_cycle_s(plan, overlap=0, stands_back=False):
    """Views and seconds. With no `overlap`, the grid is the sparsest, at the best bearings, that
    covers as much as the plan. With one, its pitch leaves that share of a footprint overlapping.
    It is at the focused distance, unless it `stands_back` as far as a plan may."""
    scene = plan.scenes[0]
    home, poses = scene.robot.posture(plan.recipe.load_pose), []
    spot = scene.optics.spots_from_camera(np.array(FURTHEST if stands_back else 1))
    around = ("top", "south", "east", "north", "west")
    viewed = [each for each in plan.faces.values() if each.views]
    for planned in sorted(viewed, key=lambda each: around.index(each.face.name)):
        share = (planned.face.inspected() - planned.uncovered).area / planned.face.inspected().area
        sweeps = {
            bearing: _sparsest(scene, planned.face, planar(bearing) @ spot, home, share, overlap)
            for bearing in range(0, 360, 15)
        }
        apart = (90, 75, 60)
        pairs = [
            (sweeps[first], sweeps[(first + turn) % 360]) for turn in apart for first in sweeps
        ]
        poses += min((one + other[::-1] for one, other in pairs if one and other), key=len)
    stops = plan_route(
        WayFinder(scene, home), [scene.postures(pose, home, 15) for pose in poses], True
    )
    path = np.array([home, *(each for stop in stops for each in (*stop.via, stop.posture))])
    standing_s = len(poses) * view_s(plan.recipe, scene.robot, SETTINGS)
    moving_s = scene.robot.move_s(path[:-1], path[1:]).sum()
    return len(poses), loading_s(plan.recipe, SETTINGS) + standing_s + moving_s
