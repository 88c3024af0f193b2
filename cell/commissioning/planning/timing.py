"""How long the cell takes over a recipe."""

from collections.abc import Iterable

import numpy as np

from cell.commissioning.planning.robot import Robot
from cell.configuration.lights import Shot
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings

_USUAL_DISPLAY_SETTLE_S = 0.07


def cycle_s(recipe: Recipe, robot: Robot, settings: Settings) -> float:
    """From start until parked, without the operator's handling or any wait for the models."""
    display = settings.display
    lighting_s = getattr(display, "settle_s", _USUAL_DISPLAY_SETTLE_S) if display else 0

    def exposing_s(shots: Iterable[Shot]) -> float:
        overhead_s = lighting_s + settings.workspace.readout_s
        return sum(overhead_s + shot.exposure_us / 1e6 for shot in shots)

    total_s = 0.0
    for side in recipe.sides:
        path = np.array([robot.posture(station) for station in recipe.path(side)])
        total_s += robot.move_s(path[:-1], path[1:]).sum()
        total_s += len(side.views) * (robot.settle_s + exposing_s(recipe.shots()))
        total_s += exposing_s(recipe.placement.light.shots())
    return float(total_s)
