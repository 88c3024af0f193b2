"""A part's whole computation, from raw frames to a stored verdict, in turn with the papers'."""

import concurrent.futures
import os
import signal
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median
from types import FrameType
from typing import TYPE_CHECKING

import models
from cell import records
from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.benchmarks.workload import RenderedPart, Workload
from cell.configuration.recipe import Recipe
from cell.daemon.inspectors import Inspectors
from cell.daemon.storage import open_store
from cell.inspection.capture import Capture
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.judgement import Verdict
from cell.inspection.pixels import to_rgb
from cell.inspection.preprocessing import Preprocessor
from cell.records.purpose import Purpose
from cell.records.setups import Setup
from cell.records.store import Store
from drivers.device import Provenance

if TYPE_CHECKING:
    from models.networks.papers.pipeline import Reference

NEEDS_TORCH = "needs the train extra"
_ENGINES = {"torch": ("eager torch", Target(6, 10)), "onnx": ("ONNX Runtime", Target(3.5, 6))}
_NETWORKS = {"classifiers": "two ResNet-50 classifiers", "mv_unet": "MV-UNet"}
_KINDS = ("good", "defective")

Timings = dict[str, list[dict[str, float]]]
"""By kind of part or by engine: for each part, its seconds by stage."""
STAGES = ("seeing", "networks", "judging", "storing")
"""As the report's keys spell them. The first is preprocessing."""
# The outermost of these on the stack decides. Storing in a thread counts while it is waited for.
# They are named through imports, so that a move or a rename cannot leave a stage with no time.
_STAGE_BY_PREFIX = {
    f"{Preprocessor.__module__}.{Preprocessor.__qualname__}.": "seeing",
    f"{models.__name__}.": "networks",
    f"{records.__name__}.": "storing",
    f"{concurrent.futures.__name__}.": "storing",
}
_SAMPLING_PERIOD_S = 0.003


def has_torch() -> bool:
    return all(map(find_spec, ("torch", "timm", "onnx", "segmentation_models_pytorch")))


def measure(workload: Workload, rounds: int, scratch: Path, against: bool) -> Iterator[Measure]:
    """Each round times a good part, a defective one and, if `against`, the reference."""
    configuration = workload.configuration()
    settings, calibration = configuration.settings, configuration.calibration
    ((name, recipe),) = configuration.recipes.items()
    parts, views = workload.parts(2 * rounds), len(recipe.sides[0].views)
    threads = settings.inference.threads or len(os.sched_getaffinity(0))
    warm_up = list(parts[0].captures(recipe))
    reference = _reference(recipe, warm_up, threads, scratch) if against and has_torch() else None
    inspectors = Inspectors(configuration.recipes, calibration, settings.inference)
    timings: Timings = defaultdict(list)
    cpu_s, verdicts = [], Counter[tuple[bool, Verdict]]()
    with open_store(settings, settings.storage.data_dir, Purpose.PRODUCTION) as store:
        setup = store.keep(recipe, calibration, configuration.bundles[name])
        _inspect(warm_up, inspectors, store, setup)
        storing_s = _storing_s(warm_up, store, setup)
        for part in parts:
            captures, before_s = list(part.captures(recipe)), time.process_time()
            with seconds_by_stage() as seconds:
                verdict = _inspect(captures, inspectors, store, setup)
            cpu_s.append(time.process_time() - before_s)
            timings[_KINDS[part.defective]].append(seconds)
            verdicts[part.defective, verdict] += 1
            for engine in _ENGINES if reference and part.defective else ():
                assert reference is not None
                per_view_s = reference.seconds_per_view(engine)
                timings[engine].append({key: views * each for key, each in per_view_s.items()})
    yield _frame_share(workload, parts[0])
    yield from _ours(timings, views, verdicts)
    yield Measure(
        "storing_alone_s", "Storing a part's frames, with nothing beside it", "s", storing_s
    )
    yield Measure.of("part_cpu_s", f"CPU time for a part, on {threads} thread(s)", "s", cpu_s)
    for engine in _ENGINES:
        yield from _against(timings, engine, NEEDS_TORCH if against else "left out")


def _reference(
    recipe: Recipe, captures: Sequence[Capture], threads: int, scratch: Path
) -> "Reference":
    from models.networks.papers.pipeline import GROUP_VIEWS, Reference

    shot = recipe.plainest_light().shots()[0].name
    frames = [to_rgb(capture.frames[shot]) for capture in captures if capture.view]
    return Reference(frames[:GROUP_VIEWS], threads, scratch)


