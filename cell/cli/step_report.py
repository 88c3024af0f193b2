"""How a commissioning step ends: its criteria, its picture, and PASS or FAIL."""

from collections.abc import Mapping
from pathlib import Path

import typer

from cell.cli.output import print_json, printable, refuse, tell_printable
from cell.reports.criteria import StepReport
from cell.reports.pictures import save_picture

FAILED = 1


def require_writable(picture: Path) -> None:
    """Before the work, not after it."""
    if picture.is_dir() or not picture.absolute().parent.is_dir():
        refuse(printable(f"cannot write the picture {picture}. Name a file in an existing folder"))


def conclude(
    title: str, report: StepReport, picture: Path, fields: Mapping[str, object], as_json: bool
) -> None:
    """A failed step ends with status 1."""
    save_picture(picture, title, report)
    problems = report.problems
    if as_json:
        print_json(
            {"passed": report.passed, "problems": problems, "picture": str(picture), **fields}
        )
    else:
        for each in report.criteria:
            print(printable(f"  ok    {each}" if each.met else f"  FAIL  {each}. {each.remedy}"))
        print(printable(f"{title}: {'PASS' if report.passed else 'FAIL'}"))
    tell_printable(f"Look at {picture}")
    if problems:
        raise typer.Exit(FAILED)
