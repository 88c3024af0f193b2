"""`cell bench`: benchmarks."""

from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from cell.cli.options import DemoModelsOption, JsonOption, SetOption
from cell.cli.output import print_json, refuse, refusing_bad_input, tell

MISSED_TARGET = 1

InspectionsOption = Annotated[
    int, typer.Option(metavar="N", min=100, max=20_000_000, help="About 1 GB a million.")
]
FolderOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Keep the synthetic records here, and reuse them."),
]

bench = typer.Typer(name="bench")


class BenchmarkSection(StrEnum):
    COMPUTE = "compute"
    CYCLE = "cycle"
    LONG_CYCLE = "long-cycle"
    JOB = "job"
    START = "start"
    TRAINING = "training"


@bench.callback(invoke_without_command=True)
def inspection(
    context: typer.Context,
    only: Annotated[
        list[BenchmarkSection] | None,
        typer.Option(case_sensitive=False, help="Run this section alone. Repeatable."),
    ] = None,
    parts: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="Every second one is defective.")
    ] = 4,
    with_reference: Annotated[
        bool, typer.Option("--reference/--no-reference", help="Time the papers' pipeline too.")
    ] = True,
    models: DemoModelsOption = None,
    frames: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the rendered frames here, and reuse them."),
    ] = None,
    training_data: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="Also time training, on data with masks and a test split."
        ),
    ] = None,
    unet_minutes: Annotated[
        float,
        typer.Option(metavar="M", min=0.1, max=1000, help="What the paper's UNet trains for."),
    ] = 9,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the cell's speed on this PC, beside the papers' pipeline. About ten minutes."""
    if context.invoked_subcommand:
        if as_json or overrides:
            refuse(f"give the options after `{context.invoked_subcommand}`")
        return

    from cell.benchmarks.measures import BenchmarkError
    from cell.benchmarks.suite import BenchmarkOptions, run
    from cell.benchmarks.training import require_test_masks
    from cell.cli.demo import demo_models
    from cell.inspection.capture import CannotInspect
    from cell.simulation.operator import CommandError

    sections = set(only or BenchmarkSection)
    with (
        refusing_bad_input(BenchmarkError, CannotInspect, CommandError, OSError),
        _scratch() as here,
    ):
        if training_data:
            require_test_masks(training_data)
        if sections != {BenchmarkSection.TRAINING}:
            models = models.absolute() if models else demo_models(None)
        options = BenchmarkOptions(
            sections,
            parts,
            with_reference,
            models,
            overrides or (),
            frames,
            training_data,
            unet_minutes,
        )
        for measure in run(options, Path(here), tell):
            if as_json:
                print_json(measure.to_json())
            else:
                print(measure, flush=True)


@bench.command()
def records(
    inspections: InspectionsOption = 1_000_000,
    folder: FolderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time the records' queries among synthetic inspections."""

    from cell.benchmarks.records import LIMIT_MS, measure

    missed = False
    with refusing_bad_input(), _scratch() as scratch:
        limit = f"The limit is {LIMIT_MS} ms of CPU time"
        tell(f"Preparing {inspections:,} synthetic inspections. {limit}")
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
    inspections: InspectionsOption = 1_000_000,
    rounds: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Cycles with pages, and without.")
    ] = 5,
    folder: FolderOption = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time the operator station in Chromium, on the simulated cell."""
    import shutil
    from importlib.util import find_spec

    if not (find_spec("playwright") and (chromium := shutil.which("chromium"))):
        refuse("this needs `chromium` on the PATH, and the `dev` extra")

    from cell.benchmarks.pages import measure

    with refusing_bad_input(), _scratch() as scratch:
        tell(f"Preparing {inspections:,} synthetic inspections")
        data_dir = Path(folder or scratch, f"pages-{inspections}").absolute()
        criteria = measure(data_dir, inspections, rounds, chromium, overrides or ())
    for each in criteria:
        if as_json:
            limit = each.most if each.limit_text else None
            figure = {"name": each.name, "value": each.value, "unit": each.unit}
            print_json(figure | {"limit": limit, "within_limit": each.met})
        else:
            missed = "" if each.met else f"  OVER THE LIMIT OF {each.most:g}"
            print(f"{each.value:8.1f} {each.unit:2}  {each.name}{missed}")
    if not all(each.met for each in criteria):
        raise typer.Exit(MISSED_TARGET)


def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="cell-bench-")
