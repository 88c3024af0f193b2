"""`cell learn`: a bundle from a handful of good parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, printable, refuse, refusing_bad_files, tell, tell_printable

if TYPE_CHECKING:
    from cell.commissioning.captures.plan import CapturePlan
    from cell.commissioning.learning import GoodPart


def learn(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A recipe's file, or its name in the cell.")
    ],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The bundle to write.")],
    captures: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CAPTURE]...", help="Of good parts. Without any, the cell asks for parts."
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="N", min=3, max=30, help="How many the cell asks for. Default: 6."),
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep their frames in this collection, and resume it."),
    ] = None,
    models: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="The networks, if not the recipe's.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="M", min=0, help="Has no effect yet, since no network is trained."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn what good parts look like, and write it in a bundle with the recipe's networks."""
    from cell.cli.demo import demo_models
    from cell.cli.step_report import FAILED
    from cell.commissioning.captures.plan import load_plan
    from cell.commissioning.inspect_files import production_models
    from cell.commissioning.learning import Learning, captured_parts
    from cell.control.paths import PlanError
    from cell.daemon.configuration import RequestError
    from cell.inspection.capture import CannotInspect
    from models.runtime.bundle import Bundle

    if captures and (count or keep):
        refuse("--count and --keep are for parts at the cell. Leave them out with captures")
    if minutes is not None:
        tell("--minutes has no effect: the reference is learned, but no network is trained")
    with refusing_bad_files(PlanError, RequestError):
        plan = load_plan(recipe, config, overrides or ())
        given = captured_parts(captures or (), plan)
        if not (models := models or production_models(plan)):
            tell("The recipe has no networks yet, so the demo's stand in")
            models = demo_models(None)
        learning = Learning(plan.recipe, plan.calibration, Bundle.open(models), out)
        at_the_cell = _at_the_cell(plan, config, overrides or (), count, keep)
        with nullcontext(given) if captures else at_the_cell as parts:
            try:
                learned = learning.run(parts, tell_printable)
            except CannotInspect as error:
                tell_printable(f"error: no bundle was written. {error}")
                raise typer.Exit(FAILED) from None
    for warning in learned.warnings():
        tell_printable(f"warning: {warning}")
    if learned.bundle.manifest.simulated_only:
        tell("Its networks or its reference know only simulated parts: a real camera refuses it")
    if as_json:
        print_json(
            {
                "bundle": str(out),
                "parts": learned.parts,
                "colours": learned.colours,
                "odd_parts": dict(learned.reference.odd),
                "coarse_mm2": dict(learned.reference.coarse_mm2),
                "simulated_only": learned.bundle.manifest.simulated_only,
            }
        )
    else:
        colours = f" in {learned.colours} colour(s)" if learned.colours else ""
        print(printable(f"Wrote {out}, with a reference from {len(learned.parts)} parts{colours}"))


@contextmanager
def _at_the_cell(
    plan: "CapturePlan",
    config: Path,
    overrides: Sequence[str],
    count: int | None,
    keep: Path | None,
) -> Iterator[list["GoodPart"]]:
    """A recipe that the cell does not list takes the place of those that it does."""
    from cell.cli.batches import TerminalHost, chosen_recipe
    from cell.commissioning.learning import DEFAULT_PARTS, parts_at_the_cell
    from cell.simulation.demo.settings import overrides_for

    if plan.recipe_file.resolve() not in map(Path.resolve, plan.settings.recipes):
        overrides = [*overrides_for(plan.recipe, plan.recipe_file), *overrides]
    with (
        chosen_recipe(config, overrides, plan.recipe.name) as (cell, recipe),
        parts_at_the_cell(cell, recipe, count or DEFAULT_PARTS, keep, TerminalHost()) as parts,
    ):
        yield parts
