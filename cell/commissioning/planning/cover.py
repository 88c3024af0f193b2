"""Chooses few views, among thousands of candidates, that cover a face from enough directions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from cell.commissioning.planning.scene import (
    LIFT_MM,
    MOST_SHADED,
    PlanningScene,
    face_from_cameras,
    footprint,
    hidden_area,
    is_overlooked,
    zones_of,
)
from cell.configuration.faces import Face
from cell.control.paths import PlanError
from cell.geometry.transforms import Array, inverse, planar, transform_points

# What the part hides
_AZIMUTHS = 48
_ZENITH_STEP_DEG = 2.5
_ZENITHS = 32
_RIM_MM = 1.5
"""What is hidden grows by about this much on its way into a recipe."""
_NODES_EACH_WAY = 12
_REACH_OVER_DISTANCE = 0.7
"""No frame reaches further from its aim."""

# Candidates
BEARING_STEP_DEG = 15
_MOST_CELLS = 5000
_MOST_AIMS = 700
_FINEST_CELL_MM = 2.5
_FINEST_AIM_MM = 12
_AIM_BEYOND_MM = 50
"""Aiming past a face's edge can keep the head off the table."""

# Choosing among them
_MOST_ROUNDS = 3
_FEWEST_CELLS = 20
_POLISHED = 2
_QUICK_SWAPS, _SWAPS = 40, 300
_WORTHWHILE = 0.002
"""The share of a face that one more view must gain, if the face cannot be covered wholly anyway."""

# A face's plan
MOST_VIEWS = 128
TABLE_STEP_DEG = 15
_MOST_DIRECTIONS = 6
_NEGLIGIBLE_SHARE = 0.005
_RESOLUTION_SAMPLES = 80


class Horizon:
    def __init__(self, scene: PlanningScene, face: Face, centres_mm: Array, size_mm: Array) -> None:
        self._centres_mm, self._is_gloss = centres_mm, face.finish == "gloss"
        self._lcd_mm = scene.optics.lcd_points_mm()
        pose, turns_rad = face.pose.matrix(), np.arange(_AZIMUTHS) * math.tau / _AZIMUTHS
        ahead = np.column_stack([np.cos(turns_rad), np.sin(turns_rad)])
        # Each ray leaves from its own side of the cell, which is the first to be hidden.
        starts_mm = centres_mm + (ahead * (size_mm / 2 + _RIM_MM))[:, None]
        starts_mm = transform_points(
            pose, np.dstack([starts_mm, np.full(starts_mm.shape[:2], LIFT_MM)])
        )
        self._first_blocked = np.full(starts_mm.shape[:2], _ZENITHS, np.uint8)
        """By azimuth and cell, in steps from the normal."""
        for step in range(_ZENITHS - 1, 0, -1):
            slope = math.tan(math.radians(step * _ZENITH_STEP_DEG))
            directions = np.column_stack([slope * ahead, np.ones(_AZIMUTHS)]) @ pose[:3, :3].T
            # A ray is mostly free if the next lower one is. A few are cast anyway, for overhangs.
            turns, cells = np.nonzero((self._first_blocked == step + 1) | (step % 8 == 0))
            blocked = scene.mesh.blocks(starts_mm[turns, cells], directions[turns])
            self._first_blocked[turns[blocked], cells[blocked]] = step

    def free(self, aim_from_camera: Array, aims_mm: Array) -> Array:
        """By aim and cell, for cameras that stand alike towards their aims on the face."""
        camera_mm = aim_from_camera[:3, 3]
        pitch_mm = _REACH_OVER_DISTANCE * np.linalg.norm(camera_mm) / _NODES_EACH_WAY
        across = 2 * _NODES_EACH_WAY + 1
        nodes_mm = np.indices((across, across, 1)).reshape(3, -1).T - _NODES_EACH_WAY
        nodes_mm = nodes_mm * (pitch_mm, pitch_mm, 0)
        hidden = self._blocked(camera_mm - nodes_mm)
        if self._is_gloss:
            hidden |= self._blocked((camera_mm - nodes_mm) * (-1, -1, 1))
            shaded = np.zeros(hidden.shape, np.uint8)
            for lcd_mm in transform_points(aim_from_camera, self._lcd_mm):
                shaded += self._blocked(lcd_mm - nodes_mm)
            hidden |= shaded > int(MOST_SHADED * len(self._lcd_mm))
        steps = np.rint((self._centres_mm - aims_mm[:, None]) / pitch_mm).astype(np.intp)
        node = np.clip(steps + _NODES_EACH_WAY, 0, across - 1) @ (across, 1)
        return ~np.take_along_axis(hidden, node, axis=0)

    def _blocked(self, directions: Array) -> Array:
        """By direction and cell."""
        x, y, z = directions.T
        azimuth = np.rint(np.arctan2(y, x) * _AZIMUTHS / math.tau).astype(np.intp) % _AZIMUTHS
        steps = np.ceil(np.degrees(np.arctan2(np.hypot(x, y), z)) / _ZENITH_STEP_DEG)
        steps = np.minimum(steps, _ZENITHS - 1).astype(np.uint8)
        return np.asarray(steps[:, None] >= self._first_blocked[azimuth])


