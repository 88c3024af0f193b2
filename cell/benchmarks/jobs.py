"""How much a job of the station lengthens the cycle: the same parts, with one and without."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from cell.benchmarks import compute
from cell.benchmarks.cycles import PART_TIMEOUT_S, START_TIMEOUT_S, TimedDaemon
from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.benchmarks.workload import RenderedPart, Workload
from cell.daemon.daemon import Daemon
from cell.evaluation.priority import at_low_priority
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_shape
from cell.inspection.inspector import PartInspector
from cell.inspection.preprocessing import Preprocessor
from cell.records.replay import judge_captures
from cell.simulation.operator import ScriptedOperator
from cell.web.jobs.process import Progress, Result
from cell.web.jobs.runner import Job, Jobs
from drivers.process.child import ChildProcess
from models.data.entries import DataEntry
from models.data.stored import LabelledSample
from models.runtime.detector import Detector
from models.sample import Sample

_RATIO = Target(1.05, 1.02)
_POLL_S = 0.2
_MARKED_PX = 40

Load = Callable[[Workload, RenderedPart, Progress], Result]
"""It works until it is cancelled, and reports its CPU time once it is under way."""


@dataclass
class _Cycles:
    alone_s: list[list[float]] = field(default_factory=list)
    """By round, then by part. The rounds lie before, between and after the jobs."""
    beside_s: dict[str, list[float]] = field(default_factory=dict)
    cores: dict[str, float] = field(default_factory=dict)
    """What each job got meanwhile."""


def measure(workload: Workload, count: int) -> Iterator[Measure]:
    loads: dict[str, Load] = {"replay": _replay}
    if compute.has_torch():
        loads["training"] = _train
    seen = asyncio.run(_observe_in_child(workload, workload.parts(count), loads))
    # Each job is compared with the rounds on both sides of it, so that a drift cancels.
    for number, (name, beside_s) in enumerate(seen.beside_s.items()):
        alone_s = np.mean(seen.alone_s[number : number + 2], axis=0)
        note = f"{fmean(alone_s):.2f} s without it; the job got {seen.cores[name]:.2f} cores"
        ratio = fmean(beside_s) / fmean(alone_s)
        yield Measure(*_row(name), "×", ratio, _RATIO, note=note)
    if "training" not in loads:
        yield Measure(*_row("training"), "×", None, _RATIO, note=compute.NEEDS_TORCH)
    totals_s = [sum(each) for each in seen.alone_s]
    name = "The slowest round without a job over the quickest"
    yield Measure("cycle_ratio_without_job", name, "×", max(totals_s) / min(totals_s))


def _row(job: str) -> tuple[str, str]:
    return f"cycle_ratio_beside_{job}", f"Cycle beside a {job} job, over one without"


async def _observe_in_child(
    workload: Workload, parts: Sequence[RenderedPart], loads: dict[str, Load]
) -> _Cycles:
    child = ChildProcess("benchmark", _DaemonBesideJobs, workload, parts, loads)
    try:
        await child.start(START_TIMEOUT_S)
        rounds = 2 * len(loads) + 2
        seen: _Cycles = await child.call("compare", timeout_s=PART_TIMEOUT_S * len(parts) * rounds)
        return seen
    finally:
        await child.close()


class _DaemonBesideJobs(TimedDaemon):
    def __init__(
        self, workload: Workload, parts: Sequence[RenderedPart], loads: dict[str, Load]
    ) -> None:
        super().__init__(workload, parts)
        self._workload, self._loads, self._cycles = workload, loads, _Cycles()

    def compare(self) -> _Cycles:
        self.work()
        return self._cycles

    async def run_parts(self, daemon: Daemon, operator: ScriptedOperator) -> None:
        async def round_s() -> list[float]:
            return [await self.cycle_s(operator, each) for each in self.parts]

        jobs, seen = Jobs(daemon.store.data_dir / "benchmark", daemon.audit), self._cycles
        await self.cycle_s(operator, self.parts[-1])  # The first after a start is slower.
        seen.alone_s.append(await round_s())
        for name, load in self._loads.items():
            work = partial(load, self._workload, self.parts[0])
            job = await jobs.start(
                work, kind=name, title=name, actor="benchmark", writes_records=load is _replay
            )
            before_s = await _next_report(jobs, job)
            seen.beside_s[name] = await round_s()
            spent_s, passed_s = await _next_report(jobs, job) - before_s
            seen.cores[name] = spent_s / passed_s
            await jobs.cancel(job.id, "benchmark")
            await jobs.ended(job.id)
            seen.alone_s.append(await round_s())


async def _next_report(jobs: Jobs, job: Job) -> np.ndarray:
    """The job's CPU time, and the clock's. A job that has ended would flatter the ratio."""
    earlier = jobs.get(job.id)
    while (now := jobs.get(job.id)) == earlier and now and not now.ended_at:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_S)
    if now is None or now.ended_at:
        raise BenchmarkError(f"the {job.kind} job ended early: {now and now.problem}")
    return np.array(now.text.split(), float)


def _report(progress: Progress) -> None:
    progress(None, f"{time.process_time():.1f} {time.monotonic():.1f}")


def _replay(workload: Workload, part: RenderedPart, progress: Progress) -> Result:
    """The judging of `Requalification`, at its priority."""
    configuration = workload.configuration()
    ((name, recipe),) = configuration.recipes.items()
    detector = at_low_priority(partial(Detector, configuration.bundles[name], 1))
    while True:
        _report(progress)
        inspector = PartInspector(recipe, configuration.calibration, detector)
        at_low_priority(partial(judge_captures, inspector, part.captures(recipe), recipe))


@dataclass(frozen=True)
class _Ready:
    labelled: LabelledSample

    def load(self) -> LabelledSample:
        return self.labelled


def _train(workload: Workload, part: RenderedPart, progress: Progress) -> Result:
    """The fitting of `cell learn`, on every core. What its mask marks does not affect the load."""
    from models.training.examples import prepare
    from models.training.retraining import retrain, with_more_kinds

    configuration = workload.configuration()
    ((name, recipe),) = configuration.recipes.items()
    bundle, (face,) = configuration.bundles[name], recipe.faces()
    preprocessor = Preprocessor(recipe, configuration.calibration, DEFAULT_MM_PER_PX)
    views = [seen.view for each in part.captures(recipe) for _, seen in preprocessor.add(each)]
    sample = Sample(views, grid_shape(face, DEFAULT_MM_PER_PX), DEFAULT_MM_PER_PX)
    mask, (row, column) = np.zeros(sample.grid_shape, bool), np.divmod(sample.grid_shape, 2)[0]
    mask[row : row + _MARKED_PX, column : column + _MARKED_PX] = True
    kind, lights = bundle.manifest.kinds[0], bundle.manifest.lights
    source = _Ready(LabelledSample(sample, {kind: mask}, lights, simulated=True))
    entry = DataEntry(Path(face.name), None, kind, "part", "train", source=source)
    examples = prepare([entry], progress.scratch, lambda _: None, list(lights))
    network, kinds = with_more_kinds(bundle, {}, configuration.settings.inference.trunk_weights)
    retrain(network, kinds, examples, 24 * 3600, progress.scratch, lambda *_: _report(progress))
    return {}
