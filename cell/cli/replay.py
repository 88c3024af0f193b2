"""`cell replay`: what a candidate recipe or bundle would have said of stored parts."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import BAD_INPUT, refuse, refusing


def replay(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A candidate recipe, with its models.")
    ] = None,
    models: Annotated[Path | None, typer.Option(metavar="BUNDLE", help="Candidate models.")] = None,
    stored_models: Annotated[
        bool, typer.Option("--stored-models", help="Try the recipe with each part's own models.")
    ] = False,
    stored_recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only its parts. By default, the candidate's name."),
    ] = None,
    part: searching.PartOption = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    verdict: searching.VerdictOption = None,
    kind: searching.KindOption = None,
    last: searching.LastOption = None,
    show_all: Annotated[bool, typer.Option("--all", help="List unchanged parts too.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Judge stored parts with a candidate recipe or bundle, and list the verdicts that flip."""
    from cell.cli.inspect_batch import Judge
    from cell.cli.replay_batch import replay_all
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.recipe import Recipe
    from cell.records.errors import StorageError
    from cell.records.reader import Records
    from models.runtime.bundle import BundleError

    if models and stored_models:
        refuse("give either --models or --stored-models")
    with refusing(ConfigError, BundleError, StorageError), Records.open(data_dir) as records:
        candidate = load_document(recipe, Recipe) if recipe else None
        name = stored_recipe or (candidate.name if candidate else None)
        search = searching.parse_search(records, part, since, until, verdict, kind, name)
        if candidate and not (models or stored_models):
            models = candidate.models
            if not models.exists():
                refuse(
                    f"the recipe's models, {models}, are missing. Add --models or --stored-models"
                )
        found = records.search(search, newest_first=last is not None, limit=last)
        complete = replay_all(records, found, candidate, Judge(models), show_all, as_json)
    if not complete:
        raise typer.Exit(BAD_INPUT)
