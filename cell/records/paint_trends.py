"""Paint figures over time, from their roll-up."""

from dataclasses import dataclass
from datetime import datetime

from cell.records.database import span_in_microseconds, storable
from cell.records.reader import Records
from cell.records.trends import QUARTER_US, whole_quarters

_OF_ONE_CHART = "zone = :zone AND figure = :figure"
_RAGGED = f"""
SELECT 1, value, value, value FROM paint_entries WHERE +recipe = :recipe AND {_OF_ONE_CHART}
"""
_TOTAL = f"""
SELECT coalesce(sum(parts), 0), sum(total) / sum(parts), min(least), max(most) FROM (
    SELECT parts, total, least, most FROM paint_tallies
    WHERE recipe = :recipe AND {_OF_ONE_CHART} AND quarter_us >= :low AND quarter_us < :high
    UNION ALL {_RAGGED} AND started_us >= :since AND started_us < :low
    UNION ALL {_RAGGED} AND started_us >= :high AND started_us < :until
)
"""
# Hops from name to name, instead of reading every quarter.
_NAMES = """
WITH RECURSIVE names(name) AS (
    SELECT min({0}) FROM paint_tallies WHERE {1}
    UNION ALL SELECT (SELECT min({0}) FROM paint_tallies WHERE {1} AND {0} > name)
    FROM names WHERE name IS NOT NULL
)
"""
_ZONES = _NAMES.format("zone", "recipe = :recipe") + "SELECT name FROM names WHERE name != ''"
_LATEST = f"""{_NAMES.format("recipe", "TRUE")}
SELECT name FROM (
    SELECT name, (
        SELECT max(quarter_us) FROM paint_tallies WHERE recipe = name AND zone = ''
        AND figure IN ('gloss_level', 'colour_difference')
        AND quarter_us > :since - {QUARTER_US} AND quarter_us < :until
    ) AS latest FROM names
) WHERE latest IS NOT NULL ORDER BY latest DESC, name LIMIT 1
"""


@dataclass(frozen=True)
class PaintTotal:
    """Of one figure, over parts that were judged, whatever their verdict."""

    parts: int
    mean: float | None
    least: float | None
    most: float | None


def paint_total(
    records: Records, since: datetime, until: datetime, recipe: str, zone: str | None, figure: str
) -> PaintTotal:
    """Without a zone, of the whole part."""
    values = {"recipe": storable(recipe), "zone": zone or "", "figure": figure}
    with records.database.reading() as sql:
        return PaintTotal(*sql.execute(_TOTAL, values | whole_quarters(since, until)).fetchone())


def painted_zones(records: Records, recipe: str) -> list[str]:
    return records.database.column(_ZONES, {"recipe": storable(recipe)})


def latest_painted(records: Records, since: datetime, until: datetime) -> str | None:
    """The recipe whose paint was measured last within the span, to a quarter of an hour."""
    return next(iter(records.database.column(_LATEST, span_in_microseconds(since, until))), None)
