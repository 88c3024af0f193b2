"""`cell zone`"""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import print_json, refuse, refusing_bad_files, tell

if TYPE_CHECKING:
    from cell.commissioning.zoning.placing import ChangedRecipe

zone = typer.Typer(
    name="zone",
    help="Place zones on a part, by painting on its picture or from CAD surfaces.",
    no_args_is_help=True,
)

_RecipeFile = Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe's file.")]
_Name = Annotated[str, typer.Argument(metavar="NAME", help="Of the zone.")]


@zone.command()
def picture(
    recipe_file: _RecipeFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The PNG to write.")],
) -> None:
    """Write a grey picture of the part, to paint a zone on."""
    from cell.commissioning.zoning.placing import write_picture

    with _refusing():
        write_picture(recipe_file, out)
    tell(f"Wrote {out}. Fill the zone with any colour in a copy, and give that to `cell zone add`")


@zone.command()
def add(
    recipe_file: _RecipeFile,
    name: _Name,
    marked: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The painted picture, or the zone's surfaces exported from CAD."
        ),
    ],
    limits: Annotated[
        list[str] | None,
        typer.Option(
            "--limit",
            metavar="KEY=VALUE",
            help="Where it differs from the face's, such as inclusion_count=1. Repeatable.",
        ),
    ] = None,
    because: Annotated[
        str | None, typer.Option("--exclude", metavar="REASON", help="Do not inspect it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add a zone to every face that it lies on, in place of any of that name."""
    from cell.commissioning.zoning.placing import ZoneRules, add_zone

    pairs = [each.partition("=") for each in limits or ()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        refuse("write --limit as KEY=VALUE, such as inclusion_count=1")
    changes = {key.strip(): value.strip() or None for key, _, value in pairs}
    with _refusing():
        changed = add_zone(recipe_file, ZoneRules(name, changes, because), marked)
    faces = ", ".join(changed.areas_mm2)
    tell(f"Zone {name} covers {sum(changed.areas_mm2.values()):,.0f} mm², on {faces}")
    if because:
        tell("Learn the reference again, since less is inspected")
    else:
        tell(
            "If a size limit is finer than the face's, plan again: that checks it against the lens"
        )
    _report(name, changed, as_json)


@zone.command()
def remove(recipe_file: _RecipeFile, name: _Name, as_json: JsonOption = False) -> None:
    """Take a zone off every face."""
    from cell.commissioning.zoning.placing import remove_zone

    with _refusing():
        changed = remove_zone(recipe_file, name)
    _report(name, changed, as_json)


def _refusing() -> AbstractContextManager[None]:
    from cell.commissioning.zoning.marking import ZoneError
    from cell.control.paths import PlanError
    from cell.geometry.mesh import MeshError

    return refusing_bad_files(ZoneError, PlanError, MeshError)


def _report(name: str, changed: "ChangedRecipe", as_json: bool) -> None:
    tell(f"Check {changed.picture}. The earlier recipe is {changed.earlier}")
    if as_json:
        areas_mm2 = {face: round(area_mm2) for face, area_mm2 in changed.areas_mm2.items()}
        print_json({"zone": name, "areas_mm2": areas_mm2, "picture": str(changed.picture)})
