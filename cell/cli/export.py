"""`cell export` and `cell report`: records as files for other people and programs."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption
from cell.cli.output import refuse, refusing, tell
from cell.records.database import local_time
from cell.records.errors import StorageError


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"
    XLSX = "xlsx"


def export(
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .xlsx, .csv or .json file, or standard output."),
    ] = None,
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    format_: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Otherwise by FILE's name, or CSV."),
    ] = None,
    per_defect: Annotated[
        bool, typer.Option("--per-defect", help="A row for each defect, not only the worst.")
    ] = False,
    part: searching.PartOption = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    verdict: searching.VerdictOption = None,
    kind: searching.KindOption = None,
    recipe: searching.RecipeOption = None,
    last: searching.LastOption = None,
) -> None:
    """Write stored inspections as a spreadsheet, CSV or JSON. Works while the cell runs."""
    from cell.records.export import ExportRefused, as_csv, as_json, encoded, write_whole
    from cell.records.reader import Records
    from cell.records.spreadsheet import MAX_ROWS, as_xlsx, require_room

    chosen = format_ or (out.suffix.lower().removeprefix(".") if out else Format.CSV)
    if chosen not in list(Format):
        refuse(f"{out} ends in neither .xlsx, .csv nor .json. Rename it, or add --format")
    if chosen == Format.XLSX and out is None and sys.stdout.isatty():
        refuse("a spreadsheet cannot be shown on a terminal. Add --out FILE.xlsx")
    with refusing(StorageError, ExportRefused), Records.open(data_dir) as records:
        search = searching.parse_search(records, part, since, until, verdict, kind, recipe)
        found = records.search(search, newest_first=last is not None, limit=last)
        pieces: Iterator[str | bytes]
        if chosen == Format.XLSX:
            require_room(records.count(search, min(last or MAX_ROWS + 1, MAX_ROWS + 1)))
            pieces = as_xlsx(found, row_per_defect=per_defect)
        else:
            pieces = as_csv(found, row_per_defect=per_defect) if chosen == "csv" else as_json(found)
        if out:
            write_whole(out, pieces, records.data_dir)
            tell(f"Wrote {out}")
        else:
            sys.stdout.buffer.writelines(encoded(pieces))


def report(
    part: Annotated[
        str | None, typer.Argument(metavar="PART_ID", help="As scanned or generated.")
    ] = None,
    inspection: Annotated[
        int | None, typer.Option("--id", metavar="N", help="Name the part by an inspection's ID.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="An .html file, or a folder to put it in.")
    ] = Path(),
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
) -> None:
    """Write one part's attempts, pictures and reviews as a self-contained HTML file."""
    from cell.records.export import ExportRefused, write_whole
    from cell.records.reader import Records
    from cell.web.part_report import part_report, report_file_name

    if (part is None) == (inspection is None):
        refuse("give either a part ID or --id N")
    if not out.is_dir() and out.suffix.lower() not in {".html", ".htm"}:
        refuse(f"{out} is neither a folder nor the name of an .html file")
    with refusing(StorageError, ExportRefused), Records.open(data_dir) as records:
        if inspection is not None and (record := records.get(inspection)):
            part = record.part_id
        attempts = [] if part is None else records.attempts(part.strip())
        if not attempts:
            missing = f"inspection {inspection}" if part is None else f"part {part!r}"
            advice = "`cell results` lists what it holds"
            if part and part.isdecimal():
                advice = f"For the inspection of that number, write --id {part}"
            refuse(f"{data_dir} holds no verdict on {missing}. {advice}")
        file = out / report_file_name(attempts) if out.is_dir() else out
        page = part_report(records, attempts, local_time())
        write_whole(file, [page], records.data_dir)
    tell(f"Wrote {file}")