def _inspect(
    captures: Sequence[Capture], inspectors: Inspectors, store: Store, setup: Setup
) -> Verdict:
    """As in the daemon, a view is stored while it is inspected, and the next waits for both."""
    started = store.begin(setup, part_id=None, provenance=Provenance.SIMULATED, devices={})
    inspectors.begin(setup.recipe.name)
    with concurrent.futures.ThreadPoolExecutor(1) as storage:
        for capture in captures:
            storing = storage.submit(store.add_capture, started, capture)
            inspectors.part.add(capture)
            storing.result()
    record = store.finish(started, inspectors.part.finish(), 0)
    if record.verdict is Verdict.ERROR:
        raise BenchmarkError(f"a part was not judged: {record.outcome.reason}")
    return record.verdict


def _storing_s(captures: Sequence[Capture], store: Store, setup: Setup) -> float:
    started = store.begin(setup, part_id=None, provenance=Provenance.SIMULATED, devices={})
    started_s = time.perf_counter()
    for capture in captures:
        store.add_capture(started, capture)
    took_s = time.perf_counter() - started_s
    store.abort(started, "benchmark", "Stored only", took_s)
    return took_s


def _frame_share(workload: Workload, part: RenderedPart) -> Measure:
    configuration = workload.configuration()
    (recipe,) = configuration.recipes.values()
    preprocessor, shares = Preprocessor(recipe, configuration.calibration, DEFAULT_MM_PER_PX), []
    for capture in part.captures(recipe):
        rows, columns = next(iter(capture.frames.values())).pixels.shape
        if found := preprocessor.add(capture):
            shares.append(100 * found[0][1].view.valid.sum() / (rows * columns))
    name = f"of each {columns}×{rows} frame is inspected surface"
    return Measure("frame_share", name, "%", fmean(shares))


def _ours(
    timings: Timings, views: int, verdicts: Counter[tuple[bool, Verdict]]
) -> Iterator[Measure]:
    for defective, kind in enumerate(_KINDS):
        yield Measure.of(
            f"{kind}_s", f"A {kind} part of {views} views", "s", _totals(timings[kind])
        )
        for stage in STAGES:
            seconds = [each[stage] for each in timings[kind]]
            yield Measure.of(f"{kind}_{stage}_s", f"  {stage}", "s", seconds)
        right = Verdict.NOK if defective else Verdict.OK
        name = f"  of {len(timings[kind])} given {right}"
        yield Measure(f"{kind}_right", name, "", verdicts[bool(defective), right])
    good_s, defective_s = (median(_totals(timings[kind])) for kind in _KINDS)
    yield Measure(
        "defective_over_good", "A defective part over a good one", "×", defective_s / good_s
    )


def _against(timings: Timings, engine: str, why_not: str) -> Iterator[Measure]:
    title, target = _ENGINES[engine]
    key, name = f"speedup_{engine}", f"Faster than the papers' pipeline on {title}"
    if not timings[engine]:
        yield Measure(key, name, "×", None, target, note=why_not)
        return
    theirs_s = _totals(timings[engine])
    yield Measure.of(f"{engine}_s", f"The papers' pipeline on {title}, for a part", "s", theirs_s)
    for network, words in _NETWORKS.items():
        seconds = [each[network] for each in timings[engine]]
        yield Measure.of(f"{engine}_{network}_s", f"  {words}", "s", seconds)
    ours_s = max(median(_totals(timings[kind])) for kind in _KINDS)
    note = "against the slower of good and defective"
    yield Measure(key, name, "×", median(theirs_s) / ours_s, target, note=note)


def _totals(parts: Sequence[dict[str, float]]) -> list[float]:
    return [sum(seconds.values()) for seconds in parts]


@contextmanager
def seconds_by_stage() -> Iterator[dict[str, float]]:
    """Samples the main thread's stack. Once the block ends, the values sum to its time."""
    seconds = dict.fromkeys(STAGES, 0.0)
    since_s = time.perf_counter()

    # A signal is handled as soon as a library call returns, so a long one is charged to its caller.
    def charge(_number: int, frame: FrameType | None) -> None:
        nonlocal since_s
        now_s = time.perf_counter()
        since_s, spent_s = now_s, now_s - since_s
        seconds[_stage_of(frame)] += spent_s

    previous = signal.signal(signal.SIGALRM, charge)
    signal.setitimer(signal.ITIMER_REAL, _SAMPLING_PERIOD_S, _SAMPLING_PERIOD_S)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        charge(0, None)


def _stage_of(innermost: FrameType | None) -> str:
    stage = "judging"
    for frame, _ in traceback.walk_stack(innermost) if innermost else ():
        function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
        stage = next((s for at, s in _STAGE_BY_PREFIX.items() if function.startswith(at)), stage)
    return stage
