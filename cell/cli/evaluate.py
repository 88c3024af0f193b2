"""`cell evaluate`: how a bundle does on labelled data."""

import time
from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import print_json, printable, refusing_bad_input, tell, tell_printable

_TELL_EVERY_S = 10


def evaluate(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="Labelled data, as `cell train` takes it.")
    ],
    models: Annotated[Path, typer.Option(metavar="BUNDLE", help="The bundle to score.")],
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Judge stored samples by this recipe's limits."),
    ] = None,
    report: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write the HTML report.")
    ] = Path("evaluation.html"),
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Processes. Default: one a core, at most four."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a bundle on the test split, or on all data without one, and write a report."""
    from cell.configuration.documents import load_document
    from cell.configuration.recipe import Recipe
    from cell.evaluation.evaluate import evaluate as run
    from cell.evaluation.report import headline, require_writable, scope, write_report
    from models.runtime.bundle import Bundle

    with refusing_bad_input(OSError):
        require_writable(report)
        evaluation = run(
            data,
            Bundle.open(models),
            load_document(recipe, Recipe) if recipe else None,
            jobs,
            _Progress(),
        )
        for warning in evaluation.warnings:
            tell(f"warning: {printable(warning)}")
        if as_json:
            print_json(evaluation.to_json() | {"report": str(report)})
        else:
            print(f"{scope(evaluation)}{', SIMULATED' * evaluation.summary.simulated}")
            for name, value, detail in headline(evaluation.summary):
                print(f"  {name:<15}{value:>7}  {detail}")
        write_report(evaluation, report)
    tell_printable(f"Wrote {report}")


class _Progress:
    def __init__(self) -> None:
        self._started_s = self._told_s = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        now_s = time.monotonic()
        if now_s - self._told_s > _TELL_EVERY_S:
            self._told_s = now_s
            left_s = (now_s - self._started_s) * (total - done) / done
            tell(f"Judged {done} of {total}, {left_s:.0f} s left")
