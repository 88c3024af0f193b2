"""The demo's settings: a shipped example, with overrides for what was asked."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cell import EXAMPLES
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.configuration.recipe_text import edited, parsed
from cell.configuration.settings import Settings
from cell.records import durable
from cell.records.errors import storage_errors
from cell.records.layout import BACKUP_MARKER
from cell.records.purpose import Purpose, require_purpose
from cell.simulation.demo.models import cache_root
from cell.simulation.meshes import mesh_of

_DELIVERY_WAIT_S = 10
_WITHOUT_WAITS = ("simulation.time_scale=0", "arm.settle_s=0", "turntable.settle_s=0")


class DemoError(Exception):
    pass


@dataclass(frozen=True)
class DemoSettings:
    overrides: list[str]
    needs_mes: bool
    needs_models: bool
    recipe_models: Path | None
    """The bundle that a recipe of the user's own names, which may not exist yet."""
    needs_reference: bool
    """A painted solid has beads along its edges, and a shape that is not quite its mesh's."""


def demo_settings(
    config: Path,
    *,
    data_dir: Path,
    seed: int,
    fast: bool,
    parts: int | None,
    photographs: Path | None,
    models: Path | None,
    recipe_file: Path | None,
    overrides: Iterable[str],
) -> DemoSettings:
    """Raises ConfigError or DemoError."""
    chosen = [f"storage.data_dir={data_dir.absolute()}", "log.level=warning"]
    # Not in the example settings, where a real cell copied from them would inherit it.
    chosen.append("web.allow_start=true")
    if photographs:
        chosen.append(f"camera.photographs={photographs.absolute()}")
    else:
        chosen += [f"simulation.seed={seed}", "first_run.speed_fraction=1"]
        chosen += _WITHOUT_WAITS if fast else ()
    recipe_models, needs_reference = None, False
    if recipe_file:
        recipe = load_document(recipe_file, Recipe)
        chosen += overrides_for(recipe, recipe_file)
        recipe_models = recipe.models
        needs_reference = bool(recipe.cad and recipe.measures_relief and not photographs)
    if models:
        chosen.append(f"inference.models={models.absolute()}")
    if parts or photographs:
        chosen.append(f"outbox.drain_s={_DELIVERY_WAIT_S}")
    # The demo's settings name no endpoint, so any address was given on purpose.
    chosen += [f"{link}.send_simulated=true" for link in ("mes", "mqtt", "webhook", "plc", "opcua")]
    chosen += overrides
    settings = load_document(config, Settings, chosen)
    if settings.plc_in_control:
        raise DemoError(
            f"the demo's operator holds control. For a PLC, use `cell run --config {config}`"
        )
    has_models = settings.inference.models or (recipe_models and recipe_models.exists())
    if photographs and not has_models:
        raise DemoError(
            "--photographs needs --models BUNDLE, trained on such photographs by `cell train`"
        )
    return DemoSettings(
        chosen, settings.mes.address is None, not has_models, recipe_models, needs_reference
    )


def own_recipes(settings: Settings) -> list[str]:
    """The override for copies in the data folder, since the station may edit a recipe.

    A recipe of the user's own stays where it is. Raises ConfigError or StorageError.
    """
    files = [
        _copy_of(file, settings.storage.data_dir)
        if any(file.is_relative_to(ours.resolve()) for ours in (EXAMPLES, cache_root()))
        else file
        for file in settings.recipes
    ]
    return [f"recipes={json.dumps(list(map(str, files)), ensure_ascii=False)}"]


def _copy_of(file: Path, data_dir: Path) -> Path:
    """Named for what it was copied from, so that a new release's recipe gets a new copy."""
    require_purpose(data_dir, Purpose.PRODUCTION)
    if data_dir.is_file() or (data_dir / BACKUP_MARKER).exists():
        return file  # The daemon refuses these, and says why.
    with storage_errors(f"open the data folder {data_dir}"):
        text = file.read_text()
        copy = data_dir / "recipes" / durable.sha256(text.encode())[:8] / file.name
        if not copy.exists():
            durable.make_folder(copy.parent)
            recipe, moved = parsed(text, file), parsed(text, copy)
            if recipe.cad and recipe.cad.path(file).parent == file.parent:
                durable.replace(recipe.cad.path(copy), recipe.cad.path(file).read_bytes())
            durable.replace(copy, edited(text, copy, moved, recipe).encode())
    return copy


def overrides_for(recipe: Recipe, recipe_file: Path) -> list[str]:
    """Gives the simulated cell this recipe's part and load pose."""
    chosen = [f"recipes={json.dumps([str(recipe_file.absolute())], ensure_ascii=False)}"]
    if recipe.load_pose.joints_deg:
        chosen.append(f"simulation.joints_deg={list(recipe.load_pose.joints_deg)}")
    if recipe.faces()[0].finish == "matt":
        chosen.append("simulation.part_type=brushed_plate")
    if mesh := mesh_of(recipe, recipe_file):
        chosen.append(f"simulation.mesh={mesh.model_dump_json()}")
    return chosen
