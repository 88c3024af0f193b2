"""The `cell` program. Commands import heavy libraries when they run, to keep `--help` quick."""

import os
from importlib.metadata import version
from typing import Annotated

import typer

from cell.cli.annotate import annotate
from cell.cli.audit import audit
from cell.cli.backup import backup, restore, verify
from cell.cli.bench import bench
from cell.cli.calibrate import calibrate
from cell.cli.check import check
from cell.cli.collect import collect
from cell.cli.demo import demo
from cell.cli.emulate import emulate
from cell.cli.evaluate import evaluate
from cell.cli.export import export, report
from cell.cli.hil import hil
from cell.cli.import_keras import import_keras
from cell.cli.inspect import inspect
from cell.cli.outbox import outbox
from cell.cli.plan import plan
from cell.cli.qualification import activate, override, qualification
from cell.cli.qualify import qualify, reference
from cell.cli.replay import replay
from cell.cli.results import results
from cell.cli.review import review
from cell.cli.run import run
from cell.cli.service import service
from cell.cli.shift_yield import shift_yield
from cell.cli.simulate import simulate
from cell.cli.simulate_parts import simulate_labels, simulate_parts
from cell.cli.teach import teach
from cell.cli.train import train
from cell.cli.users import users

_TELEMETRY_SWITCHES = (
    "ORT_DISABLE_TELEMETRY",
    "OPENVINO_TELEMETRY_OPTOUT",
    "HF_HUB_DISABLE_TELEMETRY",
)

app = typer.Typer(
    name="cell", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("inspection-cell"))
        raise typer.Exit


@app.callback()
def _program(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Runs a surface-inspection cell: robot arm, turntable, LCD, camera and neural networks."""


app.command()(demo)
app.command()(run)
app.command()(check)
app.command()(hil)
app.add_typer(calibrate)
app.command()(collect)
app.add_typer(annotate)
app.command()(qualify)
app.command()(reference)
app.command()(qualification)
app.command()(override)
app.command()(activate)
app.command()(emulate)
app.add_typer(service)
app.command()(inspect)
app.command()(results)
app.command()(outbox)
app.command()(review)
app.add_typer(users)
app.command("yield")(shift_yield)
app.command()(export)
app.command()(report)
app.command()(audit)
app.command()(replay)
app.command()(backup)
app.command()(restore)
app.command()(verify)
app.command()(plan)
app.command()(teach)
app.command()(simulate)
app.command()(simulate_parts)
app.command()(simulate_labels)
app.command()(train)
app.command()(import_keras)
app.command()(evaluate)
app.add_typer(bench, name="bench")


def main() -> None:
    os.environ.update(dict.fromkeys(_TELEMETRY_SWITCHES, "1"))
    app()
