"""`cell bench`: benchmarks."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption, SetOption
from cell.cli.output import print_json, refuse, refusing, tell

MISSED_TARGET = 1

bench = typer.Typer(name="bench", help="Measure the cell's speed on this PC.", no_args_is_help=True)


@bench.command()
def records(
    inspections: Annotated[
        int, typer.Option(metavar="N", min=100, max=20_000_000, help="About 1 GB a million.")
    ] = 1_000_000,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the made-up records here, and reuse them."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time the records' queries among made-up inspections."""
    from tempfile import TemporaryDirectory

    from cell.benchmarks.records import LIMIT_MS, measure
    from cell.records.errors import StorageError

    missed = False
    with refusing(StorageError), TemporaryDirectory(prefix="cell-bench-") as scratch:
        tell(
            f"Preparing {inspections:,} made-up inspections. The limit is {LIMIT_MS} ms of CPU time"
        )
        for timing in measure(Path(folder or scratch, f"made-up-{inspections}"), inspections):
            missed |= (late := timing.cpu_ms >= LIMIT_MS)
            if as_json:
                print_json(vars(timing) | {"inspections": inspections, "within_limit": not late})
            else:
                times = f"{timing.cpu_ms:7.1f} ms CPU {timing.wall_ms:7.1f} ms elapsed"
                print(f"{times}  {timing.operation}{'  OVER THE LIMIT' * late}", flush=True)
    if missed:
        raise typer.Exit(MISSED_TARGET)


@bench.command()
def pages(
    inspections: Annotated[
        int, typer.Option(metavar="N", min=100, max=20_000_000, help="About 1 GB a million.")
    ] = 1_000_000,
    rounds: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Cycles with pages, and without.")
    ] = 5,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the made-up records here, and reuse them."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time the operator station in Chromium, on the simulated cell."""
    import shutil
    from importlib.util import find_spec
    from tempfile import TemporaryDirectory

    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        refuse("this needs `chromium` on the PATH, and inspection-cell[dev]")

    from cell.benchmarks.pages import measure
    from cell.configuration.problems import ConfigError
    from cell.records.errors import StorageError

    with refusing(StorageError, ConfigError), TemporaryDirectory(prefix="cell-bench-") as scratch:
        tell(f"Preparing {inspections:,} made-up inspections")
        data_dir = Path(folder or scratch, f"pages-{inspections}").absolute()
        figures = measure(data_dir, inspections, rounds, chromium, overrides or ())
    for figure in figures:
        if as_json:
            print_json(vars(figure) | {"within_limit": figure.within_limit})
        else:
            missed = "" if figure.within_limit else f"  OVER THE LIMIT OF {figure.limit:g}"
            print(f"{figure.value:8.1f} {figure.unit:2}  {figure.name}{missed}")
    if not all(figure.within_limit for figure in figures):
        raise typer.Exit(MISSED_TARGET)
