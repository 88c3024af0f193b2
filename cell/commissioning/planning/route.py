"""A quick order for the views, a posture for each, and the cycle time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cell.commissioning.planning.cover import ViewSlot
from cell.commissioning.planning.scene import TABLE_STEP_DEG, PlanningScene
from cell.commissioning.planning.ways import WayFinder, path_s
from cell.configuration.lights import LampLight, Shot
from cell.configuration.recipe import Recipe, RecipeView
from cell.configuration.settings import Settings
from cell.control.paths import PlanError, Robot
from cell.geometry.transforms import Array

# Ordering
_SHAKES, _MOST_SHAKEN = 40, 1200
"""A long route is shaken less often, so that shakes times views stay under the second."""
_REROUTINGS = 40
_NO_WAY_S = 1e4
_USUAL_DETOUR_S = 1.5
_HOME = 0
_ALIKE_DEG = 60

# Shortening
_PASSES = 6
_POSES_TRIED = 40
_ANGLES_TRIED = 6
_ANGLE_SPREAD_DEG = 20
_PLACES_CHECKED = 4
_PULLS_TRIED, _PULLS_CHECKED = 60, 12
_WORTHWHILE_S = 0.005

# Timing
_USUAL_DISPLAY_SETTLE_S = 0.07


@dataclass(frozen=True, eq=False)
class RouteStop:
    view: int | None
    """None for the load pose, where the route ends."""
    posture: Array
    via: list[Array]


def plan_route(
    finder: WayFinder, options: Sequence[Array], in_order: bool = False
) -> list[RouteStop]:
    """`options` holds each view's possible postures. With `in_order`, only those are chosen."""
    scene = finder.scene
    routes = _Routes(scene, options, finder.home)
    route = routes.best_postures(list(range(len(options))))
    route = route if in_order else routes.shaken(route)
    ways: dict[tuple[int, int], list[Array] | None] = {}
    checked: list[list[int]] = []
    for rerouting in range(_REROUTINGS):
        if rerouting == _REROUTINGS - 1:
            route = [routes.with_a_way_out(finder, posture) for posture in route]
        # Collisions are costly to check, so only the moves of the best route so far are.
        surprised = False
        for leg in pairwise([_HOME, *route, _HOME]):
            if leg not in ways:
                start, end = routes.postures[list(leg)]
                via = ways[leg] = finder.between(start, end)
                ways[leg[::-1]] = via and via[::-1]
                path = np.array([start, *(via or ()), end])
                routes.learn(leg, path_s(scene.robot, path) + _NO_WAY_S * (via is None))
                for each in leg if via is None else ():
                    if finder.way_out(routes.postures[each]) is None:
                        routes.shun(each)
                surprised |= via is None or len(via) > 0
        checked.append(route)
        if not surprised:
            break
        route = (
            routes.best_postures(routes.view[route].tolist())
            if in_order
            else routes.improved(route)
        )
    stops = []
    for leg in pairwise([_HOME, *min(checked, key=routes.time_s), _HOME]):
        start, end = routes.postures[list(leg)]
        if (via := ways[leg]) is None:
            raise PlanError(
                f"No clear way joins two views: {scene.checker.conflict(start, end)}."
                " Raise the part with --height-mm, move what is in the way, or exclude a face"
            )
        stops.append(RouteStop(None if leg[1] == _HOME else int(routes.view[leg[1]]), end, via))
    return stops


