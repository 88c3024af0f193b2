"""A recipe's good parts and labelled inspections as one ZIP file, for a PC that can train."""

import csv
import io
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from zipfile import ZipFile

from cell.commissioning.captures.plan import DESCRIPTION, FORMAT_VERSION
from cell.configuration.recipe import Recipe
from cell.configuration.recipe_text import as_yaml, content_of
from cell.daemon.configuration import Configuration
from cell.records.capture_files import encode_png_fast
from cell.records.errors import FREE_SPACE, StorageError
from cell.records.replay import StoredInspection
from cell.records.store import most_part_bytes
from models.data.entries import DataEntry, listing, load
from models.data.stored import write_sample
from models.runtime.bundle import MANIFEST, Bundle

_DEVICES = {"keyboard", "camera", "arm", "turntable", "display", "panel", "workspace"}
_SPARE_PARTS = 5
"""They last until retention has made room again."""
_FORMULA_STARTS = ("=", "+", "-", "@")
_README = """Run one of these in this folder, on a PC that has the `train` extra.

From the good parts:
    cell learn recipe.yaml good-parts --config cell.yaml --out bundle
From them and the flaws that were drawn:
    cell learn recipe.yaml good-parts --config cell.yaml --labelled labelled --out bundle
From the labelled parts alone, which gives no reference:
    cell train labelled --out bundle

Then pack the bundle, and upload it on the station's Models page:
    python -m zipfile -c bundle.zip bundle
"""


def require_room(configuration: Configuration, needed_bytes: int = 0) -> None:
    """The cell stops once a part would not fit above its reserve. Raises StorageError."""
    storage, recipes = configuration.settings.storage, configuration.recipes.values()
    part_bytes = max(most_part_bytes(each, configuration.calibration) for each in recipes)
    kept_bytes = storage.min_free_mb * 1e6 + _SPARE_PARTS * part_bytes
    if shutil.disk_usage(storage.data_dir).free - needed_bytes < kept_bytes:
        problem = f"That would leave the cell less than {kept_bytes / 1e6:,.0f} MB"
        raise StorageError(problem, FREE_SPACE)


def export_training_data(
    configuration: Configuration,
    recipe: Recipe,
    good_parts: Sequence[StoredInspection],
    labelled: Sequence[DataEntry],
    start: Bundle | None,
    archive: Path,
    progress: Callable[[int, int], None],
) -> list[str]:
    """Returns what was left out. The archive's folder is used for scratch."""
    total, rows, unmarked = len(good_parts) + len(labelled), [], []
    with ZipFile(archive, "w", strict_timestamps=False) as packed:
        packed.writestr("README.txt", _README)
        _pack_cell(packed, configuration, recipe, start)
        for number, stored in enumerate(good_parts, 1):
            require_room(configuration)
            for name, content in _capture_files(stored):
                packed.writestr(f"good-parts/{number:02}/{name}", content)
            progress(number, total)
        for number, entry in enumerate(labelled, 1):
            require_room(configuration)
            if _pack_sample(packed, entry, f"labelled/{number:05}", archive.with_name("sample")):
                rows.append((f"{number:05}", entry.defect or "good", entry.part))
            else:
                unmarked.append(entry.part)
            progress(len(good_parts) + number, total)
        if rows:
            packed.writestr("labelled/index.csv", _index(rows))
    return listing("Rejected parts left out, since nobody drew their defects", unmarked)


def _pack_cell(
    packed: ZipFile, configuration: Configuration, recipe: Recipe, start: Bundle | None
) -> None:
    """No more of the settings than `cell learn` needs, so none of the line's."""
    settings = configuration.settings.model_dump(mode="json", include=_DEVICES, exclude_none=True)
    settings["recipes"] = ["recipe.yaml"]
    if configuration.calibration:
        settings["calibration"] = "calibration.yaml"
        measured = configuration.calibration.model_dump(mode="json", exclude_unset=True)
        packed.writestr("calibration.yaml", as_yaml(measured))
    packed.writestr("cell.yaml", as_yaml(settings))
    content = content_of(recipe)
    content["models"] = "active-bundle"
    if recipe.cad:
        mesh = recipe.cad.path(configuration.recipe_file(recipe.name))
        content["cad"]["file"] = f"part{mesh.suffix}"
        packed.write(mesh, content["cad"]["file"])
    packed.writestr("recipe.yaml", as_yaml(content))
    if start:
        for name in (MANIFEST, *start.manifest.files):
            packed.write(start.folder / name, f"active-bundle/{name}")


def _capture_files(stored: StoredInspection) -> Iterator[tuple[str, bytes]]:
    """The arm's joints are not stored. It was measured to be at the planned ones."""
    recipe, stops, pixel_format = stored.setup.recipe, [], None
    for number, capture in enumerate(stored.captures()):
        planned = (
            recipe.view_named(capture.side, capture.view) if capture.view else recipe.load_pose
        )
        shots: list[dict[str, str]] = []
        for shot, frame in capture.frames.items():
            file, pixel_format = f"{number:03}-{len(shots):02}.png", frame.pixel_format
            shots.append({"name": shot, "file": file})
            yield file, encode_png_fast(frame.pixels)
        pose = {"joints_deg": planned.joints_deg, "table_deg": capture.table_deg}
        stops.append({"side": capture.side, "view": capture.view, **pose, "shots": shots})
    description = {
        "format_version": FORMAT_VERSION,
        "pixel_format": pixel_format,
        "provenance": stored.record.provenance,
        "stops": stops,
    }
    yield DESCRIPTION, json.dumps(description, indent=1).encode()


def _pack_sample(packed: ZipFile, entry: DataEntry, name: str, scratch: Path) -> bool:
    """A stored sample must mark its defect."""
    labelled = load(entry)
    marks = labelled.masks.get(entry.defect) if entry.defect else None
    if entry.defect and (marks is None or not marks.any()):
        return False
    write_sample(scratch, labelled.sample, labelled.masks, labelled.lights, labelled.simulated)
    for file in sorted(scratch.iterdir()):
        packed.write(file, f"{name}/{file.name}")
    shutil.rmtree(scratch)
    return True


def _index(rows: Sequence[Sequence[str]]) -> str:
    """A space keeps a spreadsheet from running an ID, and is not read back as part of it."""
    text = io.StringIO()
    cells = ([" " * cell.startswith(_FORMULA_STARTS) + cell for cell in row] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("image", "label", "part"), *cells])
    return text.getvalue()
