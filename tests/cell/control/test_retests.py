"""Whatever a part's views showed before its ERROR holds its retest, and nothing else does."""

import asyncio

import pytest

from cell.control.state_machine import State
from cell.inspection.capture import CannotInspect
from cell.inspection.judgement import Suspicion
from tests.support.bench import make_recipe, running
from tests.support.stored_parts import make_judgement
from tests.virtual_time import virtually

SCANNER = {"scanner": {"driver": "simulated"}}
SCRATCH = make_judgement("NOK", ["scratch"]).defects


def show_scratch_in(bench, view):
    """As on an unfinished face, of which `add` says nothing."""

    async def suspicion():
        assert not bench.cell.moving
        await bench.inference.work("suspicion")
        return Suspicion(SCRATCH * (view in [capture.view for capture in bench.inference.seen]))

    bench.inference.suspicion = suspicion


async def start_until_captured(bench, views):
    await bench.press("reset")
    bench.cell.scan("P-1")
    await asyncio.sleep(0.1)
    bench.tap("start")
    await bench.until(lambda status: status.part and status.part.captured == views)
    await asyncio.sleep(0.07)


async def retest(bench):
    bench.inference.errors, bench.inference.kinds = {}, ()
    bench.cell.set_door(closed=True)
    await bench.rest()
    await bench.press("reset")
    if bench.status.machine.recovering:
        await bench.press("start")
    bench.cell.scan("P-1")
    await bench.rest()
    await bench.press("start")
    if bench.state is State.HELD:
        await bench.press("start")
    first, again = bench.records
    assert (first.verdict, again.judged, again.attempt) == ("ERROR", "OK", 2)
    return first, again


ENDINGS = {
    "stopped": lambda bench: bench.tap("stop"),
    "door_opened": lambda bench: bench.cell.set_door(closed=False),
    "turntable": lambda bench: bench.cell.inject("turntable_error"),
}


@pytest.mark.parametrize("code", ENDINGS)
@pytest.mark.parametrize("view", ["front-a", "front-b", None])
@virtually
async def test_a_view_that_was_being_judged_or_waiting_holds_the_retest(tmp_path, code, view):
    async with running(tmp_path, **SCANNER) as bench:
        bench.inference.view_s = 2
        show_scratch_in(bench, view or "no view")
        await start_until_captured(bench, 2)
        assert (bench.status.part.inspected, bench.cell.moving) == (0, True)
        ENDINGS[code](bench)
        await bench.until(lambda status: status.last)
        bench.cell.clear("turntable_error")
        assert [capture.view for capture in bench.inference.seen] == [None, "front-a", "front-b"]
        first, again = await retest(bench)
        assert (first.outcome.error_code, first.views) == (code, 2)
        assert first.outcome.defects == (SCRATCH if view else ())
        assert again.verdict == ("REVIEW" if view else "OK")


@virtually
async def test_a_fault_during_the_last_look_neither_repeats_nor_loses_it(tmp_path):
    async with running(tmp_path, **SCANNER) as bench:
        bench.inference.view_s = 2
        show_scratch_in(bench, "front-b")
        await start_until_captured(bench, 2)
        bench.tap("stop")
        await asyncio.sleep(2)
        assert bench.state is State.STOPPING
        bench.cell.set_estop(pressed=True)
        await bench.reach(State.ABORTED)
        assert len(bench.inference.seen) == 3
        assert (bench.status.last.views, bench.status.last.outcome.defects) == (2, SCRATCH)


@pytest.mark.parametrize("view", ["front-a", "front-c"])
@virtually
async def test_the_views_before_and_after_an_unusable_one_hold_the_retest(tmp_path, view):
    async with running(tmp_path, **SCANNER) as bench:
        bench.inference.view_s = 2
        bench.inference.errors["front-b"] = CannotInspect("dark", "Too dark", "Clean the lens")
        show_scratch_in(bench, view)
        await start_until_captured(bench, 3)
        await bench.rest()
        first, again = await retest(bench)
        assert (first.outcome.error_code, first.outcome.defects) == ("dark", SCRATCH)
        assert again.verdict == "REVIEW"


@pytest.mark.parametrize("trouble", ["dead", "hung", "hung at the end", "failing at the end"])
@virtually
async def test_views_that_no_model_could_judge_hold_the_retest_and_it_says_so(tmp_path, trouble):
    async with running(tmp_path, **SCANNER) as bench:
        await start_until_captured(bench, 1)
        if "end" in trouble:
            await bench.until(lambda status: status.part.inspected == 1)
            bench.tap("stop")
        bench.inference.running = trouble != "dead"
        bench.inference.view_s = 1000 if "hung" in trouble else 0.1
        bench.inference.errors["suspicion"] = RuntimeError("out of memory")
        await bench.until(lambda status: status.last)
        bench.inference.view_s = 0.1
        first, again = await retest(bench)
        assert (first.outcome.unjudged, first.outcome.defects) == (True, ())
        assert (again.verdict, again.held_by) == ("REVIEW", first.id)
        assert "could not be judged" in again.outcome.reason


@virtually
async def test_models_that_die_before_the_first_view_hold_nothing(tmp_path):
    async with running(tmp_path, **SCANNER) as bench:
        bench.inference.errors[None] = RuntimeError("out of memory")
        await bench.press("reset")
        bench.cell.scan("P-1")
        await bench.press("start")
        assert (await retest(bench))[1].verdict == "OK"


@virtually
async def test_faulty_optics_leave_no_defect_even_if_the_models_then_fail(tmp_path):
    async with running(tmp_path, [make_recipe(sides=("front", "back"))], **SCANNER) as bench:
        bench.inference.kinds = ["scratch"]
        bench.inference.errors = {
            "back-c": CannotInspect("lcd_marked", "The LCD has a dead area", "Replace it"),
            "suspicion": RuntimeError("out of memory"),
        }
        await start_until_captured(bench, 3)
        await bench.rest()
        await bench.press("start")
        first, again = await retest(bench)
        assert (first.outcome.defects, again.verdict) == ((), "REVIEW")


@virtually
async def test_a_whole_cycle_takes_no_last_look(tmp_path):
    async with running(tmp_path) as bench:
        bench.inference.errors["suspicion"] = RuntimeError("not wanted")
        await bench.press("reset", "start")
        assert bench.status.last.verdict == "OK"
