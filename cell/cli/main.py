"""The `cell` program. Commands import heavy libraries when they run, to keep `--help` quick."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from cell.cli.annotate import annotate
from cell.cli.audit import audit
from cell.cli.backup import backup, migrate, restore, verify
from cell.cli.bench import bench
from cell.cli.calibrate import calibrate
from cell.cli.collect import collect
from cell.cli.data import data
from cell.cli.demo import demo
from cell.cli.desk import desk
from cell.cli.emulate import emulate
from cell.cli.evaluate import evaluate
from cell.cli.export import export, report
from cell.cli.exposures import exposures
from cell.cli.hil import hil
from cell.cli.import_keras import import_keras
from cell.cli.inspect import inspect
from cell.cli.learn import learn
from cell.cli.outbox import outbox
from cell.cli.plan import plan
from cell.cli.qualify import activate, override, qualification, qualify, reference
from cell.cli.replay import replay
from cell.cli.results import results
from cell.cli.review import review
from cell.cli.run import check, run
from cell.cli.service import service
from cell.cli.shift_yield import shift_yield
from cell.cli.shots import shots
from cell.cli.simulate import simulate, simulate_labels, simulate_parts
from cell.cli.teach import teach
from cell.cli.train import train
from cell.cli.users import users
from cell.cli.zone import zone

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


def _add(heading: str, *commands: Callable[..., None] | typer.Typer) -> None:
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=heading)
        else:
            app.command(rich_help_panel=heading)(command)


_add("Run", demo, desk, run, check, users, service)
_add("Models", data, train, evaluate, inspect, shots, import_keras, activate)
_add("Commission", hil, calibrate, plan, zone, teach, exposures, learn, collect, annotate)
_add("Qualify", qualify, reference, qualification, override)
_add("Records", results, review, export, report, audit, outbox, replay)
app.command("yield", rich_help_panel="Records")(shift_yield)
_add("Keep", backup, restore, verify, migrate)
_add("Simulate and measure", emulate, simulate, simulate_parts, simulate_labels, bench)


def main() -> None:
    app()
