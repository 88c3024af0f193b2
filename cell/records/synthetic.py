"""Synthetic records in bulk, for timing the queries."""

from datetime import datetime, timedelta
from pathlib import Path

from cell.records import chain
from cell.records.database import Database, to_microseconds


def fill_with_synthetic(
    database: Database, inspections: int, start: datetime, cycle: timedelta
) -> None:
    """Fills an empty database. Open it again afterwards, to restore the write-ahead log."""
    values = {
        "inspections": inspections,
        "start_us": to_microseconds(start),
        "cycle_us": cycle // timedelta(microseconds=1),
    }
    with database.reading() as sql:
        # One transaction this large would take twice the room in the write-ahead log.
        sql.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_size = -100000")
    with database.transaction("store synthetic inspections") as sql:
        for statement in Path(__file__).with_suffix(".sql").read_text(encoding="utf-8").split(";"):
            sql.execute(statement, values)
        chain.link_all(sql)
