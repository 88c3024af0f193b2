"""`cell yield`: first-pass yield by shift."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, JsonOption, SetOption
from cell.cli.output import print_json, printable, refuse, refusing_bad_input, tell
from cell.records.database import local_time

if TYPE_CHECKING:
    from cell.records.shifts import ShiftPeriod
    from cell.records.trends import Totals

_DEFAULT_SPAN = timedelta(days=7)
_YEARS = range(1970, 2200)
_ROW = "{:16}  {:16}  {:>5}  {:>7}  {:>7}  {:>7}  {:>6}  {:>6}  {:>6}  {}"
_HEADINGS = "Shift", "Start", "Hours", "Parts", "Yield", "OK", "REVIEW", "NOK", "ERROR", ""


def shift_yield(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For its shifts and data folder. Otherwise, by day."),
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Instead of the settings' data folder.")
    ] = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    recipe: searching.RecipeOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """First-pass yield of each shift that overlaps a span: by default, the last seven days."""
    from cell.configuration.documents import load_document
    from cell.configuration.production import ProductionSettings
    from cell.configuration.settings import Settings
    from cell.records import names
    from cell.records.reader import Records
    from cell.records.trends import totals_by_shift

    start, end = searching.parse_span(since, until)
    if any(moment and moment.year not in _YEARS for moment in (start, end)):
        refuse(f"--since and --until must lie in the years {_YEARS[0]} to {_YEARS[-1]}")
    end = end or local_time()
    if overrides and not config:
        refuse("--set needs --config FILE")
    shifts = ProductionSettings().shifts
    if config:
        with refusing_bad_input():
            settings = load_document(config, Settings, overrides or ())
        shifts, data_dir = settings.production.shifts, data_dir or settings.storage.data_dir
    printed = False
    with refusing_bad_input(), Records.open(data_dir or DEFAULT_DATA_DIR) as records:
        recipe = recipe and searching.as_stored("recipe", recipe, names.recipes(records))
        start = start or end - _DEFAULT_SPAN
        for period, total in totals_by_shift(records, shifts, start, end, recipe):
            if as_json:
                print_json(_fields(period, total))
            else:
                _print_row(period, total, with_headings=not printed)
            printed = True
    if not printed:
        tell("No part was inspected in those shifts.")


def _fields(period: "ShiftPeriod", total: "Totals") -> dict[str, object]:
    return {
        "shift": period.shift,
        "since": period.since.isoformat(),
        "until": period.until.isoformat(),
        "first_pass_yield": total.first_pass_yield,
        **vars(total),
    }


def _print_row(period: "ShiftPeriod", total: "Totals", *, with_headings: bool) -> None:

    if with_headings:
        print(_ROW.format(*_HEADINGS).rstrip())
    row = _ROW.format(
        printable(period.shift or "(between shifts)"),
        f"{period.since:%Y-%m-%d %H:%M}",
        f"{(period.until - period.since) / timedelta(hours=1):.1f}",
        total.first_passes,
        "-" if total.first_pass_yield is None else f"{total.first_pass_yield:.2%}",
        *(total.ok, total.review, total.nok, total.error),
        f"{total.simulated} simulated" if total.simulated else "",
    )
    print(row.rstrip())
