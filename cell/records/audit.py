"""The audit trail: who did what, and when. The database refuses to change or delete an entry."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cell.records.database import (
    LAST_ID,
    Database,
    from_microseconds,
    span_in_microseconds,
    storable,
    to_microseconds,
)

_PAGE_ROWS = 500


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: datetime
    actor: str
    action: str
    details: Mapping[str, Any]


def append_audit(
    sql: sqlite3.Connection, now: datetime, actor: str, action: str, details: Mapping[str, object]
) -> None:
    """Runs in the transaction that makes the change."""
    sql.execute(
        "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)",
        [to_microseconds(now), storable(actor), action, json.dumps(details)],
    )


def read_audit(
    database: Database,
    *,
    action: str | None = None,
    actor: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    newest_first: bool = False,
    after_id: int | None = None,
) -> Iterator[AuditEntry]:
    """In the order of writing, a page at a time, going on from `after_id`."""
    given = {"action": action, "actor": actor}
    equal = {name: storable(value) for name, value in given.items() if value is not None}
    beyond, direction, first = ("<", "DESC", LAST_ID) if newest_first else (">", "ASC", 0)
    query = (
        f"SELECT * FROM audit WHERE id {beyond} :after "
        "AND happened_us >= :since AND happened_us < :until "
        f"{''.join(f'AND {name} = :{name} ' for name in equal)}"
        f"ORDER BY id {direction} LIMIT {_PAGE_ROWS}"
    )
    values = {**equal, **span_in_microseconds(since, until)}
    values["after"] = first if after_id is None else after_id
    while True:
        with database.reading() as sql:
            page = [
                AuditEntry(id_, from_microseconds(us).astimezone(), who, what, json.loads(details))
                for id_, us, who, what, details in sql.execute(query, values)
            ]
        yield from page
        if len(page) < _PAGE_ROWS:
            return
        values["after"] = page[-1].id