def packed(flags: Array) -> Array:
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % 64)]
    return np.ascontiguousarray(np.packbits(np.pad(flags, padding), axis=-1)).view(np.uint64)


def count(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


class CoverageCells:
    """The squares that a face's inspected area touches."""

    def __init__(self, scene: PlanningScene, face: Face, pixel_mm: float) -> None:
        self._scene, self._face, self._pixel_mm = scene, face, pixel_mm
        area = face.inspected()
        self.envelope = area.envelope
        left, bottom, right, top = area.bounds
        pitch_mm = max(math.sqrt(area.envelope.area / _MOST_CELLS), _FINEST_CELL_MM)
        self._xs_mm, self._ys_mm = (
            _middles(*span, pitch_mm) for span in ((left, right), (bottom, top))
        )
        self._size_mm = np.array([right - left, top - bottom]) / (
            len(self._xs_mm),
            len(self._ys_mm),
        )
        x, y = np.meshgrid(self._xs_mm, self._ys_mm)
        half_x, half_y = self._size_mm / 2
        shapely.prepare(area)
        self._used = area.intersects(shapely.box(x - half_x, y - half_y, x + half_x, y + half_y))
        self.centres_mm = np.column_stack([x[self._used], y[self._used]])
        self.all = packed(np.ones(len(self.centres_mm), bool))
        self._horizon = (
            Horizon(scene, face, self.centres_mm, self._size_mm)
            if is_overlooked(scene, face)
            else None
        )

    def covered_by(self, aim_from_camera: Array, aims_mm: Array) -> tuple[Array, Array]:
        """The poses at these aims where the head has room, and the cells that each covers."""
        poses = self._face.pose.matrix() @ planar(0, *aims_mm.T) @ aim_from_camera
        covered = self._usable(poses)
        if self._horizon:
            covered &= self._horizon.free(aim_from_camera, aims_mm)
        kept = np.flatnonzero(covered.any(axis=1))
        kept = kept[self._scene.checker.head_is_clear(poses[kept])]
        return poses[kept], packed(covered[kept])

    def _usable(self, table_from_camera: Array) -> Array:
        """A cell counts if all of it is usable at every extreme of placement."""
        poses = face_from_cameras(self._scene, self._face, table_from_camera)
        lines = self._scene.optics.bounds(poses, self._pixel_mm, self._face.finish == "gloss")
        lines = lines.reshape(len(poses), -1, 3)
        lines[..., 2] -= np.abs(lines[..., :2]) @ self._size_mm / 2
        a, b, c = lines.transpose(2, 0, 1)
        a = np.where(np.abs(a) < 1e-9, 1e-9, a)
        # Along each row of cells, every line sets either a first or a last x.
        slopes, offsets = (-b / a).astype(np.float32), (-c / a).astype(np.float32)
        crossings = slopes[..., None] * self._ys_mm.astype(np.float32) + offsets[..., None]
        first = crossings.max(axis=1, where=a[..., None] > 0, initial=-np.inf)
        last = crossings.min(axis=1, where=a[..., None] < 0, initial=np.inf)
        xs_mm = self._xs_mm.astype(np.float32)
        within = (first[..., None] <= xs_mm) & (xs_mm <= last[..., None])
        return np.asarray(within.reshape(len(poses), -1).compress(self._used.ravel(), axis=1))


class CandidateViews:
    """Every bearing at each of a lattice of aims, less those where the head would collide."""

    def __init__(self, cells: CoverageCells, spot_from_camera: Array) -> None:
        self.cells = cells
        around = cells.envelope.buffer(_AIM_BEYOND_MM, join_style="mitre")
        left, bottom, right, top = around.bounds
        pitch_mm = max(math.sqrt(around.area / _MOST_AIMS), _FINEST_AIM_MM)
        lattice = np.meshgrid(_middles(left, right, pitch_mm), _middles(bottom, top, pitch_mm))
        aims_mm, bearings_deg = np.dstack(lattice).reshape(-1, 2), range(0, 360, BEARING_STEP_DEG)
        poses, covered = zip(
            *(cells.covered_by(planar(each) @ spot_from_camera, aims_mm) for each in bearings_deg),
            strict=True,
        )
        self.table_from_camera, self.covered = np.vstack(poses), np.vstack(covered)
        self.bearings_deg = np.repeat(bearings_deg, list(map(len, poses)))

    def keep(self, wanted: Array) -> None:
        self.table_from_camera = self.table_from_camera[wanted]
        self.bearings_deg, self.covered = self.bearings_deg[wanted], self.covered[wanted]


def _middles(low_mm: float, high_mm: float, most_mm: float) -> Array:
    steps = math.ceil((high_mm - low_mm) / most_mm)
    return low_mm + (np.arange(steps) + 0.5) * (high_mm - low_mm) / steps


@dataclass(eq=False)
class Sweep:
    candidates: CandidateViews
    eligible: Array
    wanted: Array
    views: list[int]

    def __post_init__(self) -> None:
        self.wanted = self.wanted & np.bitwise_or.reduce(self.candidates.covered[self.views])


@dataclass(frozen=True)
class ViewSlot:
    """One view of a sweep, as a job that other candidates might do as well."""

    sweep: Sweep
    place: int

    @property
    def view(self) -> int:
        return self.sweep.views[self.place]

    def take(self, view: int) -> None:
        self.sweep.views[self.place] = view

    @property
    def poses(self) -> Array:
        return self.sweep.candidates.table_from_camera

    def stand_ins(self) -> Array:
        """Not those that show only a sliver of the face, which is hard to align and to expose."""
        sweep, bits = self.sweep, self.sweep.candidates.covered
        own = sweep.wanted & ~np.bitwise_or.reduce(np.delete(bits[sweep.views], self.place, axis=0))
        able = sweep.eligible[~(own & ~bits[sweep.eligible]).any(axis=1)]
        shown = count(bits[able])
        return np.asarray(able[shown >= shown.max() / 2])


@dataclass(frozen=True)
class Cover:
    rounds: list[list[Sweep]]
    reachable_share: float
    """Of the cells, those that all the candidates together could cover."""
    covered_share: float

    @property
    def slots(self) -> list[ViewSlot]:
        sweeps = [sweep for sweeps in self.rounds for sweep in sweeps]
        return [ViewSlot(sweep, place) for sweep in sweeps for place in range(len(sweep.views))]


def choose_views(candidates: CandidateViews, directions: int) -> Cover:
    bits, every_cell = candidates.covered, candidates.cells.all
    straight = _straight_options(candidates.bearings_deg, directions)
    options = [*straight, *_loose_options(candidates.bearings_deg, directions)]
    within_reach = [
        np.bitwise_and.reduce([np.bitwise_or.reduce(bits[sweep]) for sweep in sweeps])
        for sweeps in options
    ]
    left = np.bitwise_or.reduce(within_reach)
    reachable = count(left)
    reachable_share = float(reachable / count(every_cell))
    least_gain = (
        1 if reachable_share == 1 else max(_FEWEST_CELLS, int(_WORTHWHILE * count(every_cell)))
    )
    solved: dict[bytes, Sweep] = {}

    def solve(eligible: Array, wanted: Array) -> Sweep:
        if (key := eligible.tobytes() + wanted.tobytes()) not in solved:
            views = eligible[_greedy(bits[eligible], wanted, least_gain)].tolist()
            solved[key] = _polished(Sweep(candidates, eligible, wanted, views), _QUICK_SWAPS)
        return solved[key]

    rounds: list[list[Sweep]] = []
    for _ in range(_MOST_ROUNDS):
        gains = [int(count(cells & left)) for cells in within_reach]
        if max(gains) < (1 if reachable_share == 1 else least_gain * directions):
            break
        drafts = [
            (number < len(straight), [solve(sweep, cells & left) for sweep in sweeps])
            for number, (sweeps, cells) in enumerate(zip(options, within_reach, strict=True))
            if gains[number] > max(gains) - least_gain
        ]
        loose = sorted((sweeps for is_straight, sweeps in drafts if not is_straight), key=_size)
        polished = [[_polished(sweep, _SWAPS) for sweep in sweeps] for sweeps in loose[:_POLISHED]]
        # A tie goes to sweeps that keep one bearing, which waste no time in turning.
        best = min(
            [*(sweeps for is_straight, sweeps in drafts if is_straight), *polished], key=_size
        )
        gained = np.bitwise_and.reduce([sweep.wanted for sweep in best])
        if rounds and directions * count(gained) < least_gain * _size(best):
            break
        rounds.append(best)
        left &= ~gained
    return Cover(rounds, reachable_share, float((reachable - count(left)) / count(every_cell)))


def _size(sweeps: list[Sweep]) -> int:
    return sum(len(sweep.views) for sweep in sweeps)


def _polished(sweep: Sweep, swaps: int) -> Sweep:
    chosen = np.searchsorted(sweep.eligible, sweep.views).tolist()
    fewer = _fewer(sweep.candidates.covered[sweep.eligible], sweep.wanted, chosen, swaps)
    return replace(sweep, views=sweep.eligible[fewer].tolist())


def _straight_options(bearings_deg: Array, directions: int) -> list[list[Array]]:
    """One bearing for each direction, evenly spaced; first those nearest the load pose's."""
    steps_deg = BEARING_STEP_DEG * np.rint(
        np.arange(directions) * 180 / directions / BEARING_STEP_DEG
    )
    firsts_deg = sorted(
        range(-180, 180, BEARING_STEP_DEG), key=lambda deg: abs(deg + steps_deg.mean())
    )
    return [
        [np.flatnonzero(bearings_deg == (first_deg + step_deg) % 360) for step_deg in steps_deg]
        for first_deg in firsts_deg
    ]


def _loose_options(bearings_deg: Array, directions: int) -> list[list[Array]]:
    """Evenly spaced directions, each served from either end and with some leeway."""
    if directions == 1:
        return [[np.arange(len(bearings_deg))]]
    spacing_deg = 180 / directions
    leeway_deg = max(spacing_deg / 6, BEARING_STEP_DEG / 2 - 0.01)
    return [
        [
            np.flatnonzero(np.abs((bearings_deg - middle_deg + 90) % 180 - 90) <= leeway_deg)
            for middle_deg in first_deg + spacing_deg * np.arange(directions)
        ]
        for first_deg in np.arange(0, spacing_deg, BEARING_STEP_DEG)
    ]


def _greedy(bits: Array, wanted: Array, least_gain: int) -> list[int]:
    chosen: list[int] = []
    while (gains := count(bits & wanted)).max() >= (least_gain if chosen else 1):
        chosen.append(int(gains.argmax()))
        wanted = wanted & ~bits[chosen[-1]]
    return chosen


def _fewer(bits: Array, wanted: Array, chosen: list[int], swaps: int) -> list[int]:
    """Drops a view and moves the others to close the gap, for as long as that succeeds."""
    rng = np.random.default_rng(0)
    sizes = count(bits & wanted)

    def left_by_others(views: list[int], place: int) -> Array:
        return np.asarray(wanted & ~np.bitwise_or.reduce(np.delete(bits[views], place, axis=0)))

    while (len(chosen) - 1) * sizes.max() >= count(wanted):
        fewer = list(chosen)
        del fewer[min(range(len(fewer)), key=lambda n: int(count(left_by_others(fewer, n))))]
        for _ in range(swaps):
            gaps = wanted & ~np.bitwise_or.reduce(bits[fewer])
            if not gaps.any():
                break
            # The view that comes in must close one gap, drawn by lot, whatever that opens.
            word = rng.choice(np.flatnonzero(gaps))
            closers = np.flatnonzero(bits[:, word] & gaps[word] & ~(gaps[word] - np.uint64(1)))
            tried = []
            for place in rng.permutation(len(fewer))[:6].tolist():
                left = left_by_others(fewer, place)
                missed = count(left & ~bits[closers]) + rng.random(len(closers))
                tried.append((missed.min(), place, int(closers[missed.argmin()])))
            _, place, fewer[place] = min(tried)
        else:
            break
        chosen = fewer

    # Among the views that could do one's job, the one that shows most of the face is the safest.
    shown = count(bits)
    for place in range(len(chosen)):
        able = np.flatnonzero(~(left_by_others(chosen, place) & ~bits).any(axis=1))
        chosen[place] = int(able[shown[able].argmax()])
    return chosen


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
    scene: PlanningScene,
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
        if footprint(scene, face, face.pose.matrix() @ spot, pixel_mm).area >= least_mm2
    ]
    if not spots:
        raise too_many_views(f"Face {face.name}")
    cells = CoverageCells(scene, face, pixel_mm)
    found = [_cover(scene, CandidateViews(cells, spot), face.min_views, home) for spot in spots]
    most = max(cover.covered_share for cover, _ in found)
    enough = most if most == 1 else most - _NEGLIGIBLE_SHARE
    return min(
        (each for each in found if each[0].covered_share >= enough), key=lambda each: len(each[1])
    )


