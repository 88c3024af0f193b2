"""`cell teach`"""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, refuse, refusing, tell


def teach(
    recipe_file: Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe to change.")],
    name: Annotated[str, typer.Argument(metavar="VIEW", help="A new name, or a view to replace.")],
    config: ConfigOption,
    face: Annotated[
        str | None, typer.Option(metavar="NAME", help="The face that it shows.")
    ] = None,
    after: Annotated[
        str | None, typer.Option(metavar="VIEW", help="Its place in the path, if not the last.")
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the arm's and the table's present pose a view of a recipe. Moves nothing."""
    from pydantic import ValidationError

    from cell.cli.attending import attend
    from cell.cli.plan import calibrated_cell, require_sound
    from cell.commissioning.planning.recipe_file import write_recipe
    from cell.commissioning.planning.teaching import Lesson
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.recipe import Recipe
    from cell.control.attended import AttendedSession
    from cell.control.paths import PlanError
    from cell.daemon.device_factory import DeviceSet
    from drivers.device import DeviceError

    try:
        with refusing(ConfigError, DeviceError, PlanError, OSError):
            settings, calibration = calibrated_cell(config, overrides)
            recipe = load_document(recipe_file, Recipe)
            require_sound(settings, calibration, recipe)
            lesson = Lesson(recipe, recipe_file, settings, calibration, name, face, after)
            station = attend(DeviceSet(settings, calibration), AttendedSession.position).station
            if settings.turntable and station.table_deg is None:
                refuse("the table is not homed, so its angle means nothing. Home it, then teach")
            taught = lesson.take(station)
            earlier = write_recipe(taught.recipe, recipe_file, f"View {name} is from `cell teach`.")
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        refuse(f"the recipe cannot take this view: {key} {problem['msg']}")
    tell(
        f"View {name} covers {taught.share_seen:.0%} of its face, and its moves needed"
        f" {taught.waypoints} waypoints. The predicted cycle is {taught.cycle_s:.1f} s."
        f" The earlier recipe, with its comments, is {earlier}"
    )
    if as_json:
        print_json(
            {
                "view": name,
                "covered": round(taught.share_seen, 4),
                "cycle_s": round(taught.cycle_s, 2),
            }
        )
