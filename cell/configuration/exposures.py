"""A recipe's exposure times, apart from the rest of it."""

from collections.abc import Mapping
from typing import TypeVar, cast

from cell.configuration.lights import Light
from cell.configuration.recipe import Recipe

PLACEMENT = "placement light"
"""Stands for `placement.light` among the lights' names, none of which has a space."""

_AnyLight = TypeVar("_AnyLight", bound=Light)


def lights_by_name(recipe: Recipe) -> dict[str, Light]:
    """Every light that the recipe exposes under."""
    lights: dict[str, Light] = {light.name: light for light in recipe.lights}
    if any(side.has_geometry for side in recipe.sides):
        lights[PLACEMENT] = recipe.placement.light
    return lights


def exposures_of(recipe: Recipe) -> dict[str, float]:
    return {name: light.exposure_us for name, light in lights_by_name(recipe).items()}


def with_exposures(recipe: Recipe, exposures_us: Mapping[str, float]) -> Recipe:
    """Lights that are not named keep theirs. Raises ValueError for a time that none may have."""

    def exposed(name: str, light: _AnyLight) -> _AnyLight:
        if exposures_us.get(name, light.exposure_us) == light.exposure_us:
            return light
        # Only the keys that were given, so that a saved recipe gains no defaults.
        given = light.model_dump(exclude_unset=True)
        return cast(_AnyLight, light.model_validate(given | {"exposure_us": exposures_us[name]}))

    changes: dict[str, object] = {"lights": tuple(exposed(e.name, e) for e in recipe.lights)}
    if (light := exposed(PLACEMENT, recipe.placement.light)) != recipe.placement.light:
        changes["placement"] = recipe.placement.model_copy(update={"light": light})
    return recipe.model_copy(update=changes)


def exposing_s(recipe: Recipe) -> float:
    """The time that one cycle spends with the shutter open, without its checks of the lamps."""
    shots = [shot for side in recipe.sides for view in side.views for shot in recipe.shots(view)]
    placements = sum(side.has_geometry for side in recipe.sides)
    shots += recipe.placement.light.shots() * placements
    return sum(shot.exposure_us for shot in shots) / 1e6
