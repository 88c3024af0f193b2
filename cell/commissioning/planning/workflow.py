"""Planning a part's recipe and teaching a view, from the cell's files to the recipe's."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from cell import EXAMPLES
from cell.commissioning.calibration.fitting import pose_of
from cell.commissioning.planning.fixed_head import height_in_focus_mm
from cell.commissioning.planning.issued_positions import IssuedPositions
from cell.commissioning.planning.lent_zones import require_zones_in_place
from cell.commissioning.planning.planner import PlanRequest, ViewPlan, make_plan
from cell.commissioning.planning.report import draw_coverage, warnings
from cell.commissioning.planning.scene import PlanningScene
from cell.commissioning.planning.sight import MOST_DIRECTIONS
from cell.commissioning.planning.stand import choose_height_mm
from cell.commissioning.planning.taught_positions import (
    Numbering,
    PositionNumbers,
    taught_positions,
    write_tables,
)
from cell.commissioning.planning.teaching import TaughtView, ViewTeacher
from cell.commissioning.planning.tracing import photograph_sample, trace_sheet
from cell.configuration.cad import Axis, Cad, PartOrientation, Units
from cell.configuration.calibration import Calibration
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.needs import objections, renumbered, unmet_needs
from cell.configuration.recipe import Position, Recipe
from cell.configuration.recipe_text import as_yaml, content_of, parsed
from cell.configuration.settings import Settings
from cell.control.motion import AxisStates
from cell.control.paths import PlanError, Robot, read_part
from cell.daemon.device_factory import DeviceSet
from cell.geometry.mesh import Mesh, MeshError, rectangle, sheet
from cell.geometry.transforms import separation
from cell.inspection.capture import Capture
from cell.inspection.compatibility import misspelled_kinds
from cell.records import durable

_EXAMPLE = EXAMPLES / "recipes/painted-panel.yaml"


@dataclass(frozen=True)
class Sheet:
    width_mm: float
    length_mm: float
    height_mm: float

    def read(self, recipe_file: Path) -> tuple[Mesh, None]:
        return rectangle(self.width_mm, self.length_mm, self.height_mm), None


@dataclass(frozen=True)
class Sample:
    """A sheet that lies on the cell's table."""

    height_mm: float
    attend: Callable[..., tuple[Capture, Capture]]
    """Runs work in an attended session of some devices."""

    def traced(self, settings: Settings, calibration: Calibration, like: Recipe) -> Mesh:
        devices = DeviceSet(settings, calibration)
        empty, loaded = self.attend(devices, partial(photograph_sample, like, devices.simulation))
        return sheet(trace_sheet(calibration, empty, loaded, self.height_mm), self.height_mm)


@dataclass(frozen=True)
class CadPart:
    path: Path
    units: Units
    up: Axis
    height_mm: float | None
    """None to have it chosen."""

    def read(self, recipe_file: Path) -> tuple[Mesh, Cad]:
        lie = PartOrientation(units=self.units, up=self.up, height_mm=self.height_mm or 0)
        mesh = read_part(self.path, lie)
        file = os.path.relpath(self.path.resolve(), recipe_file.resolve().parent)
        return mesh, Cad(**dict(lie), file=file, sha256=durable.sha256(self.path.read_bytes()))


@dataclass(frozen=True)
class PlanOptions:
    """Those of `cell plan`."""

    both_sides: bool = False
    like: Path | None = None
    limits: Sequence[str] = ()
    min_views: int | None = None
    at_focus: bool = False
    exclusions: Mapping[str, str] = field(default_factory=dict)
    models: Path | None = None
    unseen_because: str | None = None
    first_position: int | None = None


@dataclass(frozen=True)
class DraftRecipe:
    plan: ViewPlan
    cad: Cad | None
    out: Path
    picture: Path
    needs_new_load_pose: bool
    numbering: Numbering | None = None

    def warnings(self) -> list[str]:
        of_numbers = self.numbering.warnings(self.plan.recipe) if self.numbering else ()
        return [*warnings(self.plan), *of_numbers]

    def save(self) -> Path | None:
        """Only if all that is not inspected has its reason. Returns the earlier recipe's copy."""
        if self.plan.unexcused:
            names = ", ".join(area.name for area in self.plan.unexcused)
            raise PlanError(
                f"no recipe was written, because {names} cannot be inspected. Look at"
                f" {self.picture}, then accept each with --exclude 'NAME=reason'. NAME may"
                " hold *, except for a whole face or over a tenth of one. Or accept them all with"
                " --accept-unseen REASON"
            )
        visible = {"visible_mm2": round(self.plan.visible_mm2, 1)}
        cad = self.cad and self.cad.model_copy(update=visible)
        recipe = self.plan.recipe.model_copy(update={"cad": cad})
        if self.numbering:
            self.numbering.record(recipe)
        return write_recipe(
            recipe, self.out, "Made by `cell plan`. Plan again after moving a view."
        )


