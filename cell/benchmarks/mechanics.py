"""The part of the simulated cell's cycle that no software could shorten."""

from itertools import pairwise

from cell.configuration.recipe import Position, Recipe
from cell.configuration.settings import Settings
from drivers.sim.devices.travel import Travel

_LCD_SETTLING_S = 0.07


def unavoidable_s(recipe: Recipe, settings: Settings) -> dict[str, float]:
    """The camera's read-out does not count, nor a view's first pattern: both could overlap."""
    (side,), shots, arm, table = recipe.sides, recipe.shots(), settings.arm, settings.turntable
    assert arm is not None
    assert table is not None

    def move_s(start: Position, end: Position) -> float:
        spans = [
            (start.joints_deg or (), end.joints_deg or (), arm),
            ((start.table_deg or 0,), (end.table_deg or 0,), table),
        ]
        return max(
            Travel.between(here, there, axis.speed_deg_s, axis.accel_deg_s2).duration_s
            for here, there, axis in spans
        )

    changes = sum(before.pattern != after.pattern for before, after in pairwise(shots))
    exposed = [*recipe.placement.light.shots(), *shots * len(side.views)]
    scale = settings.simulation.time_scale
    return {
        "motion": scale * sum(move_s(*move) for move in pairwise(recipe.path(side))),
        "settling of the axes": len(side.views) * max(arm.settle_s, table.settle_s),
        "settling of the LCD": scale * len(side.views) * changes * _LCD_SETTLING_S,
        "exposure": scale * sum(shot.exposure_us for shot in exposed) / 1e6,
    }
