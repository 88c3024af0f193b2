"""Checks a finished recipe's moves against the cell as it is now."""

from itertools import pairwise
from pathlib import Path

from cell.commissioning.planning.errors import PlanError
from cell.commissioning.planning.shape import Shape, read_shape, sheets_of
from cell.commissioning.planning.stage import Stage
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.records.durable import sha256


def shape_of(recipe: Recipe, recipe_file: Path, side: int) -> Shape:
    if recipe.cad is None:
        return sheets_of(recipe.sides[side].faces)
    file = recipe.cad.path(recipe_file)
    shape = read_shape(file, recipe.cad)
    if sha256(file.read_bytes()) != recipe.cad.sha256:
        raise PlanError(f"{file} has changed since the recipe was planned. Plan it again")
    return shape.turned_over() if side else shape


def require_clear_paths(
    recipe: Recipe, recipe_file: Path, settings: Settings, calibration: Calibration
) -> None:
    """Without the mesh, the faces stand for the part. Raises PlanError."""
    if recipe.cad and not recipe.cad.path(recipe_file).is_file():
        recipe = recipe.model_copy(update={"cad": None})
    for number, side in enumerate(recipe.sides):
        stage = Stage(
            settings, calibration, shape_of(recipe, recipe_file, number), recipe.placement
        )
        for move in pairwise(map(stage.robot.posture, recipe.path(side))):
            if conflict := stage.clearance.conflict(*move):
                raise PlanError(f"On side {side.name}, {conflict}. Plan or teach the views again")
