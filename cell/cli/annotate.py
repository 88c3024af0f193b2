"""`cell annotate`: pictures out to a label tool, and what was drawn on them back in."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import refuse, tell

annotate = typer.Typer(
    name="annotate", no_args_is_help=True, help="Label one view of a part, and so all of them."
)

_Collection = Annotated[
    Path, typer.Argument(metavar="COLLECTION", help="A collection, or any other data folder.")
]


@annotate.command()
def export(
    collection: _Collection,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the pictures go.")],
    part_ids: Annotated[
        list[str] | None,
        typer.Option("--part", metavar="ID", help="Repeatable. Default: all without labels."),
    ] = None,
) -> None:
    """Write each view under each light as a picture to draw on."""
    from cell.cli.trials import refusing_bad_input
    from cell.cli.verdict_text import printable
    from cell.commissioning.annotation.names import picture_name
    from cell.commissioning.annotation.pictures import view_pictures, write_png
    from cell.commissioning.collection.folder import usable_parts
    from cell.records.layout import is_labelled
    from cell.records.reader import Records
    from cell.records.replay import StoredInspection

    wanted = {part_id.casefold() for part_id in part_ids or ()}
    with refusing_bad_input(), Records.open(collection) as records:
        chosen = [
            record
            for record in usable_parts(records)
            if (record.part_id.casefold() in wanted if wanted else not is_labelled(record.path))
        ]
        if missing := wanted - {record.part_id.casefold() for record in chosen}:
            refuse(printable(f"{collection} has no usable frames of {', '.join(sorted(missing))}"))
        for number, record in enumerate(chosen, 1):
            for view, light, image in view_pictures(StoredInspection.load(records, record)):
                write_png(out / picture_name(record, view, light), image)
            tell(printable(f"[{number}/{len(chosen)}] {record.part_id}: {record.path.name}.*.png"))
    tell(printable(f"Wrote the views of {len(chosen)} parts to {out}"))


@annotate.command("import")
def import_labels(
    collection: _Collection,
    labels: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LABELS]...", help="Masks, label files, or folders of them."),
    ] = None,
    parts: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Says which parts are good.")
    ] = None,
    rest_good: Annotated[
        bool, typer.Option("--rest-good", help="Unlabelled, unlisted parts have no flaw.")
    ] = False,
    kind: Annotated[str | None, typer.Option(help="Of the masks that are named singly.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop these parts' earlier labels.")
    ] = False,
    mesh: Annotated[
        Path | None, typer.Option(metavar="FILE", help="If the data folder has no copy of it.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For every view's masks, and the pictures.")
    ] = Path("annotated"),
    as_json: JsonOption = False,
) -> None:
    """Carry what is drawn on any view to all the others, and store it for `cell train`."""
    from cell.cli.step_report import conclude
    from cell.cli.trials import refusing_bad_input
    from cell.cli.verdict_text import printable
    from cell.commissioning.annotation.batch import Batch, Options
    from cell.commissioning.annotation.sources import find_sources
    from cell.qualification.known_parts import read_known_parts
    from cell.records.audit import system_account
    from cell.records.reader import Records

    if not (labels or parts or rest_good):
        refuse("give LABELS, --parts or --rest-good")
    with refusing_bad_input(), Records.open(collection) as records:
        sources = find_sources(labels or (), kind)
        if labels and not sources:
            refuse("nothing is drawn in LABELS. Masks in a folder must lie in masks/<kind>/")
        known = read_known_parts(parts) if parts else []
        out.mkdir(parents=True, exist_ok=True)
        batch = Batch(
            records, sources, known, Options(system_account(), out, mesh, replace, rest_good)
        )
        for line in batch.run():
            tell(printable(line))
        fields = {"good": batch.good, "defective": batch.defective, "view_masks": batch.view_masks}
        conclude("Annotation", batch.report(), out / "annotation.png", fields, as_json)
