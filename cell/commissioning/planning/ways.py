"""A clear way between two postures of the arm and the table."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cell.commissioning.planning.scene import PlanningScene
from cell.control.paths import Robot
from cell.geometry.transforms import Array, translation

MOST_WAYPOINTS = 16
_RETREATS_MM = (100, 200, 320)
_TREE_DRAWS = 400
_BRANCH_DEG = 40
_POSTURES_TRIED = 3


def path_s(robot: Robot, postures: Array) -> float:
    return float(robot.move_s(postures[:-1], postures[1:]).sum())


class WayFinder:
    """At worst, a way leads through the load pose, under which the table can turn freely."""

    def __init__(self, scene: PlanningScene, home: Array) -> None:
        self.scene, self.home = scene, home
        self._ways_out: dict[bytes, list[Array] | None] = {}

    def between(self, start: Array, end: Array) -> list[Array] | None:
        """The waypoints of a clear way: none if the straight one is clear."""
        if (via := _plain_way(self.scene, start, end)) is not None:
            return via
        if (out := self.way_out(start)) is None or (back := self.way_out(end)) is None:
            return None
        via = _straightened(self.scene, [*out, *back[::-1]])[1:-1]
        return via if len(via) <= MOST_WAYPOINTS else None

    def any_with_a_way_out(self, postures: Array) -> int | None:
        """Of one view's. The head may fit between the part and the arm, and yet not get there."""
        _, firsts = np.unique(postures[:, :6].round(), axis=0, return_index=True)
        nearest = sorted(firsts, key=lambda each: np.abs(postures[each] - self.home)[:6].max())
        tried = (int(n) for n in nearest[:_POSTURES_TRIED] if self.way_out(postures[n]))
        return next(tried, None)

    def way_out(self, start: Array) -> list[Array] | None:
        """The whole path from here to the arm's load pose."""
        if (key := start.tobytes()) not in self._ways_out:
            scene, parked = self.scene, np.append(self.home[:6], start[6])
            via = _plain_way(scene, start, parked)
            path = _search(scene, start, parked) if via is None else [start, *via, parked]
            self._ways_out[key] = path and _straightened(scene, path)
        return self._ways_out[key]


def _plain_way(scene: PlanningScene, start: Array, end: Array) -> list[Array] | None:
    if not scene.checker.conflict(start, end):
        return []
    paths = [np.array([start, *via, end]) for via in _retreats(scene, start, end)]
    for path in sorted(paths, key=lambda path: path_s(scene.robot, path)):
        if not any(scene.checker.conflict(a, b) for a, b in pairwise(path)):
            return list(path[1:-1])
    return None


def _retreats(scene: PlanningScene, start: Array, end: Array) -> Iterator[list[Array]]:
    """Ways that draw the head back from the faces first, as a person would."""
    for distance_mm in _RETREATS_MM:
        first, last = (_drawn_back(scene, posture, distance_mm) for posture in (start, end))
        for via in ([((first + last) / 2).round(2)], [first], [last], [first, last]):
            if scene.checker.is_clear(np.array(via)).all():
                yield via


def _drawn_back(scene: PlanningScene, posture: Array, distance_mm: float) -> Array:
    off_the_face = scene.optics.spot_from_camera[2, :3]
    pose = scene.robot.table_from_camera(posture) @ translation(distance_mm * off_the_face)
    postures, _ = scene.robot.reaching(pose[None], posture[6], posture)
    return np.asarray(min(postures, key=lambda each: np.abs(each - posture).max(), default=posture))


def _search(scene: PlanningScene, start: Array, end: Array) -> list[Array] | None:
    """Grows a tree of clear moves from each end until they meet (RRT-Connect)."""
    rng = np.random.default_rng(0)
    corners = np.array([start, end])
    low, high = corners.min(axis=0) - _BRANCH_DEG, corners.max(axis=0) + _BRANCH_DEG
    if not scene.robot.has_table:
        low[6] = high[6] = 0
    trees = [[start]], [[end]]

    def grow(tree: list[list[Array]], target: Array, most_deg: float) -> list[Array] | None:
        branch = min(tree, key=lambda branch: np.abs(branch[-1] - target).max())
        step = target - branch[-1]
        tip = (branch[-1] + step * min(1, most_deg / max(np.abs(step).max(), 1e-9))).round(2)
        if not scene.robot.within_limits(tip) or scene.checker.conflict(branch[-1], tip):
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


def _straightened(scene: PlanningScene, path: list[Array]) -> list[Array]:
    kept = [0]
    while kept[-1] < len(path) - 1:
        ahead = range(len(path) - 1, kept[-1] + 1, -1)
        clear = (n for n in ahead if not scene.checker.conflict(path[kept[-1]], path[n]))
        kept.append(next(clear, kept[-1] + 1))
    return [path[n] for n in kept]
