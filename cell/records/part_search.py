"""Finding parts by the beginning of their IDs, or by the serial at the end, in any letter case."""

import re
from dataclasses import dataclass

from cell.records.database import storable

# SQLite uses an index only where a query repeats its expressions and its condition.
_SERIAL = "ltrim(substr(part_id, length(rtrim(part_id, '0123456789')) + 1), '0')"
_LAST_WORD = (
    "substr(lower(part_id), "
    "length(rtrim(lower(part_id), '0123456789abcdefghijklmnopqrstuvwxyz')) + 1)"
)
_HAS_LAST_WORD = "rtrim(part_id, '0123456789') GLOB '*[A-Za-z]'"


@dataclass(frozen=True)
class PartMatch:
    condition: str
    """On a row of `inspections`."""
    ids_of_hour: str
    """A query for the matches within the enclosing query's row of `hours`."""
    values: dict[str, str]


def spellings(typed: str) -> list[str]:
    """As typed first."""
    return list(dict.fromkeys(map(storable, [typed, typed.upper(), typed.lower()])))


def part_match(typed: str) -> PartMatch:
    ways, values = [], {}
    # SQLite ignores the case of ASCII letters only.
    for number, start in enumerate([typed] if typed.isascii() else spellings(typed)):
        values[name := f"start{number}"] = start
        span = f"part_id COLLATE NOCASE BETWEEN :{name} AND :{name} || char(1114111)"
        ways.append(("beginning", span))
    if re.fullmatch(r"0*[1-9][0-9]*", typed):
        values["serial"] = typed.lstrip("0")
        ways.append(("serial", f"{_SERIAL} = :serial"))
    elif re.fullmatch(r"[0-9A-Za-z]+", typed):
        values["word"] = typed.lower()
        ways.append(("last_word", f"{_HAS_LAST_WORD} AND {_LAST_WORD} = :word"))
    return PartMatch(
        " OR ".join(f"({condition})" for _, condition in ways),
        # Without the plus, the column's type would keep SQLite from seeking the hour.
        " UNION ALL ".join(
            f"SELECT id FROM inspections INDEXED BY inspections_by_{index} "
            f"WHERE started_us / 3600000000 = +hours.hour AND {condition}"
            for index, condition in ways
        ),
        values,
    )
