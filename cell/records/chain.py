"""A chain of hashes over the rows that are final, so that one which changes later can be named.

A link holds its row's hash, and a hash of itself and the link before. There is no key: whoever
rewrites a row and every link after it is found only by a head that was kept elsewhere.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_FIRST = bytes(32)
_CHANGED = "was altered after it was stored"
_REMOVED = "was removed, or has lost a row"
_UNLINKED = "is not in the chain: it was inserted, or its link was removed"


@dataclass(frozen=True)
class ChainSubject:
    """A kind of row. Stored hashes rest on `name` and on what `content` selects: change neither."""

    name: str
    title: str
    table: str
    content: tuple[str, ...]
    """Queries by ID. The first gives one row, which begins with what the row is about."""
    final: str = "TRUE"
    """Which of the table's rows have a link."""
    ids_about: str = ""
    """The IDs of those about `:about`, by the indexes that the rest of the program reads."""


OUTCOME = ChainSubject(
    "outcome",
    "Inspection",
    "inspections",
    (
        """
        SELECT part_id, attempt, started_us, verdict, i.recipe, provenance,
            uid, utc_offset_s, folder, source, devices_json, destinations_json, rules_version,
            recipe_sha256, calibration_sha256, bundle_sha256,
            finished_us, cycle_s, judged, held_by, interrupted, error_code, score, reason,
            findings_json, pictures_json
        FROM inspections i CROSS JOIN outcomes o ON o.inspection_id = i.id
        CROSS JOIN starts s ON s.inspection_id = i.id CROSS JOIN setups ON setups.id = setup_id
        WHERE i.id = ?
        """,
        "SELECT position, side, view, file, sha256 FROM captures "
        "WHERE inspection_id = ? ORDER BY position",
        "SELECT position, kind, started_us, verdict, recipe, face, x, y FROM defects "
        "WHERE inspection_id = ? ORDER BY position, kind",
    ),
    final="verdict IS NOT NULL",
    ids_about="SELECT id FROM inspections INDEXED BY inspections_by_part "
    "WHERE part_id = :about AND verdict IS NOT NULL",
)
REVIEW = ChainSubject(
    "review",
    "Review",
    "reviews",
    (
        "SELECT (SELECT part_id FROM inspections WHERE id = inspection_id), "
        "inspection_id, reviewed_us, reviewer, decision, reason FROM reviews WHERE id = ?",
    ),
    ids_about="SELECT r.id FROM inspections i INDEXED BY inspections_by_part "
    "CROSS JOIN reviews r ON inspection_id = i.id WHERE part_id = :about",
)
LABELLING = ChainSubject(
    "labelling",
    "Labelling",
    "labels",
    ("SELECT NULL, inspection_id, face, files_json FROM labels WHERE id = ?",),
)
AUDIT_ENTRY = ChainSubject(
    "audit",
    "Audit entry",
    "audit",
    ("SELECT action, happened_us, actor, details_json FROM audit WHERE id = ?",),
    ids_about="SELECT id FROM audit WHERE action = :about",
)
MESSAGE = ChainSubject(
    "message",
    "Message",
    "outbox",
    (
        "SELECT NULL, message_id, destination, topic, inspection_id, created_us, payload_json "
        "FROM outbox WHERE sequence = ?",
    ),
    final="inspection_id IS NOT NULL",
)
_SUBJECTS = {each.name: each for each in (OUTCOME, REVIEW, LABELLING, AUDIT_ENTRY, MESSAGE)}

# Rows older than the chain may have changed before they were linked, but this rule always held.
_CONTRADICTED = """
SELECT 1 FROM inspections JOIN outcomes ON inspection_id = id WHERE id = ?
    AND verdict IS NOT iif(judged = 'OK' AND held_by IS NOT NULL, 'REVIEW', judged)
"""
_LAST_LINK_ID = """
SELECT max(coalesce((SELECT max(id) FROM chain), 0),
    coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'chain'), 0))
"""


def next_id(sql: sqlite3.Connection, subject: ChainSubject) -> int:
    """Never that of a removed row, whose link goes on naming it."""
    query = (
        f"SELECT (SELECT max(rowid) FROM {subject.table}), "
        "(SELECT max(row_id) FROM chain WHERE subject = ?)"
    )
    return 1 + max(int(last or 0) for last in sql.execute(query, [subject.name]).fetchone())


def link(sql: sqlite3.Connection, subject: ChainSubject, row_id: int) -> None:
    """Runs in the transaction that stores the row, once the row is complete."""
    content = _content(sql, subject, row_id)
    about = content[0][0][0] if content[0] else None
    id_ = sql.execute(_LAST_LINK_ID).fetchone()[0] + 1
    fields = (id_, subject.name, row_id, about, _sha256(content))
    sha256 = _sha256([head(sql), *fields])
    sql.execute("INSERT INTO chain VALUES (?, ?, ?, ?, ?, ?)", [*fields, sha256])


