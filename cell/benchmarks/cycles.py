"""Whole cycles of the real daemon, with its child processes, its station and real device waits."""

import asyncio
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.benchmarks.workload import PrerenderedCamera, RenderedPart, Workload
from cell.configuration.recipe import Position, Recipe
from cell.configuration.settings import Settings
from cell.control.state_machine import Command
from cell.control.status import Status
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.device_factory import DeviceSet
from cell.daemon.logs import configure_logs
from cell.inspection.judgement import Verdict
from cell.simulation.operator import ScriptedOperator
from cell.web.service import serve_station
from drivers.axis.profile import travel_time_s
from drivers.process.child import ChildProcess
from drivers.sim.cell import SimulatedCell

_CYCLE = Target(1.10, 1.03)
_VERDICT_S = Target(0.8, 0.4)
_LAG_MS = Target(20, 5)
_MEMORY_GB = Target(1.5, 0.8)
_TICK_S = 0.01
START_TIMEOUT_S = 120
PART_TIMEOUT_S = 600
_LCD_SETTLING_S = 0.07


@dataclass
class _Observations:
    cycles_s: list[float] = field(default_factory=list)
    """From the start command until the cell is at rest and would take the next part."""
    verdicts_s: list[float] = field(default_factory=list)
    lags_ms: list[float] = field(default_factory=list)
    peaks_mb: list[float] = field(default_factory=list)


def measure(workload: Workload, count: int) -> Iterator[Measure]:
    configuration = workload.configuration()
    (recipe,) = configuration.recipes.values()
    parts = workload.parts(count)
    seen = asyncio.run(_observe_in_child(workload, [parts[-1], *parts]))
    (first_cycle_s, *cycles_s), (first_verdict_s, *verdicts_s) = seen.cycles_s, seen.verdicts_s
    views = len(recipe.sides[0].views)

    def row(key: str, name: str) -> tuple[str, str]:
        return f"{key}_{views}_views", f"{name}, {views} views"

    floor_s = unavoidable_s(recipe, configuration.settings)
    least_s = sum(floor_s.values())
    shares = ", ".join(f"{what} {seconds:.2f}" for what, seconds in floor_s.items())
    yield Measure(*row("unavoidable_s", "Unavoidable time"), "s", least_s, note=shares)
    yield Measure.of(*row("cycle_s", "Cycle time"), "s", cycles_s)
    if least_s:
        ratios = [cycle_s / least_s for cycle_s in cycles_s]
        yield Measure.of(*row("cycle_ratio", "Cycle over unavoidable time"), "×", ratios, _CYCLE)
        name = "The same if the light waits for each read-out"
        note = "as a real camera's does without trigger_delay_s; timed on the first part"
        yield Measure(*row("waiting_cycle_ratio", name), "×", first_cycle_s / least_s, note=note)
    name = "Last frame to durable verdict"
    yield Measure.of(*row("verdict_s", name), "s", verdicts_s, _VERDICT_S, by="p99")
    name = "The same for the first part after a start"
    yield Measure(*row("first_verdict_s", name), "s", first_verdict_s)
    name = "Event-loop lag during inference"
    yield Measure.of(*row("lag_ms", name), "ms", seen.lags_ms, _LAG_MS, by="p99")
    each = " + ".join(f"{peak_mb:.0f}" for peak_mb in seen.peaks_mb)
    yield Measure(
        *row("memory_gb", "Memory of all the daemon's processes"),
        "GB",
        sum(seen.peaks_mb) / 1000,
        _MEMORY_GB,
        note=f"peak resident sets of {each} MB; no real drivers, and no page open",
    )


async def _observe_in_child(workload: Workload, parts: Sequence[RenderedPart]) -> _Observations:
    """In a process of its own, which holds nothing but what a daemon holds."""
    child = ChildProcess("benchmark", TimedDaemon, workload, parts)
    try:
        await child.start(START_TIMEOUT_S)
        seen: _Observations = await child.call("work", timeout_s=PART_TIMEOUT_S * len(parts))
        return seen
    finally:
        await child.close()


