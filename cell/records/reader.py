"""Reading and searching records. It takes no lock, so it works beside a running daemon."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from cell.configuration.inspected import Exclusion, InspectedSurface
from cell.inspection.judgement import Explanation, Finding, Verdict
from cell.inspection.paint_figures import Paint
from cell.records import chain
from cell.records.database import (
    FILE_NAME,
    LAST_ID,
    Database,
    from_microseconds,
    has_database,
    span_in_microseconds,
    storable,
)
from cell.records.errors import StorageError, storage_errors
from cell.records.layout import FRAMES
from cell.records.part_search import part_match
from cell.records.picture_files import FaceFiles
from cell.records.record import Decision, Outcome, Record, Review
from cell.records.setups import Setup, kept_surface, load_setup
from drivers.device import Provenance

PAGE_ROWS = 500
_OF_DAMAGED_RECIPE = InspectedSurface(
    None, (Exclusion("unknown", None, "the stored recipe cannot be read"),)
)
_SELECT_RECORDS = """
SELECT *, (SELECT count(view) FROM captures WHERE inspection_id = i.id) AS views,
    v.id AS review_id, v.reason AS review_reason
FROM inspections i
JOIN outcomes o ON o.inspection_id = i.id
JOIN starts s ON s.inspection_id = i.id
JOIN setups ON setups.id = s.setup_id
LEFT JOIN frame_removals r ON r.inspection_id = i.id
LEFT JOIN reviews v ON v.id = (SELECT max(id) FROM reviews WHERE inspection_id = i.id)
WHERE i.id IN (SELECT value FROM json_each(?))
"""
_LATEST_CAPTURE = """
SELECT folder, file, sha256 FROM captures JOIN starts USING (inspection_id)
WHERE inspection_id = (SELECT max(id) FROM inspections WHERE verdict IS NULL)
ORDER BY position DESC LIMIT 1
"""


@dataclass(frozen=True)
class Search:
    """A record must meet every condition that is given."""

    part_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Of the inspection's start; `since` is included and `until` is not."""
    verdict: Verdict | None = None
    kind: str | None = None
    recipe: str | None = None
    part_like: str | None = None
    """The beginning of the part's ID, or the serial at its end, in any letter case."""


