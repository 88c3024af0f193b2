"""A marked zone, written onto every face of a recipe that it lies on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from pydantic import ValidationError

from cell.commissioning.planning.workflow import replace_recipe
from cell.commissioning.zoning.marking import (
    Marker,
    PartPicture,
    ZoneError,
    coarse_grid,
    marked_area,
    regions_on,
    require_own_name,
    surfaces_marker,
)
from cell.configuration.documents import Model, explain, load_document, suggest
from cell.configuration.faces import Face, FaceRegion, Limits, Zone
from cell.configuration.recipe import Recipe, RecipeSide
from cell.configuration.recipe_text import edited, read_text
from cell.inspection.compatibility import misspelled_kinds
from models.data.images import encode_png, read_rgb

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


@dataclass(frozen=True)
class ZoneRules:
    name: str
    limits: Mapping[str, object]
    """Changes to each face's own. None takes a key out."""
    excluded_because: str | None = None

    def zone(self, face: Face, regions: tuple[FaceRegion, ...]) -> Zone:
        given: dict[str, object] = {"name": self.name, "corners_mm": regions[0].corners_mm}
        given["islands"] = regions[1:]
        if self.excluded_because is not None:
            return _valid(Zone, given | {"excluded_because": self.excluded_because})
        # They can only be written by hand, and would be lost with the zone that this replaces.
        for earlier in (z for z in face.zones if z.name == self.name and z.paint_limits):
            given["paint_limits"] = earlier.paint_limits
        merged = {**face.limits.stated(), **self.limits}
        limits = {key: value for key, value in merged.items() if value is not None}
        return _valid(Zone, given | {"limits": _valid(Limits, limits)})


@dataclass(frozen=True)
class ChangedRecipe:
    areas_mm2: dict[str, float]
    """By face: the zone's share of what that face answers for."""
    picture: Path
    earlier: Path | None


def with_zone(recipe: Recipe, rules: ZoneRules, marker: Marker) -> Recipe:
    """In place of any zone of that name. Raises ZoneError."""
    if bool(rules.limits) == (rules.excluded_because is not None):
        raise ZoneError("give the zone either limits, or a reason to exclude it")
    require_own_name(rules.name)
    stated = sorted({key for face in recipe.faces() for key in face.limits.stated()})
    for key in (key for key, value in rules.limits.items() if value is None and key not in stated):
        raise ZoneError(f"{key} has no value, and no face has it to be taken out")

    def zones(side: RecipeSide, face: Face) -> list[Zone]:
        regions = regions_on(face, marked_area(recipe, side, face, marker)) if face.outline else ()
        others = [zone for zone in face.zones if zone.name != rules.name]
        return [*others, rules.zone(face, regions)] if regions else others

    changed = _with_zones(recipe, zones)
    if not zone_areas_mm2(changed, rules.name):
        raise ZoneError("nothing that is marked lies on an inspected face")
    for problem in misspelled_kinds(changed):
        raise ZoneError(problem)
    return changed


def without_zone(recipe: Recipe, name: str) -> Recipe:
    """Raises ZoneError."""
    require_own_name(name)
    names = sorted({zone.name for face in recipe.faces() for zone in face.zones})
    if name not in names:
        advice = suggest(name, names) if names else "The recipe has none"
        raise ZoneError(f"no zone is named {name}. {advice}")
    return _with_zones(recipe, lambda _, face: [z for z in face.zones if z.name != name])


def zone_areas_mm2(recipe: Recipe, name: str) -> dict[str, float]:
    """On the surface, by the face that answers for it."""
    areas_mm2 = {}
    for face in recipe.faces():
        for zone in (each for each in face.zones if each.name == name):
            grid = coarse_grid(recipe, face.model_copy(update={"zones": ()}))
            cells = np.argwhere(grid.own)[:, ::-1].astype(float)
            cells = cells[shapely.contains_xy(zone.polygon(), grid.face_mm(cells))]
            if len(cells):
                areas_mm2[face.name] = float(grid.area_scale(cells).sum()) * grid.mm_per_px**2
    return areas_mm2


def write_picture(recipe_file: Path, out: Path) -> None:
    """To paint a zone on. Raises ZoneError, ConfigError or OSError."""
    if out.suffix.lower() != ".png":
        raise ZoneError("--out must end in .png")
    out.write_bytes(encode_png(PartPicture(load_document(recipe_file, Recipe)).blank()))


def add_zone(recipe_file: Path, rules: ZoneRules, marked: Path) -> ChangedRecipe:
    """`marked` is a painted picture or a mesh. Raises ZoneError, and what reading them does."""
    recipe = load_document(recipe_file, Recipe)
    if marked.resolve() == _picture_of(recipe_file).resolve():
        raise ZoneError(f"{marked} will be written anew to show the zones. Rename it")
    picture = PartPicture(recipe)
    try:
        if marked.suffix.lower() in _PICTURES:
            marker = picture.marker(read_rgb(marked))
        else:
            marker = surfaces_marker(recipe, recipe_file, marked)
    except ZoneError as error:
        raise ZoneError(f"{marked}: {error}") from None
    return _save(recipe, with_zone(recipe, rules, marker), recipe_file, rules.name)


def remove_zone(recipe_file: Path, name: str) -> ChangedRecipe:
    recipe = load_document(recipe_file, Recipe)
    return _save(recipe, without_zone(recipe, name), recipe_file, name)


def _picture_of(recipe_file: Path) -> Path:
    return recipe_file.with_name(f"{recipe_file.stem}-zones.png")


def _save(before: Recipe, recipe: Recipe, path: Path, name: str) -> ChangedRecipe:
    earlier = replace_recipe(path, edited(read_text(path), path, before, recipe))
    _picture_of(path).write_bytes(encode_png(PartPicture(recipe).with_zones()))
    return ChangedRecipe(zone_areas_mm2(recipe, name), _picture_of(path), earlier)


def _with_zones(recipe: Recipe, zones: Callable[[RecipeSide, Face], list[Zone]]) -> Recipe:
    """Copied, so that what the file left out stays out."""
    sides = []
    for side in recipe.sides:
        faces = tuple(f.model_copy(update={"zones": tuple(zones(side, f))}) for f in side.faces)
        for face in faces:
            _valid(Face, dict(face), f"face {face.name}: ")
        sides.append(side.model_copy(update={"faces": faces}))
    changed = recipe.model_copy(update={"sides": tuple(sides)})
    _valid(Recipe, dict(changed))
    return changed


def _valid(model: type[Model], given: Mapping[str, object], where: str = "") -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        key, message = explain(model, error.errors()[0])
        raise ZoneError(where + ": ".join([*map(str, key), message])) from None
