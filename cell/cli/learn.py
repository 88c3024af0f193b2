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
    from cell.commissioning.learning import GoodPart, Learned
    from models.data.entries import DataEntry

_MOST_MINUTES = 10_000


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
        typer.Option(
            metavar="N",
            min=3,
            max=30,
            help="How many the cell asks for: 10, or 6 without training.",
        ),
    ] = None,
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep their frames in this collection, and resume it."),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="The networks to start from, if not the recipe's."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            help="Time, apart from loading parts. Default: 15. With 0, nothing is trained.",
        ),
    ] = None,
    labelled: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Also train on the flaws drawn in this data folder."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What it can find. Default: BUNDLE-detection.html."),
    ] = None,
    trunk_weights: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The ImageNet weights, if the hub is out of reach."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn from good parts: their reference, and networks trained on flaws planted in them."""
    from cell.cli.demo import demo_models
    from cell.cli.step_report import FAILED
    from cell.commissioning import learning as good_parts
    from cell.commissioning.captures.plan import load_plan
    from cell.commissioning.collection.good_parts import DEFAULT_MINUTES
    from cell.commissioning.inspect_files import production_models
    from cell.commissioning.planting.report import write_report
    from cell.control.paths import PlanError
    from cell.daemon.configuration import RequestError
    from cell.inspection.capture import CannotInspect
    from models.runtime.bundle import Bundle

    minutes = DEFAULT_MINUTES if minutes is None else minutes
    usual_report = Path(f"{out.resolve()}-detection.html")
    report = report or usual_report
    if captures and (count or keep):
        refuse("--count and --keep are for parts at the cell. Leave them out with captures")
    if not 0 <= minutes <= _MOST_MINUTES:
        refuse(f"--minutes must be from 0 to {_MOST_MINUTES}")
    if report.is_dir() or report.resolve().is_relative_to(out.resolve()):
        refuse("--report must name a file outside the bundle")
    with refusing_bad_files(PlanError, RequestError):
        plan = load_plan(recipe, config, overrides or ())
        given = good_parts.captured_parts(captures or (), plan)
        flawed = _with_flaws(labelled) if labelled else []
        if not (models := models or production_models(plan)):
            tell("The recipe has no networks yet, so it starts from the demo's")
            models = demo_models(trunk_weights)
        learning = good_parts.Learning(
            plan.recipe, plan.calibration, Bundle.open(models), out, minutes, flawed, trunk_weights
        )
        count = count or len(given) or learning.parts_wanted
        if forewarning := learning.forewarning(count):
            tell(forewarning)
        at_the_cell = _at_the_cell(plan, config, overrides or (), count, keep)
        with nullcontext(given) if captures else at_the_cell as parts:
            try:
                learned = learning.run(parts, tell_printable)
            except CannotInspect as error:
                tell_printable(f"error: no bundle was written. {error}")
                raise typer.Exit(FAILED) from None
        # An earlier report would be of the bundle that has just been replaced.
        for earlier in (usual_report, report):
            earlier.unlink(missing_ok=True)
        if learned.study:
            report.parent.mkdir(parents=True, exist_ok=True)
            write_report(report, learned.study, plan.recipe.name, learned.bundle)
    _summarise(learned, out, report, as_json)


def _with_flaws(data: Path) -> list["DataEntry"]:
    from cell.commissioning.learning import with_flaws
    from cell.evaluation.inspections import read_data

    found = read_data(data)
    for warning in found.warnings():
        tell_printable(f"warning: {warning}")
    if not (flawed := with_flaws(found)):
        refuse(printable(f"{data} has no part labelled defective. Leave out --labelled"))
    return flawed


def _summarise(learned: "Learned", out: Path, report: Path, as_json: bool) -> None:
    from cell.commissioning.planting.report import figures, summary

    manifest, study = learned.bundle.manifest, learned.study
    steps = manifest.provenance.steps if learned.held_out and manifest.provenance else 0
    for warning in learned.warnings():
        tell_printable(f"warning: {warning}")
    if manifest.simulated_only:
        tell("Its networks or its reference know only simulated parts: a real camera refuses it")
    if as_json:
        print_json(
            {
                "bundle": str(out),
                "parts": learned.parts,
                "held_out": learned.held_out,
                "colours": learned.colours,
                "odd_parts": dict(learned.reference.odd),
                "coarse_mm2": dict(learned.reference.coarse_mm2),
                "simulated_only": manifest.simulated_only,
                "kinds": manifest.kinds,
                "steps": steps,
                "report": study and str(report),
                "detection": study and figures(study),
            }
        )
        return
    colours = f" in {learned.colours} colour(s)" if learned.colours else ""
    what = f"a reference and {steps} steps of training" if steps else "a reference"
    print(printable(f"Wrote {out}, with {what} from {len(learned.parts)} parts{colours}"))
    if study:
        print(*summary(study), printable(f"Curves and maps are in {report}"), sep="\n")


@contextmanager
def _at_the_cell(
    plan: "CapturePlan",
    config: Path,
    overrides: Sequence[str],
    count: int,
    keep: Path | None,
) -> Iterator[list["GoodPart"]]:
    """A recipe that the cell does not list takes the place of those that it does."""
    from cell.cli.batches import TerminalHost, chosen_recipe
    from cell.commissioning.learning import parts_at_the_cell
    from cell.simulation.demo.settings import overrides_for

    if plan.recipe_file.resolve() not in map(Path.resolve, plan.settings.recipes):
        overrides = [*overrides_for(plan.recipe, plan.recipe_file), *overrides]
    with (
        chosen_recipe(config, overrides, plan.recipe.name) as (cell, recipe),
        parts_at_the_cell(cell, recipe, count, keep, TerminalHost()) as parts,
    ):
        yield parts
