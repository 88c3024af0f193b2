"""How quickly pages load and show a verdict, and what open pages cost the cycle.

The daemon, the station and the browser are real. The simulated devices take their usual time but
give blank frames, and no model runs, so that the cycle is steady enough to show a small change.
"""

import asyncio
import time
from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path
from statistics import mean

from playwright.async_api import Browser, Page, ViewportSize, async_playwright

from cell.benchmarks.records import fill_records
from cell.benchmarks.workload import CONFIG
from cell.control.state_machine import Command
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import Daemon, open_daemon
from cell.daemon.device_factory import DeviceSet
from cell.daemon.logs import configure_logs
from cell.inspection.capture import Capture
from cell.inspection.judgement import Finding, Judgement, Suspicion, Verdict
from cell.records.record import Record
from cell.reports.criteria import Criterion
from cell.simulation.demo.models import HEADS
from cell.simulation.operator import ScriptedOperator
from cell.web.service import serve_station
from drivers.sim.cell import SimulatedCell
from models.runtime import bundle

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_OPEN_PAGES = 10
_HANG_S = 3
_PATIENCE_MS = 120_000
_LOAD_MS = "performance.getEntriesByType('navigation')[0].loadEventStart"
# The task after the next animation frame runs once that frame is painted.
_PAINTED_MS = """(wanted) => { window.painted = new Promise((resolve) => {
    const word = document.getElementById("signal-word");
    const notice = () => word.textContent === wanted &&
        requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
    new MutationObserver(notice).observe(word, { childList: true });
}) }"""


def measure(
    data_dir: Path, inspections: int, rounds: int, chromium: str, overrides: Iterable[str] = ()
) -> list[Criterion]:
    last_day = fill_records(data_dir, inspections).date()
    models = _empty_bundle(data_dir / "hollow-bundle")
    chosen = [f"storage.data_dir={data_dir}", f"inference.models={models}", *overrides]
    configuration = load_configuration(CONFIG, chosen)
    configure_logs("error")
    settings = configuration.settings
    cell = SimulatedCell(0, "painted_panel", settings.simulation.time_scale, render=False)
    device_set = DeviceSet(settings, configuration.calibration, cell)
    with open_daemon(configuration, inference=_NoModels(), device_set=device_set) as daemon:
        timer = _PageTimer(daemon, chromium, rounds, _paths(inspections, last_day))
        station = serve_station(daemon, announce=partial(setattr, timer, "address"))
        asyncio.run(daemon.serve(station, daemon.running(timer.run)))
    return timer.criteria


def _paths(inspections: int, last_day: date) -> list[str]:
    reviewed = inspections // 100 * 50
    return [
        *("", "sign-in", "review", f"review/{reviewed}", f"parts/{reviewed}", "history"),
        "history?verdict=ERROR&kind=scratch&recipe=door",
        "history?part=8370_2027",
        f"history?part={reviewed + 1}",
        *(f"trends?span={span}&until={last_day}" for span in ("day", "month", "year")),
    ]


