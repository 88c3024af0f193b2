"""Checks a finished recipe's moves against the cell as it is now."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe, Side
from cell.configuration.settings import Settings
from cell.control.paths.clearance import Clearance, placement_extremes
from cell.control.paths.errors import PlanError
from cell.control.paths.kinematics import Robot
from cell.control.paths.shape import Shape, read_cad, sheets_of
from cell.geometry.transforms import Array

_FINE_STEP_MM = 2.0
"""Planning leaves room for its longer steps. Shorter ones free that for a new calibration."""
_UNKNOWN_PART = Shape(np.zeros((1, 3)), np.zeros((0, 3), int))


def shape_of(recipe: Recipe, recipe_file: Path, side: int) -> Shape:
    if recipe.cad is None:
        its = recipe.sides[side]
        return sheets_of(its.faces) if its.has_geometry else _UNKNOWN_PART
    shape = read_cad(recipe.cad.path(recipe_file), recipe.cad)
    return shape.turned_over() if side % 2 else shape


def lacks_mesh(recipe: Recipe, recipe_file: Path) -> bool:
    return recipe.cad is not None and not os.access(recipe.cad.path(recipe_file), os.R_OK)


def require_clear_paths(
    recipe: Recipe, recipe_file: Path, settings: Settings, calibration: Calibration
) -> None:
    """Without the mesh, the faces stand for the part. Raises PlanError."""
    if lacks_mesh(recipe, recipe_file):
        recipe = recipe.model_copy(update={"cad": None})
    robot, placements = Robot(settings, calibration), placement_extremes(recipe.placement)
    for number, side in enumerate(recipe.sides):
        shape = shape_of(recipe, recipe_file, number)
        scene = (robot, calibration, settings.workspace, shape, placements)
        rough, fine = Clearance(*scene), Clearance(*scene, _FINE_STEP_MM)
        rough.require_room_to_turn()
        for where, start, end in _moves(robot, recipe, side):
            if rough.conflict(start, end) and (conflict := fine.conflict(start, end)):
                raise PlanError(
                    f"On side {side.name}, {where}, {conflict}. Plan or teach the views again"
                )


def _moves(robot: Robot, recipe: Recipe, side: Side) -> Iterator[tuple[str, Array, Array]]:
    # Homing and recovery turn the table under the parked arm.
    yield "at the load pose", *robot.whole_turn(robot.posture(recipe.load_pose))
    ways = [f"on the way to view {view.name}" for view in side.views for _ in (*view.via, view)]
    ways += ["on the way back to the load pose"] * (len(side.return_via) + 1)
    for way, move in zip(ways, pairwise(map(robot.posture, recipe.path(side))), strict=True):
        yield way, *move
