"""`cell inspect`: verdicts for photographs, captures and stored inspections."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import JsonOption, SetOption
from cell.cli.output import (
    BAD_INPUT,
    exclusions_text,
    print_json,
    printable,
    refuse,
    refusing_bad_input,
    tell,
    tell_printable,
)

if TYPE_CHECKING:
    from cell.commissioning.inspect_files import JudgedInput


def inspect(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Images, captures, stored inspections (`path` in results), or folders of them.",
            # An unreadable file must not cost the others their results.
            readable=False,
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe", metavar="RECIPE", help="For captures: its file, or its name in the cell."
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For captures: the cell's settings file.")
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(metavar="BUNDLE", help="The models, if not the recipe's or the stored ones."),
    ] = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write DIR/<input stem>.png, non-zero on defects."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge photographs or captures, or judge stored inspections again. Stores nothing."""
    from cell.cli.demo import demo_models
    from cell.commissioning.captures.plan import load_plan
    from cell.commissioning.inspect_files import inspect_captures, inspect_files, production_models
    from cell.control.paths import PlanError

    problems, stated = [], set()

    def complain(problem: str) -> None:
        problems.append(problem)
        tell(f"error: {printable(problem)}")

    with refusing_bad_input(PlanError):
        if recipe is not None and config is not None:
            plan = load_plan(recipe, config, overrides or ())
            if not (models := models or production_models(plan)):
                # They are safe to stand in, since they refuse real frames.
                missing = f"The recipe's models, {plan.recipe.models}, are missing"
                tell_printable(f"{missing}, so the demo's stand in")
                models = demo_models(None)
            results = inspect_captures(paths, plan, models, masks, complain)
        elif recipe is not None or config is not None or overrides:
            refuse(
                "captures need both --recipe RECIPE and --config FILE; other inputs take neither"
            )
        else:
            results = inspect_files(paths, models, masks, complain)
        for judged in results:
            if judged.recipe and not as_json and (judged.recipe, judged.inspected) not in stated:
                stated.add((judged.recipe, judged.inspected))
                tell(exclusions_text(judged.recipe, judged.inspected))
            _print(judged, as_json)
    if problems:
        raise typer.Exit(BAD_INPUT)


def _print(judged: "JudgedInput", as_json: bool) -> None:
    from cell.inspection.judgement import RULES_VERSION
    from cell.records.wording import explanation, share_text
    from drivers.device import Provenance

    path, outcome, record = judged.path, judged.result.outcome, judged.record
    if as_json:
        print_json(judged.to_json())
    else:
        score = "-" if outcome.score is None else f"{outcome.score:+.1f}"
        origin = "" if judged.provenance is Provenance.REAL else f" ({judged.provenance})"
        notes = [
            judged.recipe and share_text(judged.inspected, outcome.verdict),
            explanation(outcome),
        ]
        text = f"{outcome.verdict:6}  {score:>6}  {path}{origin}  {'  '.join(filter(None, notes))}"
        print(printable(text).rstrip(), flush=True)
    if record is not None and record.verdict is not outcome.verdict:
        note = f"{path}: {outcome.verdict} now, but {record.verdict} was stored"
        if record.rules_version != RULES_VERSION:
            note += f" under version {record.rules_version} of the judging rules"
        tell_printable(note)
    first_mask = next(iter(judged.mask_files.values()), None)
    if first_mask is not None and first_mask.stem != path.stem:
        tell_printable(f"{path}: another input has this stem, so its mask is {first_mask}")