def link_all(sql: sqlite3.Connection) -> None:
    """Begins the chain of a database that has none, with its rows as they are."""
    for subject in _SUBJECTS.values():
        query = f"SELECT rowid FROM {subject.table} WHERE {subject.final} ORDER BY rowid"
        for (row_id,) in sql.execute(query):
            link(sql, subject, row_id)


def head(sql: sqlite3.Connection) -> bytes:
    """The last link's hash, which stands for all that is stored so far."""
    last = sql.execute("SELECT sha256 FROM chain ORDER BY id DESC LIMIT 1").fetchone()
    return bytes(last[0]) if last else _FIRST


def passes_through(sql: sqlite3.Connection, earlier_head: bytes) -> bool:
    query = "SELECT 1 FROM chain WHERE sha256 = ? ORDER BY id DESC LIMIT 1"
    return earlier_head == _FIRST or sql.execute(query, [earlier_head]).fetchone() is not None


def alteration(sql: sqlite3.Connection, subject: ChainSubject, row_id: int) -> str | None:
    """How a row differs from what was stored, if it does."""
    query = "SELECT row_sha256 FROM chain WHERE subject = ? AND row_id = ?"
    linked = sql.execute(query, [subject.name, row_id]).fetchone()
    if linked is None:
        return f"{subject.title} {row_id} {_UNLINKED}"
    return _difference(sql, subject, row_id, linked[0])


def alterations_about(sql: sqlite3.Connection, subject: ChainSubject, about: str) -> list[str]:
    """Of one part's outcomes or reviews, or of one action's audit entries."""
    # One statement, so that both lists are of one moment.
    rows = sql.execute(
        f"SELECT id, max(listed) FROM (SELECT id, TRUE AS listed FROM ({subject.ids_about}) "
        "UNION ALL SELECT row_id, FALSE FROM chain INDEXED BY chain_by_about "
        "WHERE subject = :subject AND about = :about) GROUP BY id",
        {"subject": subject.name, "about": about},
    ).fetchall()
    found = []
    for row_id, listed in rows:
        if problem := alteration(sql, subject, row_id):
            found.append(problem)
        elif not listed:
            found.append(f"{subject.title} {row_id} is missing from the database's index")
    return found


def part_alterations(sql: sqlite3.Connection, part_id: str) -> list[str]:
    """Of everything that a retest or a release of this part rests on."""
    return [*alterations_about(sql, OUTCOME, part_id), *alterations_about(sql, REVIEW, part_id)]


def all_alterations(sql: sqlite3.Connection) -> Iterator[str]:
    """Reads every link and its row. Others may go on writing meanwhile."""
    (last_id,) = sql.execute(_LAST_LINK_ID).fetchone()
    before_id, before = 0, _FIRST
    for *fields, sha256 in sql.execute("SELECT * FROM chain ORDER BY id"):
        id_, name, row_id, _, row_sha256 = fields
        subject = _SUBJECTS.get(name)
        if id_ != before_id + 1:
            yield _gap(before_id + 1, id_ - 1)
        elif sha256 != _sha256([before, *fields]):
            yield f"The chain breaks at link {id_} ({name} {row_id}): it or the last was rewritten"
        if subject and (problem := _difference(sql, subject, row_id, row_sha256)):
            yield problem
        before_id, before = id_, sha256
    if before_id < last_id:
        yield _gap(before_id + 1, last_id)
    for subject in _SUBJECTS.values():
        unlinked = sql.execute(
            f"SELECT rowid FROM {subject.table} AS stored WHERE {subject.final} AND NOT EXISTS "
            "(SELECT 1 FROM chain WHERE subject = ? AND row_id = stored.rowid) ORDER BY rowid",
            [subject.name],
        )
        yield from (f"{subject.title} {row_id} {_UNLINKED}" for (row_id,) in unlinked)


def _gap(first_id: int, last_id: int) -> str:
    links = f"link {last_id}" if first_id >= last_id else f"links {first_id} to {last_id}"
    return f"The chain has lost {links}"


def _difference(
    sql: sqlite3.Connection, subject: ChainSubject, row_id: int, row_sha256: bytes
) -> str | None:
    content = _content(sql, subject, row_id)
    if not content[0]:
        return f"{subject.title} {row_id} {_REMOVED}"
    if _sha256(content) != row_sha256 or (
        subject is OUTCOME and sql.execute(_CONTRADICTED, [row_id]).fetchone()
    ):
        return f"{subject.title} {row_id} {_CHANGED}"
    return None


def _content(
    sql: sqlite3.Connection, subject: ChainSubject, row_id: int
) -> list[list[tuple[Any, ...]]]:
    return [list(map(tuple, sql.execute(query, [row_id]))) for query in subject.content]


def _sha256(values: object) -> bytes:
    return hashlib.sha256(json.dumps(values, default=bytes.hex).encode()).digest()
