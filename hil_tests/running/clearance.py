"""The tests' moves keep the same distance from everything as the daemon's."""

from pathlib import Path

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.problems import ConfigError
from cell.configuration.recipe import Position, Recipe
from cell.configuration.settings import Settings
from cell.daemon.configuration import Configuration
from cell.daemon.path_check import path_problem
from cell.line.setup import LineSetup


def require_clear_moves(recipe: Recipe, file: Path, settings: Settings) -> None:
    """Raises ConfigError."""
    if not (settings.arm and (settings.calibration or settings.workspace.obstacles)):
        return
    calibration = load_document(settings.calibration, Calibration) if settings.calibration else None
    configuration = Configuration(settings, calibration, {}, {}, LineSetup())
    if problem := path_problem(configuration, file, _with_the_arms_stretch(recipe)):
        raise ConfigError(problem)


def _with_the_arms_stretch(recipe: Recipe) -> Recipe:
    """The arm's tests turn the table first, and then go to the first station by the arm alone."""
    side, load_pose = recipe.sides[0], recipe.load_pose
    first, view = recipe.path(side)[1], side.views[0]
    turned = Position(joints_deg=load_pose.joints_deg, table_deg=first.table_deg)
    view = view.model_copy(update={"via": (turned, first, load_pose, *view.via)})
    side = side.model_copy(update={"views": (view, *side.views[1:])})
    return recipe.model_copy(update={"sides": (side, *recipe.sides[1:])})