class TimedDaemon:
    def __init__(self, workload: Workload, parts: Sequence[RenderedPart]) -> None:
        configure_logs("error")
        self._configuration, self.parts = workload.configuration(), parts
        (recipe,) = self._configuration.recipes.values()
        world = self._configuration.settings.simulation
        self._cell = SimulatedCell(world.seed, world.part_type, world.time_scale, render=False)
        self._camera = PrerenderedCamera(self._cell, recipe, parts)
        self._seen = _Observations()

    def work(self) -> _Observations:
        configuration = self._configuration
        device_set = DeviceSet(configuration.settings, configuration.calibration, self._cell)
        device_set.devices = replace(device_set.devices, camera=self._camera)
        with open_daemon(configuration, device_set=device_set) as daemon:
            work = [partial(self._operate, daemon), partial(self._measure_lag, daemon)]
            asyncio.run(daemon.serve(serve_station(daemon), *map(daemon.running, work)))
        return self._seen

    async def _operate(self, daemon: Daemon) -> None:
        daemon.sequencer.status.subscribe(self._note_verdict)
        operator = ScriptedOperator(daemon, name="benchmark")
        await operator.feed.wait_for(lambda status: status.at_rest)
        await operator.give(Command.RESET)
        await self.run_parts(daemon, operator)
        self._seen.peaks_mb = list(peaks_mb(os.getpid()))
        daemon.sequencer.shut_down("the benchmark has ended")

    async def run_parts(self, daemon: Daemon, operator: ScriptedOperator) -> None:
        for number, rendered in enumerate(self.parts):
            self._camera.signals_end_of_exposure = number > 0
            self._seen.cycles_s.append(await self.cycle_s(operator, rendered))

    async def cycle_s(self, operator: ScriptedOperator, rendered: RenderedPart) -> float:
        self._cell.load_part(rendered.part)
        await asyncio.sleep(0.1)  # For the part sensor to be read.
        started_s = time.monotonic()
        record = (await operator.give(Command.START)).last
        took_s = time.monotonic() - started_s
        assert record is not None
        if record.verdict is Verdict.ERROR:
            raise BenchmarkError(f"a part was not judged: {record.outcome.reason}")
        return took_s

    def _note_verdict(self, status: Status) -> None:
        seen = self._seen
        if status.part and status.part.judged and len(seen.verdicts_s) == len(seen.cycles_s):
            seen.verdicts_s.append(time.monotonic() - self._camera.last_frame_s)

    async def _measure_lag(self, daemon: Daemon) -> None:
        """How late a short sleep ends, from placement to verdict, unless inference is idle."""
        while True:
            part, due_s = daemon.sequencer.status.current.part, time.monotonic() + _TICK_S
            await asyncio.sleep(_TICK_S)
            if part and not part.judged and not 0 < part.inspected == part.captured < part.views:
                self._seen.lags_ms.append(1000 * (time.monotonic() - due_s))


def unavoidable_s(recipe: Recipe, settings: Settings) -> dict[str, float]:
    """The part of the simulated cell's cycle that no software could shorten.

    The camera's read-out does not count, nor a view's first pattern: both could overlap.
    """
    (side,), arm, table = recipe.sides, settings.steered_arm, settings.turntable
    assert arm is not None
    assert table is not None

    def move_s(start: Position, end: Position) -> float:
        joints_deg = np.abs(np.subtract(end.joints_deg or 0, start.joints_deg or 0)).max()
        table_deg = abs((end.table_deg or 0) - (start.table_deg or 0))
        return max(
            travel_time_s(float(joints_deg), arm.speed_deg_s, arm.accel_deg_s2),
            travel_time_s(table_deg, table.speed_deg_s, table.accel_deg_s2),
        )

    by_view = [recipe.shots(view) for view in side.views]
    changes = sum(a.pattern != b.pattern for shots in by_view for a, b in pairwise(shots))
    exposed = [*recipe.placement.light.shots(), *(shot for shots in by_view for shot in shots)]
    scale = settings.simulation.time_scale
    return {
        "motion": scale * sum(move_s(*move) for move in pairwise(recipe.path(side))),
        "settling of the axes": len(side.views) * max(arm.settle_s, table.settle_s),
        "settling of the LCD": scale * changes * _LCD_SETTLING_S,
        "exposure": scale * sum(shot.exposure_us for shot in exposed) / 1e6,
    }


def peaks_mb(pid: int) -> Iterator[float]:
    """Peak resident sets of a process and its descendants. Each counts the shared libraries."""
    process = Path("/proc", str(pid))
    if peak := re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text()):
        yield int(peak[1]) * 1024 / 1e6
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from peaks_mb(int(child))