class Records:
    def __init__(self, data_dir: Path, database: Database) -> None:
        self.data_dir = data_dir
        self.database = database
        self._surfaces: dict[str, InspectedSurface] = {}

    @classmethod
    def open(cls, data_dir: Path, *, writable: bool = False) -> Self:
        """`writable` allows short transactions beside the daemon's, such as a review."""
        with storage_errors(f"open {data_dir}"):
            data_dir = data_dir.resolve()
            if not has_database(data_dir):
                raise StorageError(
                    f"{data_dir} holds no records: {FILE_NAME} is missing or empty",
                    "Name the data folder that the cell or the demo ran with",
                )
        return cls(data_dir, Database(data_dir, writable=writable))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def get(self, inspection_id: int) -> Record | None:
        """None until the inspection has an outcome."""
        return next(iter(self.load([inspection_id])), None)

    def attempts(self, part_id: str) -> list[Record]:
        """The part's finished inspections, oldest first."""
        return list(self.search(Search(part_id)))

    def from_source(self, source: str) -> list[Record]:
        """The finished inspections of one photograph or batch, oldest first."""
        query = "SELECT inspection_id FROM starts WHERE source = ?"
        return self.load(self.database.column(query, [source]))

    def ids_from_sources(self, prefix: str, recipe: str, after_id: int) -> list[int]:
        """Of a recipe's inspections, finished or not, whose source begins so."""
        query = (
            "SELECT id FROM inspections CROSS JOIN starts ON inspection_id = id "
            "WHERE id > ? AND recipe = ? AND instr(source, ?) = 1"
        )
        return self.database.column(query, [after_id, recipe, prefix])

    def latest_capture(self) -> tuple[Path, str] | None:
        """The file and hash of the newest capture of the part that is being inspected."""
        with self.database.reading() as sql:
            row = sql.execute(_LATEST_CAPTURE).fetchone()
        if row is None:
            return None
        return self.data_dir / row["folder"] / FRAMES / row["file"], row["sha256"]

    def setup(self, setup_id: int) -> Setup:
        with self.database.reading() as sql:
            return load_setup(sql, self.data_dir, setup_id)

    def latest_setup(self, recipe: str) -> Setup:
        """Of a recipe that these records name."""
        with self.database.reading() as sql:
            (id_,) = sql.execute("SELECT max(id) FROM setups WHERE recipe = ?", [recipe]).fetchone()
            return load_setup(sql, self.data_dir, id_)

    def setup_with(self, recipe_sha256: str) -> Setup | None:
        with self.database.reading() as sql:
            query = "SELECT max(id) FROM setups WHERE recipe_sha256 = ?"
            (id_,) = sql.execute(query, [storable(recipe_sha256)]).fetchone()
            return None if id_ is None else load_setup(sql, self.data_dir, id_)

    def capture_hashes(self, record: Record) -> dict[str, str]:
        """By file name, in the order that they were taken."""
        with self.database.reading() as sql:
            query = "SELECT file, sha256 FROM captures WHERE inspection_id = ? ORDER BY position"
            return dict(map(tuple, sql.execute(query, [record.id])))

    def picture_files(self, record: Record) -> dict[str, FaceFiles]:
        """By face."""
        with self.database.reading() as sql:
            query = "SELECT pictures_json FROM outcomes WHERE inspection_id = ?"
            pictures = json.loads(sql.execute(query, [record.id]).fetchone()[0])
        return {face: FaceFiles.listed(record.path, entry) for face, entry in pictures.items()}

    def alterations(self, part_id: str) -> list[str]:
        """Names each of the part's outcomes and reviews that was changed, removed or inserted."""
        with self.database.reading() as sql:
            return chain.part_alterations(sql, part_id)

    def unfinished(self) -> list[int]:
        """Inspections under way, or cut short by a crash that no daemon has yet seen."""
        return self.database.column("SELECT id FROM inspections WHERE verdict IS NULL")

    def search(
        self,
        search: Search,
        *,
        newest_first: bool = False,
        after_id: int | None = None,
        limit: int | None = None,
    ) -> Iterator[Record]:
        """Finished inspections in the order that they began, going on from `after_id`.

        Each page is a query of its own, so a slow consumer holds no snapshot open.
        """
        low, high = 0, LAST_ID
        query, values = _id_query(search, newest_first)
        remaining = LAST_ID if limit is None else limit
        while remaining > 0:
            if after_id is not None and newest_first:
                high = min(high, after_id - 1)
            elif after_id is not None:
                low = max(low, after_id + 1)
            rows = min(remaining, PAGE_ROWS)
            with self.database.reading() as sql:
                page = sql.execute(query, values | {"low": low, "high": high, "rows": rows})
                ids = [id_ for (id_,) in page]
                found = self.load(ids)
                if len(found) != len(ids):
                    raise sqlite3.DataError("a record is incomplete")
            yield from reversed(found) if newest_first else found
            if len(ids) < rows:
                return
            after_id, remaining = ids[-1], remaining - rows

    def count(
        self, search: Search, most: int, *, after_id: int = 0, before_id: int = LAST_ID
    ) -> int:
        """Stops at `most`, since counting a million takes too long."""
        query, values = _id_query(search, newest_first=True)
        values |= {"low": min(after_id + 1, LAST_ID), "high": before_id - 1, "rows": most}
        return int(self.database.column(f"SELECT count(*) FROM ({query})", values)[0])

    def outcome_of(self, id_: int | None) -> Outcome | None:
        record = None if id_ is None else self.get(id_)
        return record.outcome if record else None

    def load(self, ids: list[int]) -> list[Record]:
        """Those that have an outcome, in order of ID."""
        with self.database.reading() as sql:
            rows = sql.execute(_SELECT_RECORDS, [json.dumps(ids)]).fetchall()
            try:
                return sorted(
                    (self._record(sql, row) for row in rows), key=lambda record: record.id
                )
            except (LookupError, TypeError, ValueError) as error:
                raise sqlite3.DataError(f"a record is damaged ({error})") from error

    def _record(self, sql: sqlite3.Connection, row: sqlite3.Row) -> Record:
        findings = json.loads(row["findings_json"])
        folder = self.data_dir / row["folder"]
        offset_s = row["utc_offset_s"]
        removed_us = row["removed_us"]
        return Record(
            id=row["id"],
            uid=row["uid"],
            part_id=row["part_id"],
            attempt=row["attempt"],
            started_at=from_microseconds(row["started_us"], offset_s),
            finished_at=from_microseconds(row["finished_us"], offset_s),
            cycle_s=row["cycle_s"],
            outcome=Outcome(
                verdict=Verdict(row["verdict"]),
                reason=row["reason"],
                score=row["score"],
                defects=tuple(map(finding_of, findings["defects"])),
                tolerated=tuple(map(finding_of, findings["tolerated"])),
                uncovered_mm2=findings["uncovered_mm2"],
                error_code=row["error_code"],
                interrupted=bool(row["interrupted"]),
                unjudged=findings.get("unjudged", False),
                explanation=Explanation.from_json(findings),
                conditions=findings.get("conditions", {}),
                paint=Paint.from_json(findings.get("paint")),
            ),
            judged=Verdict(row["judged"]),
            held_by=row["held_by"],
            views=row["views"],
            provenance=Provenance(row["provenance"]),
            source=row["source"],
            devices=json.loads(row["devices_json"]),
            recipe=row["recipe"],
            recipe_sha256=row["recipe_sha256"],
            inspected=self._surface(row["recipe_sha256"]),
            calibration_sha256=row["calibration_sha256"],
            bundle_sha256=row["bundle_sha256"],
            rules_version=row["rules_version"],
            path=folder,
            pictures={
                face: folder / picture["file"]
                for face, picture in json.loads(row["pictures_json"]).items()
            },
            frames_removed_at=None
            if removed_us is None
            else from_microseconds(removed_us, offset_s),
            archived_to=row["archived_to"] and Path(row["archived_to"]),
            review=row["review_id"] and review_of(row),
            altered=bool(
                chain.alteration(sql, chain.OUTCOME, row["id"])
                or (row["review_id"] and chain.alteration(sql, chain.REVIEW, row["review_id"]))
            ),
        )

    def _surface(self, recipe_sha256: str) -> InspectedSurface:
        """A damaged recipe, which `cell verify` names, must keep no verdict from being read."""
        if recipe_sha256 not in self._surfaces:
            try:
                with self.database.reading() as sql:
                    self._surfaces[recipe_sha256] = kept_surface(sql, recipe_sha256)
            except StorageError:
                return _OF_DAMAGED_RECIPE
        return self._surfaces[recipe_sha256]


