"""`cell plan`"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, refuse, refusing, tell

if TYPE_CHECKING:
    from cell.configuration.calibration import Calibration
    from cell.configuration.recipe import Recipe
    from cell.configuration.settings import Settings

_RECTANGLE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*[x×X]\s*(\d+(?:\.\d+)?)\s*(?:mm)?\s*")
_EXAMPLE = Path(__file__).parents[1] / "examples/recipes/painted-panel.yaml"


def plan(
    part: Annotated[
        str, typer.Argument(metavar="PART", help="An STL, OBJ or PLY file, or 300x220 in mm.")
    ],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The recipe to write.")],
    units: Annotated[
        Literal["mm", "cm", "m", "inch"] | None, typer.Option(help="Of the mesh. Required.")
    ] = None,
    up: Annotated[
        Literal["+x", "-x", "+y", "-y", "+z", "-z"],
        typer.Option(help="The mesh's axis that points upwards."),
    ] = "+z",
    height_mm: Annotated[
        float, typer.Option(min=0, max=1000, help="Of the part's lowest point, above the table.")
    ] = 20,
    both_sides: Annotated[
        bool, typer.Option("--both-sides", help="The part is turned over.")
    ] = False,
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="RECIPE", help="Gives the lights, load pose, finish, limits and zones."
        ),
    ] = None,
    limits: Annotated[
        list[str] | None,
        typer.Option(
            "--limit", metavar="KEY=SIZE", help="Such as scratch_length_mm=4. Repeatable."
        ),
    ] = None,
    min_views: Annotated[
        int | None, typer.Option(min=1, max=6, help="Directions from which each point is seen.")
    ] = None,
    at_focus: Annotated[
        bool,
        typer.Option("--at-focus", help="Keep the focused distance, even if it takes more views."),
    ] = False,
    exclusions: Annotated[
        list[str] | None,
        typer.Option("--exclude", metavar="NAME=REASON", help="Leave a surface out. Repeatable."),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="Where the recipe's bundle is, or will be."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Plan the views of a part, and write its recipe and a coverage picture. Moves nothing."""
    from pydantic import ValidationError

    from cell.cli.verdict_text import printable
    from cell.commissioning.planning.picture import draw_coverage
    from cell.commissioning.planning.planner import Request, make_plan
    from cell.commissioning.planning.recipe_file import write_recipe
    from cell.commissioning.planning.summary import describe, doubts, summary
    from cell.configuration.cad import Cad, Lie
    from cell.configuration.documents import ConfigError
    from cell.control.paths import PlanError, read_part
    from cell.geometry.mesh import MeshError, rectangle
    from cell.records.durable import sha256

    if out.suffix.lower() not in (".yaml", ".yml") or out.resolve() == config.resolve():
        refuse("--out must name the recipe's own file, ending in .yaml")
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", out.stem, re.ASCII):
        refuse("the recipe is named after --out: use letters, digits, - and _ there")
    picture = out.with_name(f"{out.stem}-coverage.png")
    try:
        with refusing(ConfigError, MeshError, PlanError, OSError):
            settings, calibration = calibrated_cell(config, overrides)
            like = like or (out if out.exists() else None)
            example = _example(like, settings, limits or [], min_views)
            require_sound(settings, calibration, example)
            bundle = models.resolve() if models else example.models
            example = example.model_copy(update={"name": out.stem, "models": bundle})
            reasons, cad = _reasons(exclusions or []), None
            if size := _RECTANGLE.fullmatch(part):
                shape = rectangle(float(size[1]), float(size[2]), height_mm)
            elif units is None:
                refuse("a mesh does not say what its numbers mean. Give --units mm, cm, m or inch")
            else:
                lie, mesh = Lie(units=units, up=up, height_mm=height_mm), Path(part)
                shape = read_part(mesh, lie)
                file = os.path.relpath(mesh.resolve(), out.resolve().parent)
                cad = Cad(**dict(lie), file=file, sha256=sha256(mesh.read_bytes()))
            out.parent.mkdir(parents=True, exist_ok=True)
            planned = make_plan(
                Request(shape, example, both_sides, reasons, at_focus), settings, calibration, tell
            )
            if like and like.resolve() == out.resolve():
                _require_zones_kept(example, planned.recipe)
            draw_coverage(planned).save(picture)
            for text in [] if as_json else describe(planned):
                print("\n".join(map(printable, text.split("\n"))))
            if planned.unexcused:
                names = ", ".join(gap.name for gap in planned.unexcused)
                refuse(
                    f"no recipe was written, because {names} cannot be inspected. Look at"
                    f" {picture}, then accept each with --exclude 'NAME=reason'. NAME may"
                    " hold *, except for a flat face or over a tenth of one"
                )
            cad = cad and cad.model_copy(update={"visible_mm2": round(planned.visible_mm2, 1)})
            recipe = planned.recipe.model_copy(update={"cad": cad})
            earlier = write_recipe(
                recipe, out, "Made by `cell plan`. Plan again after moving a view."
            )
    except ValidationError as error:
        refuse(f"the plan does not fit in a recipe: {error.errors()[0]['msg']}")
    if recipe.load_pose != example.load_pose:
        joints_deg = list(recipe.load_pose.joints_deg or ())
        tell(
            f"This part needs another load pose, which a cell's recipes must share: {joints_deg}."
            " Bring the arm there with its pendant, or a simulated one with simulation.joints_deg"
        )
    for doubt in doubts(planned):
        tell(f"warning: {doubt}")
    tell(f"Wrote {out} and {picture}" + (f"; the earlier recipe is {earlier}" if earlier else ""))
    if as_json:
        print_json({"recipe": str(out), "picture": str(picture)} | summary(planned))


