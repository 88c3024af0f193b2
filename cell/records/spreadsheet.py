"""Records as an XLSX workbook. Its cells have types, so they read the same in every locale."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from cell.records.database import storable
from cell.records.export import COLUMNS, ExportRefused, table_rows
from cell.records.record import Record

MAX_ROWS = 200_000
"""A workbook is put together in temporary files, which take about 2 kB for each row."""
MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_HEADER = (*COLUMNS, "utc_offset_h")
# A date or a number that is wider than its column shows as ###.
_WIDTHS = {"part_id": 36, "time": 20, "review_time": 20, "reason": 40, "review_reason": 30}
_LEAST_WIDTH = 10
_PIECE_BYTES = 2**14


def require_room(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ExportRefused(
            f"A spreadsheet takes {MAX_ROWS:,} rows at most. Choose a shorter span, or CSV"
        )


def as_xlsx(records: Iterable[Record], *, row_per_defect: bool = False) -> Iterator[bytes]:
    """The CSV's rows. Pieces are empty until the last row, so that the consumer can give up."""
    try:
        with TemporaryDirectory(prefix="cell-export-") as scratch:
            file = Path(scratch, "book.xlsx")
            yield from _write(file, records, row_per_defect)
            with file.open("rb") as stream:
                while piece := stream.read(_PIECE_BYTES):
                    yield piece
    except (OSError, FileCreateError) as error:
        raise ExportRefused(f"The spreadsheet could not be put together: {error}") from error


def _write(file: Path, records: Iterable[Record], row_per_defect: bool) -> Iterator[bytes]:
    book = Workbook(file, {"constant_memory": True, "tmpdir": str(file.parent)})
    sheet = book.add_worksheet("Inspections")
    as_time = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
    # Not the workbook's own context, which would finish a file that nobody wants any more.
    with closing(sheet.row_data_fh):
        for column, name in enumerate(_HEADER):
            sheet.set_column(column, column, _WIDTHS.get(name, max(len(name) + 4, _LEAST_WIDTH)))
        sheet.write_row(0, 0, _HEADER, book.add_format({"bold": True}))
        row = 0
        for row, (record, cells) in enumerate(table_rows(records, row_per_defect), 1):
            require_room(row)
            offset_h = (record.started_at.utcoffset() or timedelta()) / timedelta(hours=1)
            for column, cell in enumerate([*cells, offset_h]):
                match cell:
                    case None | "":
                        pass
                    case str():
                        sheet.write_string(row, column, storable(cell))
                    case datetime():
                        wall_time = cell.replace(tzinfo=None, microsecond=0)
                        sheet.write_datetime(row, column, wall_time, as_time)
                    case _:
                        sheet.write(row, column, cell)
            yield b""
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row, len(_HEADER) - 1)
        book.close()
