"""How the setup of a part differs from what ran before it, as entries for the audit trail."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from cell.records.setups import kept_document

_LAST_SETUP = (
    "SELECT * FROM starts JOIN setups ON id = setup_id ORDER BY inspection_id DESC LIMIT 1"
)
_LAST_SETUP_OF_RECIPE = """
SELECT * FROM starts JOIN setups ON id = setup_id
WHERE inspection_id = (SELECT max(id) FROM inspections WHERE recipe = ?)
"""


def setup_changes(sql: sqlite3.Connection, setup_id: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Call before the part is stored. A recipe and its models are compared with its last run."""
    last = sql.execute(_LAST_SETUP).fetchone()
    if last and last["id"] == setup_id:
        return
    new = sql.execute("SELECT * FROM setups WHERE id = ?", [setup_id]).fetchone()
    recipe = new["recipe"]
    if last and last["recipe"] != recipe:
        yield "recipe_selected", {"from": last["recipe"], "to": recipe}
    last_of_recipe = sql.execute(_LAST_SETUP_OF_RECIPE, [recipe]).fetchone()
    for action, column, old in [
        ("recipe_changed", "recipe_sha256", last_of_recipe),
        ("calibration_changed", "calibration_sha256", last),
        ("models_changed", "bundle_sha256", last_of_recipe),
    ]:
        before, after = old and old[column], new[column]
        if before == after:
            continue
        details = {"recipe": recipe, "from": before, "to": after}
        if before and after and column != "bundle_sha256":
            documents = kept_document(sql, before), kept_document(sql, after)
            details["values"] = dict(_differences(*documents))
        yield action, details


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, list[Any]]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, [old, new]
