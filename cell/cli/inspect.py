"""`cell inspect`: verdicts for photographs, captures and stored inspections."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption, SetOption
from cell.cli.output import BAD_INPUT, refuse


def inspect(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Images, captures, stored inspections (`path` in results), or folders of them.",
            # An unreadable file must not cost the others their results.
            readable=False,
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe", metavar="RECIPE", help="For captures: its file, or its name in the cell."
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For captures: the cell's settings file.")
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="The models, if not the recipe's or the stored ones."),
    ] = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write DIR/<input stem>.png, non-zero on defects."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge photographs or captures, or judge stored inspections again. Stores nothing."""
    from cell.cli.inspect_batch import inspect_all, inspect_captures

    if recipe is not None and config is not None:
        usable = inspect_captures(paths, recipe, config, overrides or (), models, masks, as_json)
    elif recipe is not None or config is not None or overrides:
        refuse("captures need both --recipe RECIPE and --config FILE; other inputs take neither")
    else:
        usable = inspect_all(paths, models, masks, as_json=as_json)
    if not usable:
        raise typer.Exit(BAD_INPUT)
