"""The whole daemon on rendered frames, with the demo's networks, stopped before its last view."""

import asyncio
from dataclasses import replace

import pytest

from cell.cli.demo import demo_models
from cell.control.state_machine import Command
from drivers.sim.surface.flaws import Scratch
from tests.reliability.test_optics import PANEL, good, ready
from tests.virtual_time import virtually


@pytest.mark.acceptance
@pytest.mark.parametrize("scratched", [True, False])
def test_a_retest_passes_only_if_seven_views_showed_nothing(tmp_path, monkeypatch, scratched):
    async def start(cell, part):
        cell.simulation.load_part(part)
        await asyncio.sleep(0.1)
        cell._sequencer.scans.stand_in("P-1")
        await cell.press(Command.START)

    @virtually
    async def stop_and_retest(models):
        flaws = (Scratch(x_mm=-72, y_mm=58, size_mm=8, width_mm=0.2),) * scratched
        async with ready(tmp_path, monkeypatch, PANEL, models) as cell:
            starting = asyncio.create_task(start(cell, replace(good(PANEL), flaws=flaws)))
            await cell.feed.wait_for(lambda status: status.part and status.part.captured == 7)
            await cell.press(Command.STOP)
            await starting
            stopped = cell.feed.current.last
            assert (stopped.outcome.error_code, stopped.views) == ("stopped", 7)
            assert {defect.kind for defect in stopped.outcome.defects} == {f.kind for f in flaws}
            await cell.press(Command.RESET)
            await cell.press(Command.START)
            await start(cell, good(PANEL))
            retest = cell.feed.current.last
            assert (retest.attempt, retest.judged) == (2, "OK")
            assert retest.verdict == ("REVIEW" if scratched else "OK")

    stop_and_retest(demo_models(None))
