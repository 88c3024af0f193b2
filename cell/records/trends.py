"""Totals, Pareto counts and defect positions. Each reads a roll-up or a bounded window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from cell.configuration.production import Shift
from cell.records.database import span_in_microseconds, storable, to_microseconds
from cell.records.purpose import Purpose, require_purpose
from cell.records.reader import Records
from cell.records.shifts import ShiftPeriod, shift_periods

QUARTER_US = 15 * 60 * 1_000_000
_OF_RECIPE = "(:recipe IS NULL OR +recipe = :recipe)"
_COUNTS = "ok", "review", "nok", "error", "first_passes", "first_pass_ok", "simulated"
_COLUMNS = f"{', '.join(_COUNTS)}, cycle_sum_s, cycle_max_s, ok_score_sum, ok_score_max"
# Whole quarters of an hour from the roll-up, and the two ragged ends from the inspections.
_TOTALS = f"""
SELECT {", ".join(f"coalesce(sum({count}), 0)" for count in _COUNTS)},
    sum(cycle_sum_s) / sum(ok + review + nok), max(cycle_max_s),
    sum(ok_score_sum) / sum(ok), max(ok_score_max)
FROM (
    SELECT {_COLUMNS} FROM tallies WHERE quarter_us >= :low AND quarter_us < :high AND {_OF_RECIPE}
    UNION ALL SELECT {_COLUMNS} FROM tally_entries
    WHERE started_us >= :since AND started_us < :low AND {_OF_RECIPE}
    UNION ALL SELECT {_COLUMNS} FROM tally_entries
    WHERE started_us >= :high AND started_us < :until AND {_OF_RECIPE}
)
"""
# Hops from name to name, so that only the rows within the span are read.
_PARETO = f"""
WITH RECURSIVE names(name) AS (
    SELECT min(name) FROM losses WHERE category = :category
    UNION ALL SELECT (SELECT min(name) FROM losses WHERE category = :category AND name > names.name)
    FROM names WHERE name IS NOT NULL
)
SELECT name, (
    SELECT count(*) FROM losses WHERE category = :category AND name = names.name
    AND happened_us >= :since AND happened_us < :until AND {_OF_RECIPE}
) FROM names ORDER BY 2 DESC, 1
"""
# Hops from one face to the next, instead of reading every defect.
_FACES = """
WITH RECURSIVE faces(name) AS (
    SELECT min(face) FROM defects WHERE recipe = :recipe
    UNION ALL SELECT (SELECT min(face) FROM defects WHERE recipe = :recipe AND face > name)
    FROM faces WHERE name IS NOT NULL
)
SELECT name FROM faces WHERE EXISTS (
    SELECT 1 FROM defects INDEXED BY defects_by_face
    WHERE recipe = :recipe AND face = name AND started_us >= :since AND started_us < :until)
"""
_POSITIONS = """
SELECT inspection_id, kind, x, y FROM defects INDEXED BY defects_by_face
WHERE recipe = :recipe AND face = :face AND started_us >= :since AND started_us < :until
    AND (:kind IS NULL OR kind = :kind)
ORDER BY started_us DESC LIMIT :limit
"""


@dataclass(frozen=True)
class Totals:
    """Of the machine's verdicts, which no review changes."""

    ok: int
    review: int
    nok: int
    error: int
    first_passes: int
    """Parts judged for the first time. An attempt that ended in ERROR judged nothing."""
    first_pass_ok: int
    simulated: int
    """Inspections with a device that was not real."""
    cycle_mean_s: float | None
    cycle_max_s: float | None
    """Both without ERRORs, which may end early."""
    ok_score_mean: float | None
    ok_score_max: float | None
    """Of passed parts only, so that they show drift rather than the share of rejects."""

    @property
    def inspections(self) -> int:
        return self.ok + self.review + self.nok + self.error

    @property
    def first_pass_yield(self) -> float | None:
        return self.first_pass_ok / self.first_passes if self.first_passes else None


class Loss(StrEnum):
    DEFECT = "defect"
    """Inspections with each kind of defect."""
    ERROR = "error"
    """Inspections that ended in ERROR, by code."""
    FAULT = "fault"
    """Faults that stopped the cell, with a part or without, by code."""


@dataclass(frozen=True)
class DefectPosition:
    inspection_id: int
    kind: str
    x: float
    y: float


def whole_quarters(since: datetime, until: datetime) -> dict[str, int]:
    """The span in microseconds, and from `low` to `high` the part of it that a roll-up holds."""
    since_us, until_us = to_microseconds(since), to_microseconds(until)
    low = min(since_us + -since_us % QUARTER_US, until_us)
    high = max(until_us - until_us % QUARTER_US, low)
    return {"since": since_us, "until": until_us, "low": low, "high": high}


def totals(records: Records, since: datetime, until: datetime, recipe: str | None = None) -> Totals:
    """Of the inspections that began from `since` and before `until`. A chart takes one a period."""
    values = whole_quarters(since, until)
    with records.database.reading() as sql:
        row = sql.execute(_TOTALS, values | {"recipe": recipe and storable(recipe)}).fetchone()
    return Totals(*row)


def totals_by_shift(
    records: Records,
    shifts: Sequence[Shift],
    since: datetime,
    until: datetime,
    recipe: str | None = None,
) -> Iterator[tuple[ShiftPeriod, Totals]]:
    """Of each whole shift or break that overlaps the span and has parts. Only production counts."""
    require_purpose(records.data_dir, Purpose.PRODUCTION)
    for period in shift_periods(shifts, since, until):
        total = totals(records, period.since, period.until, recipe)
        if total.inspections:
            yield period, total


def pareto(
    records: Records,
    loss: Loss,
    since: datetime | None = None,
    until: datetime | None = None,
    recipe: str | None = None,
) -> dict[str, int]:
    """Counts by name, the most frequent first."""
    values = {"category": loss, "recipe": recipe and storable(recipe)}
    with records.database.reading() as sql:
        rows = sql.execute(_PARETO, values | span_in_microseconds(since, until))
        return {name: count for name, count in rows if count}


def faces_with_defects(
    records: Records, recipe: str, since: datetime, until: datetime
) -> list[str]:
    values = {"recipe": storable(recipe)} | span_in_microseconds(since, until)
    return records.database.column(_FACES, values)


def defect_positions(
    records: Records,
    recipe: str,
    face: str,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    kind: str | None = None,
    limit: int = 5000,
) -> list[DefectPosition]:
    """The latest defects on one face, newest first, in the units of their findings."""
    values = {"recipe": storable(recipe), "face": storable(face), "kind": kind and storable(kind)}
    with records.database.reading() as sql:
        rows = sql.execute(
            _POSITIONS, {**values, "limit": limit} | span_in_microseconds(since, until)
        )
        return [DefectPosition(*row) for row in rows]
