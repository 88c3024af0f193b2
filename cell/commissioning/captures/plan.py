"""What a capture must hold: a recipe's stops in one cell, and where the part lies at each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from cell.configuration.calibration import Calibration
from cell.configuration.calibration_standing import objections
from cell.configuration.documents import Document, load_document
from cell.configuration.faces import Face
from cell.configuration.lights import Shot
from cell.configuration.needs import unmet_needs
from cell.configuration.problems import ConfigError, Problem, suggest
from cell.configuration.recipe import Position, Recipe
from cell.configuration.settings import Settings
from cell.control.paths import arm_model_name, read_cad
from cell.geometry.transforms import Array, inverse, transform_points, translation
from cell.inspection.judgement import Finding
from drivers.arm.ur_models import MODELS, UrModel

DESCRIPTION = "capture.json"
FORMAT_VERSION = 1

_HALF_TURNS = (np.diag([-1.0, 1, -1, 1]), np.diag([1.0, -1, -1, 1]))
"""About the table's y axis, which is the usual way to turn a part over, and about its x axis."""
_SAME_OVERLAP = 0.999


@dataclass(frozen=True)
class Stop:
    side: str
    view: str | None
    """None for the side's placement."""
    station: Position
    shots: Sequence[Shot]


@dataclass(frozen=True)
class CapturePlan:
    settings: Settings
    calibration: Calibration | None
    recipe: Recipe
    arm: UrModel | None
    part_from_table: dict[str, Array]
    """By side, for a part that lies exactly as planned. A plain photograph's side has none."""

    def stops(self) -> Iterator[Stop]:
        """In the cell's order."""
        recipe = self.recipe
        for side in recipe.sides:
            if side.has_geometry:
                yield Stop(side.name, None, recipe.load_pose, recipe.placement.light.shots())
            yield from (Stop(side.name, view.name, view, recipe.shots()) for view in side.views)

    def base_from_flange(self, station: Position) -> Array | None:
        if self.arm is None or station.joints_deg is None:
            return None
        return self.arm.base_from_flange(station.joints_deg)

    def point_mm(self, finding: Finding) -> list[float] | None:
        """In the part's frame; None on a plain photograph."""
        for side in self.recipe.sides:
            for face in side.faces:
                if face.name == finding.face and side.has_geometry:
                    part_from_face = self.part_from_table[side.name] @ face.pose.matrix()
                    point_mm = part_from_face @ (finding.x, finding.y, 0, 1)
                    return [round(float(mm), 3) + 0.0 for mm in point_mm[:3]]
        return None


def load_plan(recipe_given: str, config: Path, overrides: Iterable[str] = ()) -> CapturePlan:
    """The recipe is a file, or the name of one of the cell's. Raises ConfigError or PlanError."""
    cell = Document(config, overrides)
    settings = cell.validate(Settings)
    calibration = load_document(settings.calibration, Calibration) if settings.calibration else None
    document = Document(_recipe_file(recipe_given, settings))
    recipe = document.validate(Recipe)
    problems = [document.problem(key, message) for key, message in unmet_needs(recipe, settings)]
    problems += [
        cell.problem(("calibration",), message)
        for message in _calibration_problems(settings, calibration, recipe)
    ]
    if problems:
        raise ConfigError(*problems)
    arm = MODELS[arm_model_name(settings.arm, settings.workspace)] if settings.arm else None
    return CapturePlan(settings, calibration, recipe, arm, _part_from_table(recipe, document.path))


def _recipe_file(given: str, settings: Settings) -> Path:
    if Path(given).suffix or Path(given).name != given:
        return Path(given)
    files = {load_document(file, Recipe).name: file for file in settings.recipes}
    if given not in files and not Path(given).is_file():
        message = f"neither a file nor one of the cell's recipes. {suggest(given, list(files))}"
        raise ConfigError(Problem(given, (), message))
    return files.get(given, Path(given))


def _calibration_problems(
    settings: Settings, calibration: Calibration | None, recipe: Recipe
) -> Iterator[str]:
    if not any(side.has_geometry for side in recipe.sides):
        return
    if calibration is None:
        yield f"missing. Recipe {recipe.name} has faces with outlines, which need one"
        return
    yield from objections(settings, calibration, [recipe])
    devices = (calibration.camera, calibration.display)
    if settings.arm is None and any(each and each.mount == "flange" for each in devices):
        yield "mounts a device on the arm, and the cell has none. Set `mount: base` in it"


def _part_from_table(recipe: Recipe, recipe_file: Path) -> dict[str, Array]:
    """The part's frame is its CAD file's or, without one, its first face's."""
    sides = [(number, side) for number, side in enumerate(recipe.sides) if side.has_geometry]
    if not sides:
        return {}
    if recipe.cad:
        shape = read_cad(recipe.cad.path(recipe_file), recipe.cad)
        lies = (shape.table_from_file, shape.turned_over().table_from_file)
        return {side.name: inverse(lies[number % 2]) for number, side in sides}
    first_number, first = sides[0][0], sides[0][1].faces[0]
    return {
        side.name: inverse(first.pose.matrix())
        @ (_turned_back(side.faces[0], first) if (number - first_number) % 2 else np.eye(4))
        for number, side in sides
    }


def _turned_back(back: Face, front: Face) -> Array:
    """The half turn that lays a sheet's back on its front. Only their shapes can tell which."""
    front_mm, back_mm = (
        transform_points(face.pose.matrix(), shapely.get_coordinates(face.surface().centroid))[0]
        for face in (front, back)
    )
    about_y, about_x = (
        translation(front_mm) @ turn @ translation(-back_mm) for turn in _HALF_TURNS
    )

    def overlap_mm2(motion: Array) -> float:
        front_from_back = inverse(front.pose.matrix()) @ motion @ back.pose.matrix()
        laid = shapely.transform(
            back.surface(), lambda mm: transform_points(front_from_back, mm)[:, :2]
        )
        return float(shapely.make_valid(laid).intersection(front.surface()).area)

    fits_about_y = overlap_mm2(about_y) >= _SAME_OVERLAP * overlap_mm2(about_x)
    return np.asarray(about_y if fits_about_y else about_x)
