"""Messages owed to other systems: one queue per destination, in the records' database."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from cell.records.database import Database, storable, to_microseconds


class Delivery(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Message:
    sequence: int
    """Its place in the outbox; a stable ID for protocols that want a number."""
    id: str
    """The same on every attempt and at every destination, so receivers can drop repeats."""
    destination: str
    topic: str
    payload: Mapping[str, Any]
    state: Delivery
    attempts: int
    problem: str | None
    """What went wrong on the latest attempt."""


def enqueue(
    sql: sqlite3.Connection,
    destinations: Iterable[str],
    message_id: str,
    topic: str,
    payload: Mapping[str, Any],
    inspection_id: int | None,
    now: datetime,
) -> None:
    """Runs in the transaction that stores the fact which the message reports."""
    message = (message_id, topic, json.dumps(payload), inspection_id, to_microseconds(now))
    sql.executemany(
        "INSERT INTO outbox (destination, message_id, topic, payload_json, inspection_id, "
        "created_us) VALUES (?, ?, ?, ?, ?, ?)",
        [(destination, *message) for destination in destinations],
    )


class Outbox:
    def __init__(self, database: Database, clock: Callable[[], datetime]) -> None:
        self._database = database
        self._clock = clock

    def next_pending(self, destination: str) -> Message | None:
        return next(iter(self._undelivered(destination, Delivery.PENDING, 1)), None)

    def rejected(self, destination: str, limit: int = 100) -> list[Message]:
        return self._undelivered(destination, Delivery.REJECTED, limit)

    def of_inspection(self, inspection_id: int) -> list[Message]:
        return self._select("inspection_id = ? ORDER BY sequence", inspection_id)

    def backlog(self) -> dict[str, int]:
        """How many messages are pending, for each destination that has any."""
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT destination, count(*) FROM outbox "
                "WHERE state != 'delivered' AND state = 'pending' GROUP BY destination"
            )
            return dict(map(tuple, rows))

    def note_attempt(self, sequence: int, state: Delivery, problem: str | None = None) -> None:
        with self._database.transaction("note a delivery") as sql:
            sql.execute(
                "UPDATE outbox SET state = ?, problem = ?, attempted_us = ?, "
                "attempts = attempts + 1 WHERE sequence = ?",
                [state, problem and storable(problem), to_microseconds(self._clock()), sequence],
            )

    def resend(self, sequence: int) -> bool:
        """Puts a rejected message back in its queue, under its old ID. False for any other."""
        with self._database.transaction("resend a message") as sql:
            update = "UPDATE outbox SET state = 'pending' WHERE sequence = ? AND state = 'rejected'"
            return sql.execute(update, [sequence]).rowcount == 1

    def _undelivered(self, destination: str, state: Delivery, limit: int) -> list[Message]:
        # SQLite uses a partial index only where the query repeats its condition.
        return self._select(
            "state != 'delivered' AND destination = ? AND state = ? ORDER BY sequence LIMIT ?",
            destination,
            state,
            limit,
        )

    def _select(self, condition: str, *values: object) -> list[Message]:
        with self._database.reading() as sql:
            return [
                Message(
                    row["sequence"],
                    row["message_id"],
                    row["destination"],
                    row["topic"],
                    json.loads(row["payload_json"]),
                    Delivery(row["state"]),
                    row["attempts"],
                    row["problem"],
                )
                for row in sql.execute(f"SELECT * FROM outbox WHERE {condition}", values)
            ]
