"""The cell's own arm, table and part as geometry, and whether a recipe's moves clear them all."""

import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from cell.configuration import surface
from cell.configuration.cad import MM_PER_UNIT, Cad, PartOrientation
from cell.configuration.calibration import Calibration, Mount
from cell.configuration.devices import ArmSettings
from cell.configuration.faces import Face
from cell.configuration.recipe import PlacementCheck, Position, Recipe, RecipeSide
from cell.configuration.settings import Settings, WorkspaceSettings
from cell.geometry.collision import Box, CollisionModel, Workcell
from cell.geometry.kinematics import Kinematics
from cell.geometry.mesh import Mesh, MeshError, sheets
from cell.geometry.mesh_files import read_mesh
from cell.geometry.transforms import Array, planar, translation
from cell.records.durable import sha256
from drivers.arm.ur_models import MODELS
from drivers.axis.profile import synchronised_time_s

_HURRIED_SHARE = 0.15
"""Of the time. The sequencer slows an axis to no less than a seventh of its pace."""
NOMINAL_MARGIN_MM = 20
"""What calibration adds to the usual clearance, since the geometry is yet to be measured."""
_STEP_MM = 10.0
"""The furthest that anything moves between two checks of a path."""
_LENS_AHEAD_MM = 15
_FINE_STEP_MM = 2.0
"""Planning leaves room for its longer steps. Shorter ones free that for a new calibration."""
_UNKNOWN_PART = Mesh(np.zeros((1, 3)), np.zeros((0, 3), int))


class PlanError(Exception):
    """Why there is no plan, or no clear path. The message names the cause and the remedy."""


def read_part(path: Path, lie: PartOrientation) -> Mesh:
    try:
        return read_mesh(path, lie.units, MM_PER_UNIT[lie.units], lie.up, lie.height_mm)
    except MeshError as error:
        raise PlanError(str(error)) from None


def read_cad(path: Path, cad: Cad) -> Mesh:
    """The very mesh that a recipe was planned from."""
    mesh = read_part(path, cad)
    if sha256(path.read_bytes()) != cad.sha256:
        raise PlanError(
            f"{path} is not the mesh that the recipe was planned from. Restore it, or plan again"
        )
    return mesh


def sheets_of(faces: Iterable[Face]) -> Mesh:
    """All that a recipe without a CAD mesh says of its part."""
    return sheets((face.surface(), face.pose.matrix()) for face in faces)


def arm_model_name(arm: ArmSettings, workspace: WorkspaceSettings) -> str:
    """Never a guess: a path that clears one arm's links may not clear another's."""
    name = getattr(arm, "model", None) or workspace.arm_model or arm.default_model
    known = ", ".join(MODELS)
    if name is None:
        raise PlanError(f"The arm's model is not stated. Set workspace.arm_model to one of {known}")
    if name not in MODELS:
        raise PlanError(f"The shape of a {name} is not known. Paths are checked only for {known}")
    return name


class Robot(Kinematics):
    """The cell's own arm and table, with the time that their moves take."""

    def __init__(self, settings: Settings, calibration: Calibration) -> None:
        if settings.arm is None:
            raise PlanError("Planning needs a cell with an arm. Add `arm` to its settings")
        self._arm, self._table = settings.arm, settings.turntable
        super().__init__(
            arm_model_name(settings.arm, settings.workspace),
            settings.arm.joint_limits_deg,
            settings.turntable.limits_deg if settings.turntable else None,
            calibration.table.matrix(),
            calibration.camera.pose.matrix(),
        )
        self.settle_s = max(axis.settle_s for axis in (self._arm, self._table) if axis)

    def posture(self, position: Position) -> Array:
        if position.joints_deg is None:
            raise PlanError("The recipe gives no joints_deg, so it is not for a cell with an arm")
        return np.array([*position.joints_deg, position.table_deg or 0], float)

    def position(self, posture: Array) -> Position:
        *joints_deg, table_deg = (posture.round(2) + 0.0).tolist()
        return Position(joints_deg=tuple(joints_deg), table_deg=table_deg if self._table else None)

    def move_s(self, start: Array, end: Array) -> Array:
        """Both axes follow one trapezoid, as they do in production."""
        far_deg = np.abs(end - start)
        axes = ((self._arm, far_deg[..., :6].max(-1)), (self._table, far_deg[..., 6]))
        return synchronised_time_s(
            (its_deg, axis.speed_deg_s, axis.accel_deg_s2) for axis, its_deg in axes if axis
        )

    def ways_between(self, start: Array, end: Array) -> list[tuple[Array, Array]]:
        """The straight way and, where one axis has little to do, the two that enclose its real one.

        The sequencer never slows an axis to a crawl, so that one arrives early.
        """
        is_table = np.arange(7) == 6
        arm_s, table_s = (
            float(self.move_s(start, np.where(moving, end, start)))
            for moving in (~is_table, is_table)
        )
        if not 0 < min(arm_s, table_s) < _HURRIED_SHARE * max(arm_s, table_s):
            return [(start, end)]
        early = is_table if table_s < arm_s else ~is_table
        return [
            (start, end),
            (np.where(early, end, start), end),
            (start, np.where(early, start, end)),
        ]


