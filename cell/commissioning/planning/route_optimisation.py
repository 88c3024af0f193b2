"""Shortens a route by trading views for others that do the same job, and by cutting corners."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cell.commissioning.planning.cover import Slot
from cell.commissioning.planning.face_plan import TABLE_STEP_DEG
from cell.commissioning.planning.route import Stop, plan_route
from cell.commissioning.planning.scene import PlanningScene
from cell.control.paths import PlanError
from cell.geometry.transforms import Array

_PASSES = 6
_POSES_TRIED = 40
_ANGLES_TRIED = 6
_ANGLE_SPREAD_DEG = 20
_PLACES_CHECKED = 4
_PULLS_TRIED, _PULLS_CHECKED = 60, 12
_WORTHWHILE_S = 0.005


def route_s(stage: PlanningScene, stops: Sequence[Stop]) -> float:
    home = stops[-1].posture
    path = np.array([home, *(each for stop in stops for each in (*stop.via, stop.posture))])
    return float(stage.robot.move_s(path[:-1], path[1:]).sum())


def quick_route(
    stage: PlanningScene, slots: Sequence[Slot], options: Sequence[Array], home: Array
) -> list[Stop]:
    """Changes the slots' views to match. Traded views may suit another order, which is tried."""
    first = _quickened(stage, slots, plan_route(stage, options, home))
    views, taken = [slot.view for slot in slots], {stop.view: stop.posture for stop in first}
    options = [
        np.vstack([taken[number], stage.postures(slot.poses[slot.view], home, TABLE_STEP_DEG)])
        for number, slot in enumerate(slots)
    ]
    with suppress(PlanError):
        second = _quickened(stage, slots, plan_route(stage, options, home))
        if route_s(stage, second) < route_s(stage, first):
            return second
    for slot, view in zip(slots, views, strict=True):
        slot.take(view)
    return first


def _quickened(stage: PlanningScene, slots: Sequence[Slot], stops: list[Stop]) -> list[Stop]:
    """Every move that it makes is straight, and checked."""
    rng = np.random.default_rng(0)
    for _ in range(_PASSES):
        for view, slot in enumerate(slots):
            stops = _traded(stage, slot, view, stops, rng) or stops
        starts = [stop.posture for stop in (stops[-1], *stops[:-1])]
        stops = [_tautened(stage, *leg, rng) for leg in zip(starts, stops, strict=True)]
    return stops


def _tautened(stage: PlanningScene, start: Array, stop: Stop, rng: np.random.Generator) -> Stop:
    """Drops each waypoint or draws it towards the straight way, as far as stays clear."""
    path, place = [start, *stop.via, stop.posture], 1
    while place < len(path) - 1:
        before, here, after = path[place - 1 : place + 2]
        if not stage.clearance.conflict(before, after):
            del path[place]
            continue
        straight = before + rng.random((_PULLS_TRIED, 1)) * (after - before)
        pulled = (here + rng.random((_PULLS_TRIED, 7)) ** 2 * (straight - here)).round(2)
        took_s = stage.robot.move_s(before, pulled) + stage.robot.move_s(pulled, after)
        to_beat_s = stage.robot.move_s(before, here) + stage.robot.move_s(here, after)
        better = np.flatnonzero(took_s < to_beat_s - _WORTHWHILE_S)
        better = better[stage.clearance.is_clear(pulled[better])]
        for waypoint in pulled[better[np.argsort(took_s[better])]][::4][:_PULLS_CHECKED]:
            if not any(stage.clearance.conflict(end, waypoint) for end in (before, after)):
                path[place] = waypoint
                break
        place += 1
    return Stop(stop.view, stop.posture, path[1:-1])


def _traded(
    stage: PlanningScene, slot: Slot, view: int, stops: list[Stop], rng: np.random.Generator
) -> list[Stop] | None:
    robot, home = stage.robot, stops[-1].posture
    place = next(n for n, stop in enumerate(stops) if stop.view == view)
    rest = [
        *stops[:place],
        Stop(stops[place + 1].view, stops[place + 1].posture, []),
        *stops[place + 2 :],
    ]
    ends = np.array([stop.posture for stop in rest])
    starts = np.roll(ends, 1, axis=0)

    able = np.append(rng.permutation(slot.stand_ins())[:_POSES_TRIED], slot.view)
    able = able.repeat(_ANGLES_TRIED)
    low_deg, high_deg = sorted((starts[place, 6], ends[place, 6]))
    angles_deg = rng.uniform(low_deg, high_deg, len(able))
    angles_deg += rng.normal(0, _ANGLE_SPREAD_DEG, len(able)) * robot.has_table
    postures, served = robot.reaching(slot.poses[able], angles_deg.round(), home)
    added_s = robot.move_s(starts[:, None], postures) + robot.move_s(postures, ends[:, None])
    added_s -= robot.move_s(starts, ends)[:, None]

    to_beat_s = route_s(stage, stops) - _WORTHWHILE_S
    for best in np.argsort(added_s, axis=None)[:_PLACES_CHECKED]:
        at, choice = divmod(int(best), len(postures))
        posture, after = postures[choice], Stop(rest[at].view, rest[at].posture, [])
        trial = [*rest[:at], Stop(view, posture, []), after, *rest[at + 1 :]]
        moves = [(starts[at], posture), (posture, ends[at])]
        moves += [(starts[place], ends[place])] * (at != place)
        if route_s(stage, trial) < to_beat_s and not any(
            stage.clearance.conflict(*m) for m in moves
        ):
            slot.take(int(able[served[choice]]))
            return trial
    return None
