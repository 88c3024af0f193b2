"""Shortens a route by trading each view for another that does the same job."""

from collections.abc import Sequence

import numpy as np

from cell.commissioning.planning.cover import Slot
from cell.commissioning.planning.route import Stop
from cell.commissioning.planning.stage import Stage

_PASSES = 6
_POSES_TRIED = 40
_ANGLES_TRIED = 6
_ANGLE_SPREAD_DEG = 20
_PLACES_CHECKED = 4
_WORTHWHILE_S = 0.005


def route_s(stage: Stage, stops: Sequence[Stop]) -> float:
    home = stops[-1].posture
    path = np.array([home, *(each for stop in stops for each in (*stop.via, stop.posture))])
    return float(stage.robot.move_s(path[:-1], path[1:]).sum())


def quickened(stage: Stage, slots: Sequence[Slot], stops: list[Stop]) -> list[Stop]:
    """Changes the slots' views to match. Every move that it makes is straight, and checked."""
    rng = np.random.default_rng(0)
    for view in list(range(len(slots))) * _PASSES:
        stops = _traded(stage, slots[view], view, stops, rng) or stops
    return stops


def _traded(
    stage: Stage, slot: Slot, view: int, stops: list[Stop], rng: np.random.Generator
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