def plan_part(
    part: Sheet | Sample | CadPart,
    config: Path,
    overrides: Sequence[str],
    out: Path,
    options: PlanOptions,
    progress: Callable[[str], None],
) -> DraftRecipe:
    """Writes only the coverage picture. Raises ConfigError, PlanError or OSError."""
    if out.suffix.lower() not in (".yaml", ".yml") or out.resolve() == config.resolve():
        raise PlanError("--out must name the recipe's own file, ending in .yaml")
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", out.stem, re.ASCII):
        raise PlanError("the recipe is named after --out: use letters, digits, - and _ there")
    settings, calibration = calibrated_cell(config, overrides)
    like = options.like or (out if out.exists() else None)
    example = _example(like, settings, options.limits, options.min_views)
    _require_sound(settings, calibration, example)
    numbering = _numbering(config, settings, example, out, options.first_position)
    bundle = options.models.resolve() if options.models else example.models
    example = example.model_copy(update={"name": out.stem, "models": bundle})
    for problem in misspelled_kinds(example):
        raise PlanError(problem)
    try:
        if isinstance(part, Sample):
            mesh, cad = part.traced(settings, calibration, example), None
        else:
            mesh, cad = part.read(out)
        if cad and part.height_mm is None:
            # A recipe that is planned again has its stand already.
            own = example.cad if like and like.resolve() == out.resolve() else None
            height_mm = own.height_mm if own else _height_mm(mesh, example, settings, calibration)
            mesh, cad = mesh.resting_at(height_mm), cad.model_copy(update={"height_mm": height_mm})
        out.parent.mkdir(parents=True, exist_ok=True)
        request = PlanRequest(
            mesh,
            example,
            options.both_sides,
            options.exclusions,
            options.at_focus,
            options.unseen_because,
            numbering.numbers if numbering else PositionNumbers(),
        )
        plan = make_plan(request, settings, calibration, progress)
    except MeshError as error:
        raise PlanError(str(error)) from None
    except ValidationError as error:
        raise PlanError(f"the plan does not fit in a recipe: {error.errors()[0]['msg']}") from None
    require_zones_in_place(example, plan.recipe)
    if like and like.resolve() == out.resolve():
        _require_zones_kept(example, plan.recipe)
    picture = out.with_name(f"{out.stem}-coverage.png")
    draw_coverage(plan).save(picture)
    needs_new_load_pose = plan.recipe.load_pose != example.load_pose
    return DraftRecipe(plan, cad, out, picture, needs_new_load_pose, numbering)


def _numbering(
    config: Path, settings: Settings, like: Recipe, out: Path, first: int | None = None
) -> Numbering | None:
    if not settings.taught_arm:
        if first:
            raise PlanError("--first-position is for an arm with taught positions. Leave it out")
        return None
    others = _other_recipes(settings, out)
    recipes = [*others, like, *([load_document(out, Recipe)] if out.exists() else [])]
    kept = [each for recipe in (others if first else recipes) for each in taught_positions(recipe)]
    issued = IssuedPositions(config)
    return Numbering(issued, recipes, [like.load_pose, *kept] if first else kept, first)


def _other_recipes(settings: Settings, file: Path) -> list[Recipe]:
    others = (each for each in settings.recipes if each.exists() and each != file.resolve())
    return [load_document(each, Recipe) for each in others]


def _height_mm(mesh: Mesh, like: Recipe, settings: Settings, calibration: Calibration) -> float:
    if settings.arm is None:
        return height_in_focus_mm(mesh, calibration, settings.workspace.focus_mm)
    home = Robot(settings, calibration).posture(like.load_pose)
    return choose_height_mm(
        mesh,
        lambda raised: PlanningScene(settings, calibration, raised, like.placement),
        home,
        min(like.faces()[0].min_views, MOST_DIRECTIONS),
    )


def teach_view(
    recipe_file: Path,
    config: Path,
    overrides: Sequence[str],
    name: str,
    face: str | None,
    after: str | None,
    measure: Callable[[DeviceSet], AxisStates],
) -> tuple[TaughtView, Path | None]:
    """Makes the measured position a view of the recipe. Also returns the earlier recipe's copy."""
    settings, calibration = calibrated_cell(config, overrides)
    recipe = load_document(recipe_file, Recipe)
    _require_sound(settings, calibration, recipe)
    teacher = ViewTeacher(recipe, recipe_file, settings, calibration, name, face, after)
    states = measure(DeviceSet(settings, calibration))
    others = _other_recipes(settings, recipe_file) if settings.taught_arm else []
    position = _with_reported_pose(states, settings, [recipe, *others])
    if settings.turntable and position.table_deg is None:
        raise PlanError("the table is not homed, so its angle means nothing. Home it, then teach")
    numbering = _numbering(config, settings, recipe, recipe_file)
    if numbering and position.arm_position:
        numbering.claim(position.arm_position)
    try:
        taught = teacher.take(position)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise PlanError(f"the recipe cannot take this view: {key} {problem['msg']}") from None
    for _, problem_text in renumbered(taught.recipe, [*others, taught.recipe]):
        raise PlanError(f"the robot's position {problem_text}")
    if numbering:
        numbering.record(taught.recipe)
    return taught, write_recipe(taught.recipe, recipe_file, f"View {name} is from `cell teach`.")