def calibrated_cell(config: Path, overrides: list[str] | None) -> "tuple[Settings, Calibration]":
    from cell.configuration.calibration import Calibration
    from cell.configuration.documents import load_document
    from cell.configuration.settings import Settings

    settings = load_document(config, Settings, overrides or ())
    if settings.calibration is None:
        refuse(f"{config} names no calibration. Calibrate the cell first")
    return settings, load_document(settings.calibration, Calibration)


def require_sound(settings: "Settings", calibration: "Calibration", recipe: "Recipe") -> None:
    """Clearances rest on the calibration."""
    from cell.configuration.calibration_standing import objections

    for objection in objections(settings, calibration, [recipe]):
        refuse(f"{settings.calibration} {objection}")


def _require_zones_kept(earlier: "Recipe", recipe: "Recipe") -> None:
    names = {face.name for face in recipe.faces()}
    for face in earlier.faces():
        if face.name not in names and any(zone.limits for zone in face.zones):
            refuse(
                f"the new plan has no face {face.name}, so the limits of its zones would be lost."
                f" Rename it to one of {', '.join(sorted(names))}, or delete its zones"
            )


def _example(
    like: Path | None, settings: "Settings", limits: list[str], min_views: int | None
) -> "Recipe":
    """Unless one is named, the cell's first recipe that exists, or else the demo's."""
    from cell.configuration.documents import load_document
    from cell.configuration.needs import unmet_needs
    from cell.configuration.recipe import Recipe

    path = like or next((each for each in settings.recipes if each.exists()), _EXAMPLE)
    recipe = load_document(path, Recipe)
    if not recipe.sides[0].has_geometry:
        refuse(f"{path} is for plain photographs. Give --like a recipe whose faces have outlines")
    for key, problem in unmet_needs(recipe, settings):
        if key[0] != "sides":
            refuse(f"{path} does not suit this cell: {problem}. Or give another to --like")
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


def _reasons(exclusions: list[str]) -> dict[str, str]:
    reasons = {}
    for exclusion in exclusions:
        name, _, reason = (text.strip() for text in exclusion.partition("="))
        if not name or not 1 <= len(reason) <= 200:
            refuse("write --exclude as 'NAME=reason', with a reason of up to 200 characters")
        reasons[name] = reason
    return reasons
