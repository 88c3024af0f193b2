"""CSV files, as spreadsheets save them in any country."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from models.data.images import DataError, read_limited
from models.data.names import plain

MAX_TABLE_MB = 50
MAX_LINES = 500_000
_MAX_ROWS_ABOVE = 1000
"""Of titles and notes, before the header."""

Row = tuple[int, list[str]]
"""A line number, and that line's cells."""
Columns = Mapping[str, Sequence[str]]
"""The other names that each may have."""


def readings(path: Path) -> Iterator[list[Row]]:
    """Its rows that are not empty, under each separator in turn. Only a header shows which fits."""
    try:
        text = io.StringIO(read_limited(path, MAX_TABLE_MB).decode("utf-8-sig"), newline=None)
        if text.getvalue().count("\n") > MAX_LINES:
            raise DataError(f"{path}: larger than the limit, {MAX_LINES:,} lines")
        for separator in ",;\t|":
            text.seek(0)
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            yield [(line, cells) for line, cells in rows if any(cells)]
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text. Save it as CSV UTF-8") from None
    except csv.Error as error:
        raise DataError(f"{path}: not a CSV file ({error})") from None


def read_rows(path: Path, columns: Columns, needed: Sequence[str]) -> tuple[list[str], list[Row]]:
    """The header in the columns' own names, and the rows under it. Raises DataError."""
    for rows in readings(path):
        for position, (_, titles) in enumerate(rows[:_MAX_ROWS_ABOVE]):
            header = _header(titles, columns)
            if not set(needed) <= set(header):
                continue
            if repeated := [name for name in columns if header.count(name) > 1]:
                raise DataError(f"{path}: two columns are named {repeated[0]}")
            # Tables that were pasted together repeat their header.
            if below := [row for row in rows[position + 1 :] if row[1] != titles]:
                return header, below
    raise DataError(f"{path}: no rows under a header with the columns {' and '.join(needed)}")


def _header(titles: list[str], columns: Columns) -> list[str]:
    header = [plain(title) for title in titles]
    for column, aliases in columns.items():
        found = [title for title in header if title in aliases]
        if column not in header and len(found) == 1:
            header[header.index(found[0])] = column
    return header
