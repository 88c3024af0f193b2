"""A person's decision on a part, and whether the part is released. No verdict ever changes."""

import json
import re
import sqlite3
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from cell.inspection.judgement import Verdict
from cell.records import chain
from cell.records.audit import append_audit
from cell.records.database import LAST_ID, local_time, storable, to_microseconds
from cell.records.errors import RESTORE
from cell.records.outbox import enqueue
from cell.records.reader import Records, review_of
from cell.records.record import Decision, Record, Review, record_to_message, review_to_json

MAX_NAME_LENGTH = 128
MAX_REASON_LENGTH = 1000


@dataclass(frozen=True)
class ReleaseStatus:
    """Whether a part is released, after all its attempts and the decisions on them."""

    released: bool
    review: Review | None
    """The decision that settles it. Without one, the latest verdict does."""
    alterations: Sequence[str] = ()
    """What has changed in the part's records since they were stored. Any bars its release."""


def release_status(records: Records, attempts: Sequence[Record]) -> ReleaseStatus:
    """`attempts` are all of one part's, oldest first."""
    if alterations := records.alterations(attempts[-1].part_id):
        return ReleaseStatus(False, None, alterations)
    return stated_release_status(attempts)


def stated_release_status(attempts: Sequence[Record]) -> ReleaseStatus:
    """What the records say, without checking them against the chain of hashes."""
    latest = attempts[-1]
    rejections = [r.review for r in attempts if r.review and r.review.decision is Decision.REJECT]
    if latest.review:
        later = [rejection for rejection in rejections if rejection.id > latest.review.id]
        deciding = later[0] if later else latest.review
        return ReleaseStatus(deciding.decision is Decision.ACCEPT, deciding)
    # The retest rule allows no OK after a rejection, so any rejection came after this OK.
    if latest.verdict is Verdict.OK and rejections:
        return ReleaseStatus(False, rejections[0])
    return ReleaseStatus(latest.verdict is Verdict.OK, None)


def is_rejected(records: Records, part_id: str) -> bool:
    """Whether the decision that settles the part is a rejection."""
    attempts = records.attempts(part_id)
    review = stated_release_status(attempts).review if attempts else None
    return review is not None and review.decision is Decision.REJECT


class ReviewRefused(Exception):
    """Nothing was stored. The message tells the reviewer why."""


class AlreadyDecided(ReviewRefused):
    """It takes `overrule`, which each interface offers in its own way."""


