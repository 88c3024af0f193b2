"""The sections of `cell bench`, one after another."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cell.benchmarks import compute, cycles, jobs, start_up, training
from cell.benchmarks.measures import Measure
from cell.benchmarks.workload import Workload

_LONG_CYCLE_VIEWS_PER_POSITION = 4
_STARTS = 5


@dataclass(frozen=True)
class BenchmarkOptions:
    sections: Collection[str]
    parts: int
    """Half of them are defective. The long cycles take a third as many, and at least two.

    Each round beside a job takes half as many.
    """
    reference: bool
    models: Path | None
    overrides: Sequence[str]
    frames_dir: Path | None
    training_data: Path | None
    unet_minutes: float


def run(options: BenchmarkOptions, scratch: Path, tell: Callable[[str], None]) -> Iterator[Measure]:
    overrides = [
        f"inference.models={options.models}",
        "first_run.speed_fraction=1",
        "log.level=error",
        *options.overrides,
        f"storage.data_dir={scratch / 'data'}",
    ]
    workload = Workload(overrides, options.frames_dir or scratch / "frames")
    if "compute" in options.sections:
        tell("Timing the computation, on pre-rendered simulated parts")
        yield from compute.measure(workload, -(-options.parts // 2), scratch, options.reference)
    if "cycle" in options.sections:
        tell("Timing the daemon's cycles")
        yield from cycles.measure(workload, options.parts)
    if "long-cycle" in options.sections:
        tell("Timing cycles with four times the views")
        longer = replace(workload, views_per_position=_LONG_CYCLE_VIEWS_PER_POSITION)
        yield from cycles.measure(longer, max(options.parts // 3, min(options.parts, 2)))
    if "job" in options.sections:
        tell("Timing cycles beside the station's jobs")
        yield from jobs.measure(workload, -(-options.parts // 2))
    if "start" in options.sections:
        tell("Timing the service's start")
        yield from start_up.measure(workload, _STARTS, scratch)
    if "training" in options.sections:
        if options.training_data is None:
            yield replace(training.NOT_MEASURED, note="needs --training-data")
        elif not compute.has_torch():
            yield replace(training.NOT_MEASURED, note=compute.NEEDS_TORCH)
        else:
            tell("Timing the training")
            yield from training.measure(options.training_data, options.unet_minutes, scratch)
