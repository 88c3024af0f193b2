"""What the sequencer would capture of a simulated part."""

from collections.abc import Iterator, Set

from cell.configuration.recipe import Recipe
from cell.inspection.capture import Capture
from drivers.sim.faults import Fault
from drivers.sim.parts import Part
from drivers.sim.studio import Studio


def captures_of(
    studio: Studio, part: Part | None, recipe: Recipe, faults: Set[Fault] = frozenset()
) -> Iterator[Capture]:
    for number, side in enumerate(recipe.sides):
        placement = (None, recipe.load_pose, recipe.placement.light.shots())
        views = [(view.name, view, recipe.shots(view)) for view in side.views]
        for name, position, shots in [placement, *views]:
            if position.joints_deg is None or position.table_deg is None:
                raise ValueError("the simulated cell needs joints_deg and table_deg in every view")
            trace = studio.trace(part, number, position.joints_deg, position.table_deg, faults)
            frames = {
                shot.name: trace.expose(shot.pattern, shot.lamps, shot.exposure_us)
                for shot in shots
            }
            yield Capture(side.name, name, frames, trace.base_from_flange, trace.table_deg)
