"""Recipes, calibrations and bundles, kept by hash, and how they change from part to part."""

import json
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cell.configuration.calibration import Calibration
from cell.configuration.inspected import InspectedSurface, inspected_surface
from cell.configuration.recipe import Recipe
from cell.records import durable
from cell.records.errors import RESTORE, StorageError
from models.runtime.bundle import MANIFEST, Bundle, BundleError

BUNDLES = "bundles"
NO_BUNDLE = "none"
"""In place of the hash, for parts that are only collected."""
_LAST_SETUP = (
    "SELECT * FROM starts JOIN setups ON id = setup_id ORDER BY inspection_id DESC LIMIT 1"
)
_LAST_SETUP_OF_RECIPE = """
SELECT * FROM starts JOIN setups ON id = setup_id
WHERE inspection_id = (SELECT max(id) FROM inspections WHERE recipe = ?)
"""


@dataclass(frozen=True)
class Setup:
    """What parts are inspected with. `recipe.models` is the kept copy of the bundle."""

    id: int
    recipe: Recipe
    calibration: Calibration | None
    recipe_sha256: str
    calibration_sha256: str | None
    bundle_sha256: str


def keep_setup(
    sql: sqlite3.Connection, recipe: Recipe, calibration: Calibration | None, bundle_sha256: str
) -> int:
    # Where the bundle happened to lie is no part of what the recipe means.
    recipe_sha256 = _keep_document(sql, recipe.model_dump(mode="json", exclude={"models"}))
    calibration_sha256 = calibration and _keep_document(sql, calibration.model_dump(mode="json"))
    values = (recipe.name, recipe_sha256, calibration_sha256, bundle_sha256)
    columns = "(recipe, recipe_sha256, calibration_sha256, bundle_sha256)"
    row = (
        sql.execute(f"SELECT id FROM setups WHERE {columns} IS (?, ?, ?, ?)", values).fetchone()
        or sql.execute(
            f"INSERT INTO setups {columns} VALUES (?, ?, ?, ?) RETURNING id", values
        ).fetchone()
    )
    return int(row["id"])


def load_setup(sql: sqlite3.Connection, data_dir: Path, setup_id: int) -> Setup:
    row = sql.execute("SELECT * FROM setups WHERE id = ?", [setup_id]).fetchone()
    models = data_dir / BUNDLES / row["bundle_sha256"]
    recipe = Recipe.model_validate(kept_document(sql, row["recipe_sha256"]) | {"models": models})
    calibration = None
    if row["calibration_sha256"] is not None:
        calibration = Calibration.model_validate(kept_document(sql, row["calibration_sha256"]))
    return Setup(
        setup_id,
        recipe,
        calibration,
        row["recipe_sha256"],
        row["calibration_sha256"],
        row["bundle_sha256"],
    )


def kept_surface(sql: sqlite3.Connection, recipe_sha256: str) -> InspectedSurface:
    return _surface_of(_kept_text(sql, recipe_sha256))


@lru_cache(maxsize=32)
def _surface_of(recipe_json: str) -> InspectedSurface:
    return inspected_surface(Recipe.model_validate(json.loads(recipe_json) | {"models": BUNDLES}))


def keep_bundle(data_dir: Path, bundle: Bundle) -> None:
    """A copy, not a link, which an edit in place would change too."""
    kept = data_dir / BUNDLES / bundle.sha256
    if holds_bundle(kept, bundle.sha256):
        return
    partial = kept.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    durable.make_folder(partial)
    try:
        for name in (MANIFEST, *bundle.manifest.files):
            durable.sync(shutil.copyfile(bundle.folder / name, partial / name))
        durable.sync(partial)
        if not holds_bundle(partial, bundle.sha256):
            raise StorageError(
                f"The bundle in {bundle.folder} changed while it was being copied",
                "Let whatever writes it finish, then start again",
            )
        if kept.exists():
            kept.rename(kept.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{kept.name}"))
        partial.rename(kept)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    durable.sync(kept.parent)


def unused_bundles(sql: sqlite3.Connection, data_dir: Path) -> list[Path]:
    """Kept bundles that no inspection refers to."""
    unused = sql.execute(
        "SELECT bundle_sha256 FROM setups EXCEPT SELECT bundle_sha256 FROM setups "
        "WHERE EXISTS (SELECT 1 FROM starts WHERE setup_id = id)"
    )
    return [path for (sha256,) in unused if (path := data_dir / BUNDLES / sha256).exists()]


def holds_bundle(folder: Path, sha256: str) -> bool:
    try:
        return Bundle.open(folder).sha256 == sha256
    except BundleError:
        return False


def _keep_document(sql: sqlite3.Connection, document: dict[str, Any]) -> str:
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    sha256 = durable.sha256(text.encode())
    sql.execute("INSERT OR IGNORE INTO documents VALUES (?, ?)", [sha256, text])
    return sha256


def kept_document(sql: sqlite3.Connection, sha256: str) -> dict[str, Any]:
    return dict(json.loads(_kept_text(sql, sha256)))


def _kept_text(sql: sqlite3.Connection, sha256: str) -> str:
    row = sql.execute("SELECT json FROM documents WHERE sha256 = ?", [sha256]).fetchone()
    if row is None or durable.sha256(row["json"].encode()) != sha256:
        raise StorageError(f"The stored recipe or calibration {sha256[:12]} is damaged", RESTORE)
    return str(row["json"])


def setup_changes(sql: sqlite3.Connection, setup_id: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """How a part's setup differs from what ran before, as audit entries. Call before storing it.

    A recipe and its models are compared with that recipe's last run.
    """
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