def review_of(row: sqlite3.Row) -> Review:
    return Review(
        row["review_id"],
        from_microseconds(row["reviewed_us"], row["utc_offset_s"]),
        row["reviewer"],
        Decision(row["decision"]),
        row["review_reason"],
    )


def finding_of(fields: dict[str, Any]) -> Finding:
    fields["verdict"] = Verdict(fields["verdict"])
    return Finding(**fields)


def _id_query(search: Search, newest_first: bool) -> tuple[str, dict[str, object]]:
    """Fixes the order of the tables: the planner has no statistics, and guesses wrong."""
    equal = {name: getattr(search, name) for name in ("part_id", "verdict", "kind", "recipe")}
    values = {name: storable(value) for name, value in equal.items() if value is not None}
    # The unary plus keeps a condition from choosing the index.
    conditions = [
        *(f"{name} = :{name}" for name in values),
        "+verdict IS NOT NULL AND +started_us >= :since AND +started_us < :until",
    ]
    direction = "DESC" if newest_first else "ASC"
    like = None if search.part_like is None else part_match(search.part_like)
    if search.part_id is not None:
        key, source, order = "id", "inspections INDEXED BY inspections_by_part", f"id {direction}"
        conditions.append("id BETWEEN :low AND :high")
        if search.kind is not None:
            source += " CROSS JOIN defects USING (started_us, verdict, recipe)"
            conditions.append("inspection_id = id")
        conditions += [f"({like.condition})"] if like else []
    else:
        key, table = ("id", "inspections") if search.kind is None else ("inspection_id", "defects")
        source, order = f"hours CROSS JOIN {table}", f"first_id {direction}, {key} {direction}"
        conditions += [
            "hour BETWEEN :since / 3600000000 AND :until / 3600000000",
            "last_id >= :low AND first_id <= :high",
        ]
        within = f"{key} BETWEEN max(first_id, :low) AND min(last_id, :high)"
        if like is None:
            conditions.append(within)
        elif not values:
            conditions += [f"id IN ({like.ids_of_hour})", f"+{within}"]
        else:
            # The other filters' indexes lead, but only within hours that have such a part.
            matches = like.condition
            if search.kind is not None:
                matches = f"SELECT {matches} FROM inspections WHERE id = inspection_id"
            conditions += [f"EXISTS ({like.ids_of_hour})", within, f"({matches})"]
    values |= like.values if like else {}
    query = (
        f"SELECT DISTINCT {key} FROM {source} WHERE {' AND '.join(conditions)} "
        f"ORDER BY {order} LIMIT :rows"
    )
    return query, {**values, **span_in_microseconds(search.since, search.until)}
