"""`cell hil`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import print_json, printable, refusing_bad_input, require_extra, tell

if TYPE_CHECKING:
    from hil_tests.bench import HardwareResult

_NOT_PASSED = 1


def hil(
    config: ConfigOption,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            metavar="NAME",
            help="camera, display, panel, scanner, arm, turntable or parts. Repeatable.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only tests whose name contains this. Repeatable."),
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose poses and lights to use.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the reports; ./hil-TIME by default.")
    ] = None,
    emulated: Annotated[
        bool, typer.Option("--emulated", help="Let `cell emulate` play the technician.")
    ] = False,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test the hardware, with a technician at the cell. Nothing moves without confirmation."""
    require_extra("hil", "pytest")

    from cell.cli.attending import TerminalTechnician
    from cell.daemon.logs import configure_logs
    from hil_tests.plugin import Job, JobError
    from hil_tests.runner import PASSED, run_job

    configure_logs("error")
    job = Job(config, overrides or [], devices or [], only or [], recipe, out, emulated)
    with refusing_bad_input(JobError):
        run = run_job(job, TerminalTechnician(), _print_json if as_json else _print_line)
    say = tell if as_json else print
    if run.suggestions:
        say(f"\nSuggested settings:\n{run.suggestions}")
    say(f"\n{run.conclusion}{' on simulated devices' if run.simulated else ''}: {run.summary}")
    say(f"Reports: {run.page} and junit.xml")
    if run.conclusion != PASSED:
        raise typer.Exit(_NOT_PASSED)


def _print_json(result: "HardwareResult") -> None:
    measurements = [
        {
            "name": each.name,
            "value": each.value if math.isfinite(each.value) else None,
            "unit": each.unit,
            "at_most": each.most,
            "limit_from": each.limit_from,
            "ok": each.met,
        }
        for each in result.measurements
    ]
    print_json(vars(result) | {"measurements": measurements})


def _print_line(result: "HardwareResult") -> None:
    from hil_tests.bench import ResultStatus

    detail = result.message or "; ".join(map(str, result.measurements))
    outcome = "FAILED" if result.outcome is ResultStatus.FAILED else result.outcome
    line = f"{outcome:15}{result.device:10}{result.test}{f' - {detail}' if detail else ''}"
    print(printable(line), flush=True)
