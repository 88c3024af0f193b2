"""The audit trail: who did what, and when. The database refuses to change or delete an entry."""

import json
import os
import pwd
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cell.records import chain
from cell.records.database import (
    LAST_ID,
    Database,
    from_microseconds,
    span_in_microseconds,
    storable,
    to_microseconds,
)

PAGE_ROWS = 500
_AT_STATION = " (station)"
"""Follows a person's name where the daemon stores who pressed a button."""


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: datetime
    actor: str
    action: str
    details: Mapping[str, Any]
    altered: bool
    """It is not what was stored."""


def append_audit(
    sql: sqlite3.Connection, now: datetime, actor: str, action: str, details: Mapping[str, object]
) -> None:
    """Runs in the transaction that makes the change."""
    id_ = chain.next_id(sql, chain.AUDIT_ENTRY)
    sql.execute(
        "INSERT INTO audit VALUES (?, ?, ?, ?, ?)",
        [id_, to_microseconds(now), storable(actor), action, json.dumps(details)],
    )
    chain.link(sql, chain.AUDIT_ENTRY, id_)


def write_audit(
    database: Database, now: datetime, actor: str, action: str, details: Mapping[str, object]
) -> None:
    """In a transaction of its own."""
    with database.transaction("extend the audit trail") as sql:
        append_audit(sql, now, actor, action, details)


def write_audit_with_last_inspection(
    database: Database, now: datetime, actor: str, action: str, details: Mapping[str, object]
) -> None:
    """Adds `last_inspection` to the details, which places the entry among the parts."""
    with database.transaction(f"record the {action}") as sql:
        (last,) = sql.execute("SELECT coalesce(max(id), 0) FROM inspections").fetchone()
        append_audit(sql, now, actor, action, {**details, "last_inspection": last})


def latest_audit_id(database: Database, actions: Sequence[str]) -> int:
    """Of the newest entry with any of these actions, or 0."""
    query = "SELECT max((SELECT max(id) FROM audit WHERE action = value)) FROM json_each(?)"
    return int(database.column(query, [json.dumps(actions)])[0] or 0)


def audit_alterations(database: Database, action: str) -> list[str]:
    """Names each entry of this action that was changed, removed or inserted."""
    with database.reading() as sql:
        return chain.alterations_about(sql, chain.AUDIT_ENTRY, action)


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
    matching = {
        "action": "action = :action",
        "actor": f"actor IN (:actor, :actor || '{_AT_STATION}')",
    }
    beyond, direction, first = ("<", "DESC", LAST_ID) if newest_first else (">", "ASC", 0)
    query = (
        f"SELECT * FROM audit WHERE id {beyond} :after "
        "AND happened_us >= :since AND happened_us < :until "
        f"{''.join(f'AND {matching[name]} ' for name in equal)}"
        f"ORDER BY id {direction} LIMIT {PAGE_ROWS}"
    )
    values = {**equal, **span_in_microseconds(since, until)}
    values["after"] = first if after_id is None else after_id
    while True:
        with database.reading() as sql:
            page = [_entry(sql, row) for row in sql.execute(query, values)]
        yield from page
        if len(page) < PAGE_ROWS:
            return
        values["after"] = page[-1].id


def _entry(sql: sqlite3.Connection, row: sqlite3.Row) -> AuditEntry:
    actor, details = row["actor"], json.loads(row["details_json"])
    if actor.endswith(_AT_STATION):
        actor, details = actor.removesuffix(_AT_STATION), {**details, "at": "station"}
    return AuditEntry(
        row["id"],
        from_microseconds(row["happened_us"]).astimezone(),
        actor,
        row["action"],
        details,
        altered=bool(chain.alteration(sql, chain.AUDIT_ENTRY, row["id"])),
    )


def system_account() -> str:
    """The actor for what is done from the command line."""
    # Not from the environment, where anyone can write another's name.
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