def placement_extremes(placement: PlacementCheck) -> Array:
    """The eight worst ways in which an accepted part can lie, as motions on the table."""
    turn, x, y = (np.indices((2, 2, 2)).reshape(3, -1) * 2 - 1).astype(float)
    shift_mm = placement.max_shift_mm
    return planar(turn * placement.max_turn_deg, x * shift_mm, y * shift_mm)


class PathChecker(CollisionModel):
    """The cell's own head and obstacles, on the ways that the sequencer really takes."""

    def __init__(
        self,
        robot: Robot,
        calibration: Calibration,
        workspace: WorkspaceSettings,
        part: Mesh,
        placements: Array,
        step_mm: float = _STEP_MM,
    ) -> None:
        workcell = _workcell(calibration, workspace)
        super().__init__(robot, workcell, part, placements, workspace.clearance_mm, step_mm)
        self._ways_between = robot.ways_between

    def require_room_to_turn(self) -> None:
        if name := self.struck_by_turning():
            raise PlanError(f"The part would strike {name} as the table turns. Move one of them")

    def conflict(self, start: Array, end: Array) -> str | None:
        """What comes too near what, on the way between two postures, in either direction."""
        lines = self._ways_between(start, end)
        return next(filter(None, (self.conflict_along(*line) for line in lines)), None)


def _workcell(calibration: Calibration, workspace: WorkspaceSettings) -> Workcell:
    fixed = [Box(each.name, each.matrix(), np.array(each.size_mm)) for each in workspace.obstacles]
    mounted: dict[Mount, list[Box]] = {"flange": [], "base": fixed}
    camera, size_mm = calibration.camera, np.array(workspace.camera_size_mm)
    middle = translation((0, 0, _LENS_AHEAD_MM - size_mm[2] / 2))
    mounted[camera.mount].append(Box("camera", camera.pose.matrix() @ middle, size_mm))
    if lcd := calibration.display:
        size_mm = np.array([lcd.width_mm, lcd.height_mm, workspace.lcd_depth_mm])
        bezel_mm = 2 * workspace.lcd_bezel_mm * np.array([1, 1, 0])
        middle = translation(size_mm / 2)
        mounted[lcd.mount].append(Box("LCD", lcd.pose.matrix() @ middle, size_mm + bezel_mm))
    return Workcell(mounted["flange"], fixed, workspace.bench_height_mm, workspace.table_radius_mm)


def mesh_of(recipe: Recipe, recipe_file: Path, side: int) -> Mesh:
    """The recipe's own. One from before recipes kept theirs has only its CAD file, or its faces."""
    if recipe.mesh or recipe.cad is None:
        its = recipe.sides[side]
        return surface.mesh_of(recipe, its) if its.has_geometry else _UNKNOWN_PART
    mesh = read_cad(recipe.cad.path(recipe_file), recipe.cad)
    return mesh.turned_over() if side % 2 else mesh


def lacks_mesh(recipe: Recipe, recipe_file: Path) -> bool:
    if recipe.mesh or recipe.cad is None:
        return False
    return not os.access(recipe.cad.path(recipe_file), os.R_OK)


def require_clear_paths(
    recipe: Recipe, recipe_file: Path, settings: Settings, calibration: Calibration
) -> None:
    """Without the mesh, the faces stand for the part. Raises PlanError."""
    if lacks_mesh(recipe, recipe_file):
        recipe = recipe.model_copy(update={"cad": None})
    robot, placements = Robot(settings, calibration), placement_extremes(recipe.placement)
    for number, side in enumerate(recipe.sides):
        mesh = mesh_of(recipe, recipe_file, number)
        scene = (robot, calibration, settings.workspace, mesh, placements)
        rough, fine = PathChecker(*scene), PathChecker(*scene, _FINE_STEP_MM)
        rough.require_room_to_turn()
        for where, start, end in _moves(robot, recipe, side):
            if rough.conflict(start, end) and (conflict := fine.conflict(start, end)):
                raise PlanError(
                    f"On side {side.name}, {where}, {conflict}. Plan or teach the views again"
                )


def _moves(robot: Robot, recipe: Recipe, side: RecipeSide) -> Iterator[tuple[str, Array, Array]]:
    # Homing and recovery turn the table under the parked arm.
    yield "at the load pose", *robot.whole_turn(robot.posture(recipe.load_pose))
    ways = [f"on the way to view {view.name}" for view in side.views for _ in (*view.via, view)]
    ways += ["on the way back to the load pose"] * (len(side.return_via) + 1)
    for way, move in zip(ways, pairwise(map(robot.posture, recipe.path(side))), strict=True):
        yield way, *move