class _PageTimer:
    def __init__(self, daemon: Daemon, chromium: str, rounds: int, paths: list[str]) -> None:
        self._daemon, self._chromium, self._rounds, self._paths = daemon, chromium, rounds, paths
        self._operator = ScriptedOperator(daemon, name="benchmark")
        self.address = ""
        self.criteria: list[Criterion] = []
        self._announced_s = 0.0
        daemon.sequencer.status.subscribe_to_records(self._note_announcement)

    async def run(self) -> None:
        cell = self._daemon.device_set.simulation
        assert cell is not None
        cell.load_part(cell.next_part())
        await self._operator.feed.wait_for(lambda status: status.at_rest)
        await self._operator.give(Command.RESET)
        async with async_playwright() as playwright:
            launch = playwright.chromium.launch
            async with await launch(executable_path=self._chromium, args=CHROMIUM_FLAGS) as browser:
                await self._time_loads(browser)
                await self._time_cycles(browser)
                await self._time_loss(browser)
        self._daemon.sequencer.shut_down("the benchmark has ended")

    def _note_announcement(self, _: Record) -> None:
        self._announced_s = time.time()

    async def _time_loads(self, browser: Browser) -> None:
        """Each once, so that none gains by repetition, after the station's process has started."""
        (page,) = await self._open(browser, 1)
        for path in self._paths:
            answer = await page.goto(self.address + path)
            assert answer is not None
            assert answer.ok, f"/{path} answered {answer.status}"
            self.criteria.append(
                Criterion(f"to load /{path}", await page.evaluate(_LOAD_MS), "ms", most=500)
            )
        await page.context.close()

    async def _time_cycles(self, browser: Browser) -> None:
        """In turn with pages and without, so that whatever else the PC does falls on both."""
        await self._cycle()  # The first run of a path is slow on purpose.
        alone_s, watched_s, delays_ms, lone_delays_ms = [], [], [], []
        for _ in range(self._rounds):
            alone_s.append(await self._cycle())
            stalled, *pages = await self._open(browser, _OPEN_PAGES)
            debugger = await stalled.context.new_cdp_session(stalled)
            await debugger.send("Debugger.enable")
            await debugger.send("Debugger.pause")
            cycle_s, its_delays_ms = await self._watched_cycle(pages)
            watched_s.append(cycle_s)
            delays_ms += its_delays_ms
            for page in (stalled, *pages):
                await page.context.close()
            pages = await self._open(browser, 1)
            lone_delays_ms += (await self._watched_cycle(pages))[1]
            await pages[0].context.close()
        longer = 100 * (mean(watched_s) / mean(alone_s) - 1)
        self.criteria += [
            Criterion(
                "from announced to painted on one page, at worst",
                max(lone_delays_ms),
                "ms",
                most=250,
            ),
            Criterion("the same on nine pages, on average", mean(delays_ms), "ms"),
            Criterion("the same on nine pages, at worst", max(delays_ms), "ms", most=250),
            Criterion("for a cycle with no page open", mean(alone_s), "s"),
            Criterion(f"longer with {_OPEN_PAGES} pages, one of them stalled", longer, "%", most=2),
        ]

    async def _watched_cycle(self, pages: list[Page]) -> tuple[float, list[float]]:
        """Also how long each page took to paint the verdict, in milliseconds."""
        for page in pages:
            await page.evaluate(_PAINTED_MS, "OK")
        cycle_s = await self._cycle()
        async with asyncio.timeout(_PATIENCE_MS / 1000):
            painted_ms = [await page.evaluate("window.painted") for page in pages]
        return cycle_s, [ms - 1000 * self._announced_s for ms in painted_ms]

    async def _time_loss(self, browser: Browser) -> None:
        (page,) = await self._open(browser, 1)
        await page.evaluate(_PAINTED_MS, "No connection")
        hung_s = time.time()
        time.sleep(_HANG_S)  # noqa: ASYNC251 (the daemon is meant to hang)
        async with asyncio.timeout(_PATIENCE_MS / 1000):
            delay_ms = await page.evaluate("window.painted") - 1000 * hung_s
        self.criteria.append(Criterion("to say that the daemon hangs", delay_ms, "ms", most=2000))

    async def _open(self, browser: Browser, count: int) -> list[Page]:
        """Each in a window of its own: Chromium paints a tab behind another only once a second."""
        size = ViewportSize(width=1024, height=600)
        pages = [await browser.new_page(viewport=size) for _ in range(count)]
        for page in pages:
            page.set_default_timeout(_PATIENCE_MS)
            await page.goto(self.address)
            await page.wait_for_selector("#state:text('Idle')")
        return pages

    async def _cycle(self) -> float:
        """Its seconds, until the cell is at rest."""
        started_s = time.monotonic()
        await self._operator.give(Command.START)
        return time.monotonic() - started_s


class _NoModels:
    running = True

    async def start(self) -> None: ...

    async def begin(self, recipe: str) -> None: ...

    async def add(self, capture: Capture) -> tuple[Finding, ...]:
        return ()

    async def finish(self) -> Judgement:
        return Judgement(Verdict.OK, "Synthetic, from the benchmark", -1, (), (), {}, {}, {})

    async def suspicion(self) -> Suspicion:
        return Suspicion()

    async def close(self) -> None: ...


def _empty_bundle(folder: Path) -> Path:
    """Fits the demo's recipe, but could not be run."""
    folder.mkdir(exist_ok=True)
    for name in (bundle.VIEW_GRAPH, bundle.FACE_GRAPH, bundle.KNOWN_ANSWER):
        (folder / name).write_bytes(b"")
    bundle.write_manifest(folder, bundle.Bundle.open(HEADS, [bundle.HEAD_WEIGHTS]).manifest)
    return folder
