"""A clear way between two postures, where the straight one is not."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cell.commissioning.planning.scene import PlanningScene
from cell.geometry.transforms import Array, translation

MOST_WAYPOINTS = 16
_RETREATS_MM = (100, 200, 320)
_TREE_DRAWS = 400
_BRANCH_DEG = 40


def find_way(stage: PlanningScene, start: Array, end: Array, home: Array) -> list[Array] | None:
    """The waypoints of a clear way: none if the straight one is clear."""
    if not stage.clearance.conflict(start, end):
        return []
    robot = stage.robot
    paths = [np.array([start, *via, end]) for via in _retreats(stage, start, end)]
    for path in sorted(paths, key=lambda path: robot.move_s(path[:-1], path[1:]).sum()):
        if not any(stage.clearance.conflict(a, b) for a, b in pairwise(path)):
            return list(path[1:-1])
    found = _search(stage, start, end, home)
    via = _straightened(stage, found)[1:-1] if found else None
    return via if via is not None and len(via) <= MOST_WAYPOINTS else None


def _retreats(stage: PlanningScene, start: Array, end: Array) -> Iterator[list[Array]]:
    """Ways that draw the head back from the faces first, as a person would."""
    for distance_mm in _RETREATS_MM:
        first, last = (_drawn_back(stage, posture, distance_mm) for posture in (start, end))
        for via in ([((first + last) / 2).round(2)], [first], [last], [first, last]):
            if stage.clearance.is_clear(np.array(via)).all():
                yield via


def _drawn_back(stage: PlanningScene, posture: Array, distance_mm: float) -> Array:
    off_the_face = stage.optics.spot_from_camera[2, :3]
    pose = stage.robot.table_from_camera(posture) @ translation(distance_mm * off_the_face)
    postures, _ = stage.robot.reaching(pose[None], posture[6], posture)
    return np.asarray(min(postures, key=lambda each: np.abs(each - posture).max(), default=posture))


def _search(stage: PlanningScene, start: Array, end: Array, home: Array) -> list[Array] | None:
    """Grows a tree of clear moves from each end until they meet (RRT-Connect)."""
    rng = np.random.default_rng(0)
    corners = np.array([start, end, np.append(home[:6], start[6])])
    low, high = corners.min(axis=0) - _BRANCH_DEG, corners.max(axis=0) + _BRANCH_DEG
    if not stage.robot.has_table:
        low[6] = high[6] = 0
    trees = [[start]], [[end]]

    def grow(tree: list[list[Array]], target: Array, most_deg: float) -> list[Array] | None:
        branch = min(tree, key=lambda branch: np.abs(branch[-1] - target).max())
        step = target - branch[-1]
        tip = (branch[-1] + step * min(1, most_deg / max(np.abs(step).max(), 1e-9))).round(2)
        if not stage.robot.within_limits(tip) or stage.clearance.conflict(branch[-1], tip):
            return None
        tree.append([*branch, tip])
        return tree[-1]

    for draw in range(_TREE_DRAWS):
        ours, theirs = trees[draw % 2], trees[1 - draw % 2]
        if (out := grow(ours, rng.uniform(low, high), _BRANCH_DEG)) and (
            back := grow(theirs, out[-1], np.inf)
        ):
            path = [*out, *back[-2::-1]]
            return path[::-1] if draw % 2 else path
    return None


def _straightened(stage: PlanningScene, path: list[Array]) -> list[Array]:
    kept = [0]
    while kept[-1] < len(path) - 1:
        ahead = range(len(path) - 1, kept[-1] + 1, -1)
        clear = (n for n in ahead if not stage.clearance.conflict(path[kept[-1]], path[n]))
        kept.append(next(clear, kept[-1] + 1))
    return [path[n] for n in kept]