def _with_reported_pose(states: AxisStates, settings: Settings, known: list[Recipe]) -> Position:
    """A taught position that a recipe has already keeps the pose that is written there."""
    position, arm = states.position, settings.taught_arm
    if not (arm and states.arm):
        return position
    if position.arm_position is None:
        raise PlanError("the arm stands at no taught position. Teach the robot this one first")
    if states.arm.base_from_flange is None:
        raise PlanError("the robot reports no pose. Write the view into the recipe by hand")
    flange = pose_of(states.arm.base_from_flange)
    for each in (each for recipe in known for each in taught_positions(recipe)):
        if each.arm_position == position.arm_position and each.flange:
            mm, degrees = separation(each.flange.matrix(), states.arm.base_from_flange)
            if mm <= arm.tolerance_mm and degrees <= arm.tolerance_deg:
                flange = each.flange
    return position.model_copy(update={"flange": flange})


def calibrated_cell(config: Path, overrides: Sequence[str]) -> tuple[Settings, Calibration]:
    settings = load_document(config, Settings, overrides)
    if settings.calibration is None:
        raise PlanError(f"{config} names no calibration. Calibrate the cell first")
    return settings, load_document(settings.calibration, Calibration)


def _require_sound(settings: Settings, calibration: Calibration, recipe: Recipe) -> None:
    """Clearances rest on the calibration."""
    for objection in objections(settings, calibration, [recipe]):
        raise PlanError(f"{settings.calibration} {objection}")


def _require_zones_kept(earlier: Recipe, recipe: Recipe) -> None:
    names = {face.name for face in recipe.faces()}
    for face in earlier.faces():
        if face.name not in names and any(zone.limits for zone in face.zones):
            raise PlanError(
                f"the new plan has no face {face.name}, so the limits of its zones would be lost."
                f" Rename it to one of {', '.join(sorted(names))}, or delete its zones"
            )


def _example(
    like: Path | None, settings: Settings, limits: Sequence[str], min_views: int | None
) -> Recipe:
    """Unless one is named, the cell's first recipe that exists, or else the demo's."""
    path = like or next((each for each in settings.recipes if each.exists()), _EXAMPLE)
    recipe = load_document(path, Recipe)
    if not recipe.sides[0].has_geometry:
        raise PlanError(
            f"{path} is for plain photographs. Give --like a recipe whose faces have outlines"
        )
    for key, problem in unmet_needs(recipe, settings):
        if key[0] != "sides":
            raise PlanError(f"{path} does not suit this cell: {problem}. Or give another to --like")
    changes = [
        f"sides.{number}.faces.{place}.limits.{limit}"
        for number, side in enumerate(recipe.sides)
        for place in range(len(side.faces))
        for limit in limits
    ]
    recipe = load_document(path, Recipe, changes)
    # A recipe that nobody named is another part's, and so are its zones and reference parts.
    rules: dict[str, object] = {} if like else {"zones": ()}
    if min_views:
        rules["min_views"] = min_views
    sides = [
        side.model_copy(update={"faces": [face.model_copy(update=rules) for face in side.faces]})
        for side in recipe.sides
    ]
    rules_only = recipe.qualification.model_copy(update={"reference_parts": ()})
    qualification = recipe.qualification if like else rules_only
    return recipe.model_copy(update={"sides": sides, "qualification": qualification})


def write_recipe(recipe: Recipe, path: Path, heading: str) -> Path | None:
    """Replaces the file in one step, and then any robot's tables beside it.

    Returns where the earlier one is kept, if there was one.
    """
    content = {"format_version": 1} | content_of(recipe)
    content["models"] = os.path.relpath(recipe.models, path.resolve().parent)
    text = f"# {heading}\n{as_yaml(content)}"
    try:
        parsed(text, path)
    except ConfigError as error:
        raise PlanError(f"The recipe would not load, so it was not written: {error}") from None
    earlier = replace_recipe(path, text)
    write_tables(recipe, path)
    return earlier


def replace_recipe(path: Path, text: str) -> Path | None:
    """Returns where the earlier file is kept, if there was one."""
    earlier = None
    if path.exists():
        names = (path.with_name(f"{path.name}.{n}.bak") for n in count(1))
        earlier = next(name for name in names if not name.exists())
        durable.replace(earlier, path.read_bytes(), keep_owner=True)
    durable.replace(path, text.encode(), keep_owner=True)
    return earlier
