"""The defect kinds and recipes in the records, to search by."""

from pydantic import ValidationError

from cell.records.reader import Records
from cell.records.setups import Setup
from models.data.names import plain
from models.runtime.bundle import MANIFEST
from models.runtime.manifest import Manifest

# Hops from one name to the next, instead of reading every defect.
_KINDS = """
WITH RECURSIVE kinds(name) AS (
    SELECT min(kind) FROM defects
    UNION ALL SELECT (SELECT min(kind) FROM defects WHERE kind > name) FROM kinds
    WHERE name IS NOT NULL
)
SELECT name FROM kinds WHERE name IS NOT NULL
"""
_LABELLED_KINDS = """
WITH latest(details) AS (
    SELECT details_json FROM audit WHERE action = 'labelled' ORDER BY id DESC LIMIT 1000
)
SELECT value FROM latest, json_each(details, '$.kinds')
UNION SELECT json_extract(details, '$.defect') AS kind FROM latest WHERE kind IS NOT NULL
"""


def kinds(records: Records) -> list[str]:
    return records.database.column(_KINDS)


def labelled_kinds(records: Records) -> list[str]:
    """Those that people have lately used at the station."""
    return records.database.column(_LABELLED_KINDS)


def recipes(records: Records) -> list[str]:
    return records.database.column("SELECT DISTINCT recipe FROM setups ORDER BY 1")


def trained_kinds(setup: Setup) -> list[str]:
    try:
        manifest = Manifest.model_validate_json((setup.recipe.models / MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return []
    return list(manifest.kinds)


def stored_spelling(typed: str, stored: list[str]) -> str | None:
    """The stored name that differs from `typed` at most in case, spaces and dashes."""
    alike = [name for name in stored if plain(name) == plain(typed)]
    if len(alike) == 1:
        return alike[0]
    return typed if typed in stored else None
