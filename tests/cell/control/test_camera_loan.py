"""A borrowed camera moves nothing, and is back, dark and drained before a cycle needs it."""

import asyncio
import random

import pytest

from cell.configuration.lights import Shot
from cell.control.state_machine import State
from cell.inspection.judgement import Verdict
from drivers.display.patterns import BLACK, Sinusoid
from tests.support.bench import running
from tests.virtual_time import virtually

BORROWED_US = 400_000
SHOT = Shot("live", Sinusoid("y", 5), frozenset({"ring"}), BORROWED_US)


def lend(bench):
    """The loan, and the frames that its borrower gets."""
    frames = []

    async def work(camera):
        while True:
            await camera.axes()
            frames.append(await camera.take(SHOT))

    return bench.sequencer.lender.lend(work), frames


def is_dark(bench):
    return (bench.cell.lamps, bench.cell.display.visible) == (set(), BLACK)


@virtually
async def test_it_is_lent_only_while_the_cell_is_halted(tmp_path):
    async with running(tmp_path) as bench:
        lender, lent_in = bench.sequencer.lender, set()
        bench.sequencer.status.subscribe(lambda _: lender.refusal() or lent_in.add(bench.state))
        await bench.press("reset")
        with pytest.raises(RuntimeError, match="Stop the cell first"):
            lend(bench)
        await bench.press("start", "stop")
        bench.cell.set_estop(True)
        await bench.rest()
        assert lent_in == {State.STOPPED, State.ABORTED}


@pytest.mark.parametrize("seed", range(4))
@virtually
async def test_a_reset_at_any_moment_takes_everything_back_before_a_cycle(tmp_path, seed):
    chance = random.Random(seed)
    async with running(tmp_path) as bench:
        if seed % 2:
            bench.cell.set_estop(True)
            await bench.rest()
        loan, borrowed = lend(bench)
        await asyncio.sleep(chance.uniform(0.6, 1.6))
        assert borrowed
        assert bench.cell.lamps == {"ring"}
        bench.cell.set_estop(False)
        await asyncio.sleep(0.11)
        bench.tap("reset")
        await bench.reach(State.IDLE)
        assert loan.ended_because == "The cell was reset"
        assert (bench.cell.lamps, bench.motions) == (set(), [])
        taken = len(bench.exposures)
        await bench.rest()
        assert is_dark(bench)
        await bench.press("start")

        assert bench.records[-1].verdict is Verdict.OK
        assert BORROWED_US not in {each.exposure_us for each in bench.exposures[taken:]}
        judged = [frame for each in bench.inference.seen for frame in each.frames.values()]
        assert not any(frame is other for frame in judged for other in borrowed)
        assert bench.exposures[taken].lamps == set()


@pytest.mark.parametrize("faulted", [False, True])
@virtually
async def test_a_reset_waits_for_a_slow_frame_and_for_the_lights(tmp_path, faulted):
    async with running(tmp_path, camera={"driver": "simulated", "timeout_s": 5}) as bench:
        for pressed in (faulted, False):
            bench.cell.set_estop(pressed)
            await bench.rest()
        bench.cell.inject("slow_trigger")
        lend(bench)
        await asyncio.sleep(0.2)
        bench.tap("reset")
        await bench.reach(State.IDLE)
        assert (len(bench.exposures), bench.cell.lamps) == (1, set())
        assert bench.cell.display.visible == BLACK


@virtually
async def test_a_borrowers_unwanted_last_frame_cannot_pass_for_a_parts(tmp_path):
    async with running(tmp_path) as bench:
        _, borrowed = lend(bench)
        await asyncio.sleep(0.2)
        await bench.press("reset")
        assert (borrowed, len(bench.exposures)) == ([], 1)
        bench.cell.inject("stale_frame")
        await bench.press("start")
        assert "stale" in bench.status.machine.fault.problem
        assert (bench.records[-1].verdict, bench.inference.seen) == (Verdict.ERROR, [])


@virtually
async def test_start_alone_and_an_open_door_leave_the_loan_and_the_axes_as_they_are(tmp_path):
    async with running(tmp_path) as bench:
        loan, _ = lend(bench)
        await bench.press("start")
        bench.cell.set_door(closed=False)
        await asyncio.sleep(2)
        assert (loan.ended_because, bench.state, bench.motions) == (None, State.STOPPED, [])
        assert not bench.cell.outputs.safe_to_load
        loan.end("done")
        await bench.sequencer.lender.returned()
        assert is_dark(bench)


@pytest.mark.parametrize("fault", ["camera_error", "camera_hang", "display_error"])
@virtually
async def test_a_device_that_fails_is_a_fault_with_the_lamps_off(tmp_path, fault):
    async with running(tmp_path) as bench:
        loan, _ = lend(bench)
        await asyncio.sleep(1)
        bench.cell.inject(fault)
        await bench.reach(State.ABORTED)
        device = fault.partition("_")[0]
        assert (bench.status.machine.fault.code, bench.cell.lamps) == (device, set())
        assert device in loan.ended_because
        bench.cell.clear(fault)
        await bench.press("reset", "start")
        assert bench.records[-1].verdict is Verdict.OK


@virtually
async def test_the_next_borrower_waits_for_the_last_and_a_shutdown_for_both(tmp_path):
    async with running(tmp_path) as bench:
        first, _ = lend(bench)
        await asyncio.sleep(0.3)
        second, frames = lend(bench)
        await asyncio.sleep(1.5)
        assert first.ended_because
        assert frames
        assert {each.lamps for each in bench.exposures} == {SHOT.lamps}
    assert (second.ended_because, bench.status.machine.fault) == (
        "The daemon is shutting down",
        None,
    )
