"""`cell shots`: the template from which other software makes a capture."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import ConfigOption, SetOption
from cell.cli.output import refusing_bad_input, tell


def shots(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A recipe's file, or its name in the cell.")
    ],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the template in.")],
    overrides: SetOption = None,
) -> None:
    """Write a capture's template: every pose, exposure and LCD picture of a recipe."""
    from cell.commissioning.captures.plan import DESCRIPTION, load_plan, write_template
    from cell.control.paths import PlanError

    with refusing_bad_input(PlanError):
        plan = load_plan(recipe, config, overrides or ())
        write_template(plan, out)
    frames = sum(len(stop.shots) for stop in plan.stops())
    tell(
        f"Wrote {out / DESCRIPTION}. Copy the folder for each part, add the {frames} frames that it"
        " names, and judge the copy with `cell inspect`"
    )