class _Routes:
    """A route lists one posture of each view, by its number here."""

    def __init__(self, scene: PlanningScene, options: Sequence[Array], home: Array) -> None:
        self.postures = np.vstack([home, *options])
        self.view = np.repeat(np.arange(-1, len(options)), [1, *map(len, options)])
        self._of_view = [np.flatnonzero(self.view == view) for view in range(len(options))]
        rows = [
            scene.robot.move_s(each, self.postures).astype(np.float32) for each in self.postures
        ]
        self.times_s = np.array(rows)
        self._known = np.zeros(self.times_s.shape, bool)

    def learn(self, leg: tuple[int, int], took_s: float) -> None:
        """What one move between two views lost to a detour, the others are expected to lose too."""
        lost_s = took_s - self.times_s[leg]
        starts, ends = (np.flatnonzero(self.view == self.view[each]) for each in leg)
        if 0 < lost_s < _NO_WAY_S / 2:
            for block in (np.ix_(starts, ends), np.ix_(ends, starts)):
                self.times_s[block] += min(lost_s, _USUAL_DETOUR_S) * ~self._known[block]
        self.times_s[leg] = self.times_s[leg[::-1]] = took_s
        self._known[leg] = self._known[leg[::-1]] = True

    def shun(self, posture: int) -> None:
        """No way leads out of it, nor probably out of its view's other postures of this kind."""
        its = self._of_view[self.view[posture]]
        alike = its[np.abs(self.postures[its] - self.postures[posture]).max(axis=1) < _ALIKE_DEG]
        for which, cost_s in ((alike, _NO_WAY_S / 100), ([posture], _NO_WAY_S)):
            self.times_s[which] += cost_s
            self.times_s[:, which] += cost_s

    def with_a_way_out(self, finder: WayFinder, posture: int) -> int:
        """This posture, or else another of its view."""
        its = self._of_view[self.view[posture]]
        if finder.way_out(self.postures[posture]):
            return posture
        return int(its[finder.any_with_a_way_out(self.postures[its]) or 0])

    def time_s(self, route: list[int]) -> float:
        return float(self.times_s[[_HOME, *route], [*route, _HOME]].sum())

    def best_postures(self, views: list[int]) -> list[int]:
        """For this order, by dynamic programming."""
        layers = [np.array([_HOME]), *(self._of_view[view] for view in views), np.array([_HOME])]
        so_far_s, came_from = np.zeros(1), []
        for before, after in pairwise(layers):
            through_s = so_far_s[:, None] + self.times_s[np.ix_(before, after)]
            so_far_s = through_s.min(axis=0)
            came_from.append(through_s.argmin(axis=0))
        route, choice = [], 0
        for layer, origins in zip(layers[-2:0:-1], came_from[:0:-1], strict=True):
            choice = origins[choice]
            route.append(int(layer[choice]))
        return route[::-1]

    def shaken(self, route: list[int]) -> list[int]:
        """Takes some views out and puts them back, many times, and keeps the best."""
        rng, best = np.random.default_rng(0), self.improved(route)
        for _ in range(min(_SHAKES, _MOST_SHAKEN // len(route))):
            out = rng.permutation(best)[: rng.integers(1, len(best) + 1)].tolist()
            tried = [posture for posture in best if posture not in out]
            tried.insert(rng.integers(len(tried) + 1), rng.choice(self._of_view[self.view[out[0]]]))
            for posture in out[1:]:
                tried = self._with(tried, self.view[posture])
            best = min(best, self.improved(tried), key=self.time_s)
        return best

    def improved(self, route: list[int]) -> list[int]:
        while True:
            before_s = self.time_s(route)
            for view in self.view[route]:
                route = self._with([each for each in route if self.view[each] != view], view)
            route = self.best_postures(self.view[self._uncrossed(route)].tolist())
            if self.time_s(route) > before_s - 1e-3:
                return route

    def _with(self, route: list[int], view: int) -> list[int]:
        befores, afters, its = [_HOME, *route], [*route, _HOME], self._of_view[view]
        added_s = self.times_s[np.c_[befores], its] + self.times_s[np.c_[afters], its]
        added_s -= self.times_s[befores, afters][:, None]
        place, choice = np.unravel_index(added_s.argmin(), added_s.shape)
        return [*route[:place], int(its[choice]), *route[place:]]

    def _uncrossed(self, route: list[int]) -> list[int]:
        """With the one stretch reversed that saves most."""
        befores, afters = [_HOME, *route], [*route, _HOME]
        legs_s = self.times_s[befores, afters]
        swapped_s = self.times_s[np.ix_(befores, befores)] + self.times_s[np.ix_(afters, afters)]
        saved_s = np.triu(legs_s[:, None] + legs_s - swapped_s, 1)
        first, last = np.unravel_index(saved_s.argmax(), saved_s.shape)
        return [*route[:first], *route[first:last][::-1], *route[last:]]


def route_s(scene: PlanningScene, stops: Sequence[RouteStop]) -> float:
    home = stops[-1].posture
    path = np.array([home, *(each for stop in stops for each in (*stop.via, stop.posture))])
    return path_s(scene.robot, path)


def optimised_route(
    finder: WayFinder, slots: Sequence[ViewSlot], options: Sequence[Array]
) -> list[RouteStop]:
    """Changes the slots' views to match. Traded views may suit another order, which is tried."""
    scene, home = finder.scene, finder.home
    first = _shortened(scene, slots, plan_route(finder, options))
    views, taken = [slot.view for slot in slots], {stop.view: stop.posture for stop in first}
    options = [
        np.vstack(
            [taken[number], scene.postures(slot.view.table_from_camera, home, TABLE_STEP_DEG)]
        )
        for number, slot in enumerate(slots)
    ]
    with suppress(PlanError):
        second = _shortened(scene, slots, plan_route(finder, options))
        if route_s(scene, second) < route_s(scene, first):
            return second
    for slot, view in zip(slots, views, strict=True):
        slot.take(view)
    return first


def _shortened(
    scene: PlanningScene, slots: Sequence[ViewSlot], stops: list[RouteStop]
) -> list[RouteStop]:
    """Every move that it makes is straight, and checked."""
    rng = np.random.default_rng(0)
    for _ in range(_PASSES):
        for view, slot in enumerate(slots):
            stops = _traded(scene, slot, view, stops, rng) or stops
        starts = [stop.posture for stop in (stops[-1], *stops[:-1])]
        stops = [_with_corners_cut(scene, *leg, rng) for leg in zip(starts, stops, strict=True)]
    return stops


def _with_corners_cut(
    scene: PlanningScene, start: Array, stop: RouteStop, rng: np.random.Generator
) -> RouteStop:
    """Drops each waypoint or draws it towards the straight way, as far as stays clear."""
    path, place = [start, *stop.via, stop.posture], 1
    while place < len(path) - 1:
        before, here, after = path[place - 1 : place + 2]
        if not scene.checker.conflict(before, after):
            del path[place]
            continue
        straight = before + rng.random((_PULLS_TRIED, 1)) * (after - before)
        pulled = (here + rng.random((_PULLS_TRIED, 7)) ** 2 * (straight - here)).round(2)
        took_s = scene.robot.move_s(before, pulled) + scene.robot.move_s(pulled, after)
        to_beat_s = scene.robot.move_s(before, here) + scene.robot.move_s(here, after)
        better = np.flatnonzero(took_s < to_beat_s - _WORTHWHILE_S)
        better = better[scene.checker.is_clear(pulled[better])]
        for waypoint in pulled[better[np.argsort(took_s[better])]][::4][:_PULLS_CHECKED]:
            if not any(scene.checker.conflict(end, waypoint) for end in (before, after)):
                path[place] = waypoint
                break
        place += 1
    return RouteStop(stop.view, stop.posture, path[1:-1])


def _traded(
    scene: PlanningScene,
    slot: ViewSlot,
    view: int,
    stops: list[RouteStop],
    rng: np.random.Generator,
) -> list[RouteStop] | None:
    robot, home = scene.robot, stops[-1].posture
    place = next(n for n, stop in enumerate(stops) if stop.view == view)
    rest = [
        *stops[:place],
        RouteStop(stops[place + 1].view, stops[place + 1].posture, []),
        *stops[place + 2 :],
    ]
    ends = np.array([stop.posture for stop in rest])
    starts = np.roll(ends, 1, axis=0)

    stand_ins = slot.stand_ins()
    able = [*(stand_ins[n] for n in rng.permutation(len(stand_ins))[:_POSES_TRIED]), slot.view]
    able *= _ANGLES_TRIED
    poses = np.array([each.table_from_camera for each in able])
    low_deg, high_deg = sorted((starts[place, 6], ends[place, 6]))
    angles_deg = rng.uniform(low_deg, high_deg, len(able))
    angles_deg += rng.normal(0, _ANGLE_SPREAD_DEG, len(able)) * robot.has_table
    postures, served = robot.reaching(poses, angles_deg.round(), home)
    added_s = robot.move_s(starts[:, None], postures) + robot.move_s(postures, ends[:, None])
    added_s -= robot.move_s(starts, ends)[:, None]

    to_beat_s = route_s(scene, stops) - _WORTHWHILE_S
    for best in np.argsort(added_s, axis=None)[:_PLACES_CHECKED]:
        at, choice = divmod(int(best), len(postures))
        posture, after = postures[choice], RouteStop(rest[at].view, rest[at].posture, [])
        tried = [*rest[:at], RouteStop(view, posture, []), after, *rest[at + 1 :]]
        moves = [(starts[at], posture), (posture, ends[at])]
        moves += [(starts[place], ends[place])] * (at != place)
        if route_s(scene, tried) < to_beat_s and not any(scene.checker.conflict(*m) for m in moves):
            slot.take(able[served[choice]])
            return tried
    return None


def cycle_s(recipe: Recipe, robot: Robot, settings: Settings) -> float:
    """From start until parked, without the operator's handling or any wait for the models."""
    total_s = 0.0
    for side in recipe.sides:
        path = np.array([robot.posture(position) for position in recipe.path(side)])
        total_s += path_s(robot, path)
        total_s += loading_s(recipe, settings)
        total_s += sum(view_s(recipe, robot, settings, view) for view in side.views)
    return float(total_s)


def view_s(
    recipe: Recipe, robot: Robot, settings: Settings, view: RecipeView | None = None
) -> float:
    """Standing at one view. The LCD shows its first pattern on the way there."""
    return robot.settle_s + _exposing_s(recipe.shots(view), settings)


def loading_s(recipe: Recipe, settings: Settings) -> float:
    """At the load pose: finding the part, and checking each lamp before the side and after it."""
    series = [recipe.placement.light.shots()]
    for light in recipe.lights:
        if isinstance(light, LampLight):
            series += [light.shots() * (1 + len(light.lamps))] * 2
    return sum(_lighting_s(settings) + _exposing_s(shots, settings) for shots in series)


def _lighting_s(settings: Settings) -> float:
    return getattr(settings.display, "settle_s", _USUAL_DISPLAY_SETTLE_S) if settings.display else 0


def _exposing_s(shots: Sequence[Shot], settings: Settings) -> float:
    """A camera that says when its exposure ends lets the LCD change during the read-out."""
    lighting_s, readout_s = _lighting_s(settings), settings.workspace.readout_s
    if getattr(settings.camera, "trigger_delay_s", 0) is not None:
        lighting_s = max(lighting_s - readout_s, 0)
    changes = sum(one.pattern != other.pattern for one, other in pairwise(shots))
    return changes * lighting_s + sum(readout_s + shot.exposure_us / 1e6 for shot in shots)
