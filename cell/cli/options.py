"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DATA_DIR = Path("cell-data")

ConfigOption = Annotated[
    Path, typer.Option("--config", metavar="FILE", help="The cell's settings file.")
]
DataDirOption = Annotated[
    Path, typer.Option("--data-dir", metavar="DIR", help="The folder of stored inspections.")
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object per line on standard output.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting. Repeatable."),
]
RecipeOption = Annotated[
    str | None,
    typer.Option("--recipe", metavar="NAME", help="Which recipe, if the cell has several."),
]

SeedOption = Annotated[
    int, typer.Option(metavar="S", min=0, max=2**59, help="The same seed gives the same parts.")
]

DemoModelsOption = Annotated[
    Path | None, typer.Option(metavar="BUNDLE", help="Use these instead of the demo's models.")
]
