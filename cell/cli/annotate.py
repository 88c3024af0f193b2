"""`cell annotate`: pictures out to a label tool, and what was drawn on them back in."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import refuse, refusing_bad_files, tell_printable
from cell.records.audit import system_account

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
    from cell.commissioning.annotation.pictures import export_pictures
    from cell.records.reader import Records
    from models.data.images import DataError

    with refusing_bad_files(DataError), Records.open(collection) as records:
        count = export_pictures(records, part_ids or (), out, tell_printable)
    tell_printable(f"Wrote the views of {count} parts to {out}")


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
    """Transfer what is drawn on any view to all the others, and store it for `cell train`."""
    from cell.cli.step_report import conclude
    from cell.commissioning.annotation.labelling import ImportOptions, LabelImport
    from cell.records.reader import Records

    if not (labels or parts or rest_good):
        refuse("give LABELS, --parts or --rest-good")
    options = ImportOptions(system_account(), out, kind, mesh, replace, rest_good)
    with refusing_bad_files(), Records.open(collection) as records:
        job = LabelImport(records, labels or (), parts, options)
        for line in job.run():
            tell_printable(line)
        fields = {"good": job.good, "defective": job.defective, "view_masks": job.view_masks}
        conclude("Annotation", job.report(), out / "annotation.png", fields, as_json)
