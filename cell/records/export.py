"""Records as a CSV table or a JSON array, produced piece by piece so that memory stays flat."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from cell.inspection.paint_figures import FIGURES
from cell.records.record import Record, record_to_json

_OWN = (
    *("id", "uid", "part_id", "attempt", "time", "verdict", "reason", "error_code", "score"),
    *("cycle_s", "views", "simulated", "provenance", "source", "recipe"),
)
_OF_DEFECT = "kind", "face", "x", "y", "size", "unit", "depth_um", "confidence", "zone"
_OF_REVIEW = "decision", "reviewer", "time", "reason"
_HASHES = "recipe_sha256", "calibration_sha256", "bundle_sha256"
COLUMNS = (
    *_OWN,
    *("uncovered_mm2", "defects", "defect_kinds"),
    *(f"defect_{name}" for name in _OF_DEFECT),
    *(f"review_{name}" for name in _OF_REVIEW),
    *_HASHES,
    *("defect_height_um", "inspected_share", "exclusions"),
    "altered",
    *(f"paint_{name}" for name in FIGURES),
    "paint_zones",
)
# Some spreadsheets also take the full-width forms for a formula.
_FORMULA_SIGNS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
_BYTE_ORDER_MARK = "\ufeff"
"""Without it, Excel does not read the file as UTF-8."""


class ExportRefused(Exception):
    """No file was written. The message says why."""


def table_rows(
    records: Iterable[Record], row_per_defect: bool
) -> Iterator[tuple[Record, list[object]]]:
    """A row per inspection, with its worst defect; or per defect, and one for a part with none."""
    for record in records:
        fields = record_to_json(record)
        fields["time"] = record.started_at
        defects, review = fields["defects"], vars(record.review) if record.review else {}
        kinds = " ".join(dict.fromkeys(defect["kind"] for defect in defects))
        uncovered = fields["uncovered_mm2"]
        exclusions = "; ".join(map(str, record.inspected.exclusions))
        paint = fields["paint"] or {"part": {}, "zones": {}}
        for defect in (defects if row_per_defect else defects[:1]) or [{}]:
            cells = [
                *itemgetter(*_OWN)(fields),
                *(sum(uncovered.values()) if uncovered else None, len(defects), kinds),
                *map(defect.get, _OF_DEFECT),
                *map(review.get, _OF_REVIEW),
                *itemgetter(*_HASHES)(fields),
                *(defect.get("height_um"), record.inspected.share, exclusions),
                record.altered,
                *map(paint["part"].get, FIGURES),
                json.dumps(paint["zones"]) if paint["zones"] else None,
            ]
            yield record, cells


def as_csv(records: Iterable[Record], *, row_per_defect: bool = False) -> Iterator[str]:
    """The times come again at the end, since a spreadsheet takes one with an offset for text."""
    yield _BYTE_ORDER_MARK + _line([*COLUMNS, "local_time", "review_local_time"])
    for record, cells in table_rows(records, row_per_defect):
        times = record.started_at, record.review and record.review.time
        yield _line([*cells, *(time and f"{time:%Y-%m-%d %H:%M:%S}" for time in times)])


def as_json(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for number, record in enumerate(records):
        yield (",\n" if number else "\n") + json.dumps(record_to_json(record))
    yield "\n]\n"


def encoded(pieces: Iterable[str | bytes]) -> Iterator[bytes]:
    return (piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def write_whole(file: Path, pieces: Iterable[str | bytes], data_dir: Path) -> None:
    """Whole or not at all, since a file that stopped halfway would pass for a complete one."""
    if file.resolve().is_relative_to(data_dir):
        raise ExportRefused(f"{file} is inside the data folder. Choose another place with --out")
    if file.exists() and not file.is_file():
        raise ExportRefused(f"{file} is not a plain file")
    try:
        with TemporaryDirectory(prefix=".partial-", dir=file.parent) as scratch:
            partial = Path(scratch, "file")
            with partial.open("wb") as stream:
                stream.writelines(encoded(pieces))
            partial.replace(file)
    except OSError as error:
        raise ExportRefused(f"cannot write {file}: {error.strerror}") from error


def _line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_inert, cells))
    return line.getvalue()


def _inert(cell: object) -> object:
    """A leading apostrophe keeps text from being run as a formula. Removing one undoes it."""
    if isinstance(cell, datetime):
        return cell.isoformat(timespec="microseconds")
    if not isinstance(cell, str):
        return cell
    risky = cell.lstrip().startswith(_FORMULA_SIGNS) or cell.startswith(("'", "\t", "\r", "\n"))
    return f"'{cell}" if risky else cell
