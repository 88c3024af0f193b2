"""`cell inspect`: verdicts for photographs, and for stored inspections from their raw frames."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import BAD_INPUT


def inspect(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Image files, stored inspections (the `path` in results), or folders of either.",
            # An unreadable file must not cost the others their results.
            readable=False,
        ),
    ],
    models: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="The models. Stored inspections default to their own."),
    ] = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write DIR/<input stem>.png, non-zero on defects."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge photographs, or judge stored inspections again. Stores nothing."""
    from cell.cli.inspect_batch import inspect_all

    if not inspect_all(paths, models, masks, as_json=as_json):
        raise typer.Exit(BAD_INPUT)