class Reviews:
    """`add` needs `Records.open(..., writable=True)` or a store's records; no daemon lock."""

    def __init__(self, records: Records, clock: Callable[[], datetime] = local_time) -> None:
        self._records, self._database, self._clock = records, records.database, clock

    def add(
        self,
        inspection_id: int,
        decision: Decision,
        reviewer: str,
        reason: str,
        *,
        overrule: bool = False,
    ) -> Record:
        """Commits the decision with its audit entry, and a message to wherever the result went.

        Replacing a decision takes `overrule`, so that a stale page cannot do it unawares.
        """
        reviewer = _required_text("reviewer's name", reviewer, MAX_NAME_LENGTH)
        reason = _required_text("reason", reason, MAX_REASON_LENGTH)
        with self._database.transaction("store a review") as sql:
            record = self._records.get(inspection_id)
            if record is None:
                raise ReviewRefused(f"No inspection {inspection_id} has a verdict")
            if record.review and not overrule:
                raise AlreadyDecided(
                    f"{record.review.reviewer} has already {record.review.decision}ed inspection "
                    f"{record.id}"
                )
            if decision == Decision.ACCEPT:
                for problem in self._records.alterations(record.part_id):
                    raise ReviewRefused(f"{problem}, so this part cannot be accepted. {RESTORE}")
                self._refuse_outdated_acceptance(sql, record)
            now, id_ = self._clock(), chain.next_id(sql, chain.REVIEW)
            sql.execute(
                "INSERT INTO reviews VALUES (?, ?, ?, ?, ?, ?)",
                [id_, record.id, to_microseconds(now), reviewer, decision, reason],
            )
            chain.link(sql, chain.REVIEW, id_)
            details = {"inspection": record.id, "part_id": record.part_id}
            details |= {"verdict": record.verdict, "decision": decision, "reason": reason}
            append_audit(sql, now, reviewer, "review", details)
            reviewed = self._records.get(record.id)
            assert reviewed is not None
            _announce(sql, reviewed, now)
            return reviewed

    def identify(self, typed: str, part_id: str | None = None) -> int:
        """The inspection's ID that a person typed, who may have named its part too.

        A part's serial number, taken for an inspection's ID, would release some other part.
        """
        number = int(typed) if re.fullmatch(r"[0-9]{1,18}", typed) else None
        record = None if number is None else self._records.get(number)
        if record and part_id is not None and record.part_id != part_id.strip():
            raise ReviewRefused(
                f"inspection {number} is of part {record.part_id!r}, not of {part_id!r}"
            )
        confirmed = record and (part_id is not None or record.part_id == typed)
        if not confirmed and (attempts := self._records.attempts(typed)):
            ids = " or ".join(str(attempt.id) for attempt in attempts)
            advice = f". If you do mean inspection {number}, name its part with --part"
            raise ReviewRefused(
                f"{typed!r} is a part's ID. Give its inspection: {ids}{advice if record else ''}"
            )
        if number is None:
            raise ReviewRefused(f"{typed!r} is not an inspection's ID. `cell results` lists them")
        return number

    def history(self, inspection_id: int) -> list[Review]:
        """Oldest first."""
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT *, id AS review_id, reason AS review_reason "
                "FROM reviews JOIN starts USING (inspection_id) WHERE inspection_id = ? "
                "ORDER BY id",
                [inspection_id],
            )
            return list(map(review_of, rows))

    def waiting(self, *, after_id: int = 0, limit: int = 50) -> list[Record]:
        """REVIEW verdicts that nobody has decided on, oldest first."""
        query = "SELECT inspection_id FROM review_queue WHERE inspection_id > ? ORDER BY 1 LIMIT ?"
        return self._records.load(self._database.column(query, [min(after_id, LAST_ID), limit]))

    def count_waiting(self) -> int:
        return int(self._database.column("SELECT count(*) FROM review_queue")[0])

    def _refuse_outdated_acceptance(self, sql: sqlite3.Connection, record: Record) -> None:
        """An acceptance releases the part, so it may not overtake a later attempt's finding."""
        under_way = "SELECT 1 FROM inspections WHERE part_id = ? AND +verdict IS NULL"
        if sql.execute(under_way, [record.part_id]).fetchone():
            raise ReviewRefused("This part is being inspected again. Wait for that verdict")
        attempts = [
            replace(attempt, review=None) if attempt.id == record.id else attempt
            for attempt in self._records.attempts(record.part_id)
        ]
        if attempts[-1].id != record.id and not release_status(self._records, attempts).released:
            raise ReviewRefused(
                f"This part was inspected again, and inspection {attempts[-1].id} has not "
                "released it. Accept that one first"
            )


def _required_text(what: str, text: str, max_length: int) -> str:
    text = text.strip()
    if not 0 < len(text) <= max_length:
        raise ReviewRefused(f"The {what} must have 1 to {max_length} characters")
    return storable(text)


def _announce(sql: sqlite3.Connection, record: Record, now: datetime) -> None:
    assert record.review is not None
    (destinations,) = sql.execute(
        "SELECT destinations_json FROM starts WHERE inspection_id = ?", [record.id]
    ).fetchone()
    payload = record_to_message(record) | {"review": review_to_json(record.review)}
    enqueue(sql, json.loads(destinations), str(uuid.uuid4()), "review", payload, record.id, now)
