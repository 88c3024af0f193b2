"""`cell bench`: benchmarks."""

from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import JsonOption
from cell.cli.output import print_json, refusing, tell

MISSED_TARGET = 1

bench = typer.Typer(help="Measure the cell's speed on this PC.", no_args_is_help=True)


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
