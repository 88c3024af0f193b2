"""How long the cell takes over a recipe."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cell.configuration.lights import LampLight, Shot
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.paths import Robot

_USUAL_DISPLAY_SETTLE_S = 0.07


def cycle_s(recipe: Recipe, robot: Robot, settings: Settings) -> float:
    """From start until parked, without the operator's handling or any wait for the models."""
    total_s = 0.0
    for side in recipe.sides:
        path = np.array([robot.posture(station) for station in recipe.path(side)])
        total_s += robot.move_s(path[:-1], path[1:]).sum()
        total_s += loading_s(recipe, settings) + len(side.views) * view_s(recipe, robot, settings)
    return float(total_s)


def view_s(recipe: Recipe, robot: Robot, settings: Settings) -> float:
    """Standing at one view. The LCD shows its first pattern on the way there."""
    return robot.settle_s + _exposing_s(recipe.shots(), settings)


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
