"""Works exposures out from the last parts' stored frames, which show every view."""

from collections import defaultdict
from collections.abc import Iterator

from cell.commissioning.exposures.metering import (
    FoundExposure,
    Reading,
    better_exposure_us,
    found,
    levels_text,
    metered_area,
    not_found,
    read,
)
from cell.commissioning.exposures.standpoint import part_in_frame
from cell.configuration.exposures import PLACEMENT, lights_by_name
from cell.configuration.lights import Light
from cell.configuration.recipe import Recipe
from cell.inspection.exposure import DARK_LEVEL
from cell.records.reader import Records, Search
from cell.records.replay import StoredInspection

LAST_PARTS = 10
_MOST_VIEWS = 100
"""No further part is begun after so many, which bounds the wait."""


def exposures_from_parts(records: Records, recipe: Recipe) -> list[FoundExposure]:
    """Only frames under the very lights that the recipe has now count. Raises StorageError."""
    lights, views = lights_by_name(recipe), 0
    readings: dict[str, list[Reading]] = defaultdict(list)
    parts: dict[str, set[int]] = defaultdict(set)
    for record in records.search(Search(recipe=recipe.name), newest_first=True, limit=LAST_PARTS):
        if views >= _MOST_VIEWS:
            break
        if record.frames_removed_at is None:
            for name, reading in _readings(StoredInspection.load(records, record), lights):
                readings[name].append(reading)
                parts[name].add(record.id)
            views += record.views
    return [_verdict(name, light, readings[name], parts[name]) for name, light in lights.items()]


def _readings(stored: StoredInspection, lights: dict[str, Light]) -> Iterator[tuple[str, Reading]]:
    recipe, calibration = stored.setup.recipe, stored.setup.calibration
    same = {name for name, light in lights_by_name(recipe).items() if light == lights.get(name)}
    for capture in stored.captures() if same else ():
        if capture.view is None:
            if PLACEMENT in same:
                yield PLACEMENT, read(list(capture.frames.values()), None)
            continue
        part = part_in_frame(recipe, calibration, capture)
        for light in recipe.lights_of(recipe.view_named(capture.side, capture.view)):
            frames = [capture.frames[shot.name] for shot in light.shots()]
            if light.name not in same or (part and frames[0].pixels.shape[:2] != part.frame_shape):
                continue
            area = metered_area(light, part) if part else None
            if part is None or area is not None:
                yield light.name, read(frames, area)


def _verdict(name: str, light: Light, readings: list[Reading], parts: set[int]) -> FoundExposure:
    if not readings:
        return not_found(name, light, "No recent part has frames with this exposure. Inspect one")
    if max(each.highlights for each in readings) < DARK_LEVEL / 2:
        return not_found(name, light, "The frames are black. Check the lens cap and the light")
    which = "the last part" if len(parts) == 1 else f"the last {len(parts)} parts"
    evidence = f"{levels_text(light, readings)} on {which}"
    better_us = better_exposure_us(name, light, readings)
    if better_us and any(each.clipped for each in readings):
        evidence += ", so this is a guess. Save it, inspect a part, and look again"
    return found(name, light, better_us or light.exposure_us, evidence)
