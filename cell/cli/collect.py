"""`cell collect`: parts stored for training, with no judgement."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, RecipeOption, SetOption
from cell.cli.output import refuse, tell

if TYPE_CHECKING:
    from cell.records.record import Record

_MISLOADINGS = 2
_PARTS_PICTURED = 12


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
    from cell.cli import trials
    from cell.cli.step_report import conclude, require_writable
    from cell.commissioning.collection.collector import Collector
    from cell.commissioning.collection.folder import keep_mesh, usable_parts
    from cell.daemon.storage import open_store
    from cell.daemon.trial import Trial
    from cell.qualification.known_parts import read_known_parts
    from cell.records.purpose import Purpose
    from cell.reports.contact_sheet import image_tile
    from cell.reports.criteria import Criterion, Report

    if (parts is None) == (count is None):
        refuse("give either --parts CSV or --count N")
    require_writable(picture)
    with trials.refusing_bad_input():
        configuration, recipe = trials.chosen_recipe(config, overrides, recipe_name)
        settings = configuration.settings
        listed = [part.part_id for part in read_known_parts(parts)] if parts else []
        if count and settings.scanner is None:
            tell("warning: these parts get no IDs of their own. Keep them out of qualifications")
        if out.resolve() == settings.storage.data_dir.resolve():
            refuse("--out is production's data folder. A collection needs one of its own")
        with (
            trials.cell_to_ourselves(settings),
            open_store(settings, out, Purpose.COLLECTION) as store,
        ):
            if recipe.cad:
                file = settings.recipes[list(configuration.recipes).index(recipe.name)]
                keep_mesh(store.data_dir, recipe.cad, recipe.cad.path(file))
            known = {r.part_id.casefold() for r in usable_parts(store.records, recipe.name)}
            wanted = [each for each in listed if each.casefold() not in known]
            tell(f"{len(known)} parts are in {out}; collecting {count or len(wanted)} more.")
            trial = Trial(recipe.name, "collection", wanted or [None] * (count or 0), _MISLOADINGS)
            trials.run_trial(configuration, store, trial, Collector, _described)
            stored = list(usable_parts(store.records, recipe.name))
        lost = [record.part_id for record in trial.records if record.outcome.error_code]
        remedy = f"Mend the cause, and collect {', '.join(lost)} again"
        tiles = [
            image_tile(f"{record.part_id}, {face}", path)
            for record in stored[-_PARTS_PICTURED:]
            for face, path in record.pictures.items()
        ]
        criteria = [
            Criterion("Parts in the collection", len(stored), "", "Collect some", least=1),
            Criterion("Parts whose frames were unusable", len(lost), "", remedy, most=0),
        ]
        fields = {"collection": str(out), "parts": len(stored), "unusable": lost}
        report = Report({}, criteria, tiles[-_PARTS_PICTURED:])
        conclude(f"Collection for {recipe.name}", report, picture, fields, as_json)


def _described(record: "Record") -> str:
    return f"not usable. {record.outcome.reason}" if record.outcome.error_code else "stored"
