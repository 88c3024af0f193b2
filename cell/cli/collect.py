"""`cell collect`: parts stored for training, with no judgement."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import refuse


def collect(
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The collection, new or begun.")],
    parts: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Ask for each of these known parts.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10_000, help="Or take any N more parts.")
    ] = None,
    recipe_name: RecipeOption = None,
    picture: Annotated[Path, typer.Option(metavar="PNG")] = Path("collection.png"),
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store parts without judging them. Needs no bundle, and tells the line nothing."""
    from cell.cli.batches import TerminalHost, chosen_recipe
    from cell.cli.step_report import conclude, require_writable
    from cell.commissioning.collection import collecting

    wanted = parts or count
    if wanted is None or (parts and count):
        refuse("give either --parts CSV or --count N")
    require_writable(picture)
    with chosen_recipe(config, overrides, recipe_name) as (configuration, recipe):
        found = collecting.collect(configuration, recipe, out, wanted, TerminalHost())
        fields = {"collection": str(out), "parts": len(found.stored), "unusable": found.unusable}
        conclude(f"Collection for {recipe.name}", found.report(), picture, fields, as_json)
