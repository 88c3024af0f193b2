"""The sections of `cell bench`, one after another."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cell.benchmarks import compute, cycles, start_up, training
from cell.benchmarks.measures import Measure
from cell.benchmarks.workload import Workload

_VIEWS_PER_STATION_IN_LONG_CYCLES = 4
_STARTS = 5


@dataclass(frozen=True)
class Plan:
    sections: Collection[str]
    parts: int
    """Half of them are defective. The long cycles take a third as many, and at least two."""
    with_reference: bool
    models: Path | None
    overrides: Sequence[str]
    frames_dir: Path | None
    training_data: Path | None
    unet_minutes: float


def run(plan: Plan, scratch: Path, tell: Callable[[str], None]) -> Iterator[Measure]:
    overrides = [
        f"inference.models={plan.models}",
        "first_run.speed_fraction=1",
        "log.level=error",
        *plan.overrides,
        f"storage.data_dir={scratch / 'data'}",
    ]
    workload = Workload(overrides, plan.frames_dir or scratch / "frames")
    if "compute" in plan.sections:
        tell("Timing the computation, on pre-rendered simulated parts")
        yield from compute.measure(workload, -(-plan.parts // 2), scratch, plan.with_reference)
    if "cycle" in plan.sections:
        tell("Timing the daemon's cycles")
        yield from cycles.measure(workload, plan.parts)
    if "long-cycle" in plan.sections:
        tell("Timing cycles with four times the views")
        longer = replace(workload, views_per_station=_VIEWS_PER_STATION_IN_LONG_CYCLES)
        yield from cycles.measure(longer, max(plan.parts // 3, min(plan.parts, 2)))
    if "start" in plan.sections:
        tell("Timing the service's start")
        yield from start_up.measure(workload, _STARTS, scratch)
    if "training" in plan.sections:
        if plan.training_data is None:
            yield replace(training.NOT_MEASURED, note="needs --training-data")
        elif not compute.has_torch():
            yield replace(training.NOT_MEASURED, note=compute.NEEDS_TORCH)
        else:
            tell("Timing the training")
            yield from training.measure(plan.training_data, plan.unet_minutes, scratch)