def _cover(
    scene: PlanningScene, candidates: CandidateViews, directions: int, home: Array
) -> tuple[Cover, list[Array]]:
    # Nearly every view that the head has room for is in the arm's reach, so that is tried first.
    for has_checked_all in (False, True):
        cover = choose_views(candidates, directions)
        postures = [scene.postures(s.poses[s.view], home, TABLE_STEP_DEG) for s in cover.slots]
        if has_checked_all or all(map(len, postures)):
            break
        candidates.keep(scene.reachable(candidates.table_from_camera, home))
    return cover, postures


def measure_cover(scene: PlanningScene, face: Face, pixel_mm: float, cover: Cover) -> FacePlan:
    """Exactly, where choosing went by cells. The views are in the order of the slots."""
    views, seen = [], defaultdict(list)
    for slot in cover.slots:
        pose = slot.poses[slot.view]
        shown, hidden = footprint(scene, face, pose, pixel_mm), hidden_area(scene, face, pose)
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


def coarsest_pixels_mm(scene: PlanningScene, plan: FacePlan) -> dict[str, float]:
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
                scene.optics.pixel_mm(
                    inverse(face.pose.matrix()) @ view.table_from_camera, points_mm
                ),
                np.inf,
            )
            for view in plan.views
        ]
        found[name] = float(np.sort(pixels_mm, axis=0)[face.min_views - 1].max())
    return found
