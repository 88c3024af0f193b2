"""Whole cycles of the real daemon, with its child processes, its station and real device waits."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.benchmarks.mechanics import unavoidable_s
from cell.benchmarks.memory import peaks_mb
from cell.benchmarks.prerendered import PrerenderedCamera
from cell.benchmarks.workload import RenderedPart, Workload
from cell.control.state_machine import Command
from cell.control.status import Status
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.device_factory import DeviceSet
from cell.daemon.logs import configure_logs
from cell.daemon.services import SERVICES
from cell.inspection.judgement import Verdict
from cell.web.attachment.service import serve_station
from drivers.process.child import ChildProcess
from drivers.sim.cell import SimulatedCell

_CYCLE = Target(1.10, 1.03)
_VERDICT_S = Target(0.8, 0.4)
_LAG_MS = Target(20, 5)
_MEMORY_GB = Target(1.5, 0.8)
_TICK_S = 0.01
_START_TIMEOUT_S = 120
_PART_TIMEOUT_S = 600


@dataclass
class Observed:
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


async def _observe_in_child(workload: Workload, parts: Sequence[RenderedPart]) -> Observed:
    """In a process of its own, which holds nothing but what a daemon holds."""
    child = ChildProcess("benchmark", _Shift, workload, parts)
    try:
        await child.start(_START_TIMEOUT_S)
        seen: Observed = await child.call("work", timeout_s=_PART_TIMEOUT_S * len(parts))
        return seen
    finally:
        await child.close()


class _Shift:
    def __init__(self, workload: Workload, parts: Sequence[RenderedPart]) -> None:
        configure_logs("error")
        self._configuration, self._parts = workload.configuration(), parts
        (recipe,) = self._configuration.recipes.values()
        world = self._configuration.settings.simulation
        self._cell = SimulatedCell(world.seed, world.part_type, world.time_scale, render=False)
        self._camera = PrerenderedCamera(self._cell, recipe, parts)
        self._seen = Observed()

    def work(self) -> Observed:
        rig = DeviceSet(self._configuration.settings, self._configuration.calibration, self._cell)
        rig.devices = replace(rig.devices, camera=self._camera)
        with open_daemon(self._configuration, rig=rig) as daemon:
            companions = [lambda: self._operate(daemon), lambda: self._feel_lag(daemon)]
            asyncio.run(daemon.serve(companions, [*SERVICES, serve_station]))
        return self._seen

    async def _operate(self, daemon: Daemon) -> None:
        daemon.sequencer.status.subscribe(self._note_verdict)
        await _obey(daemon, Command.RESET)
        for number, rendered in enumerate(self._parts):
            self._camera.tells_exposures_end = number > 0
            self._cell.load_part(rendered.part)
            await asyncio.sleep(0.1)  # For the part sensor to be read.
            started_s = time.monotonic()
            await _obey(daemon, Command.START)
            self._seen.cycles_s.append(time.monotonic() - started_s)
            record = daemon.sequencer.status.current.last
            assert record is not None
            if record.verdict is Verdict.ERROR:
                raise BenchmarkError(f"a part was not judged: {record.outcome.reason}")
        self._seen.peaks_mb = list(peaks_mb(os.getpid()))
        daemon.sequencer.shut_down("the benchmark has ended")

    def _note_verdict(self, status: Status) -> None:
        seen = self._seen
        if status.part and status.part.judged and len(seen.verdicts_s) == len(seen.cycles_s):
            seen.verdicts_s.append(time.monotonic() - self._camera.last_frame_s)

    async def _feel_lag(self, daemon: Daemon) -> None:
        """How late a short sleep ends, from placement to verdict, unless inference is idle."""
        while True:
            part, due_s = daemon.sequencer.status.current.part, time.monotonic() + _TICK_S
            await asyncio.sleep(_TICK_S)
            if part and not part.judged and not 0 < part.inspected == part.captured < part.views:
                self._seen.lags_ms.append(1000 * (time.monotonic() - due_s))


async def _obey(daemon: Daemon, command: Command) -> None:
    sequencer = daemon.sequencer
    status = await sequencer.status.wait_for(lambda status: status.at_rest)
    if not status.machine.fault:
        if refusal := sequencer.command(command, "benchmark"):
            raise BenchmarkError(refusal)
        status = await sequencer.status.wait_for(lambda status: status.at_rest)
    if status.machine.fault:
        raise BenchmarkError(str(status.machine.fault))
