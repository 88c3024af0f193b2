"""`cell hil`."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.extras import require_extra
from cell.cli.options import ConfigOption, JsonOption, SetOption
from cell.cli.output import refusing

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

    from cell.configuration.problems import ConfigError
    from cell.daemon.logs import configure_logs
    from cell.records.errors import StorageError
    from drivers.device import DeviceError
    from hil_tests.running.job import Job, JobError
    from hil_tests.running.session import run_job

    configure_logs("error")
    job = Job(config, overrides or [], devices or [], only or [], recipe, out, emulated, as_json)
    with refusing(ConfigError, DeviceError, JobError, StorageError):
        passed = run_job(job)
    if not passed:
        raise typer.Exit(_NOT_PASSED)
