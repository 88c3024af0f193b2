"""Stops, faults and shutdowns, and the way back from them."""

import asyncio

import pytest

from cell.control.state_machine import Command, State
from cell.inspection.capture import CannotInspect
from drivers.device import DeviceInfo, Provenance
from drivers.sim.cell import SimulatedCell
from tests.support.bench import RECOVERY_SPEED_DEG_S, make_recipe, running
from tests.virtual_time import virtually


async def run_into(bench, motions=3):
    """Leaves the cell in mid-move; the third is from the first view to the second."""
    await bench.press("reset")
    bench.tap("start")
    while sum(motion.device == "arm" for motion in bench.motions) < motions:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.07)
    assert bench.cell.moving


async def work_again(bench):
    await bench.press("reset")
    if bench.status.machine.recovering:
        await bench.press("start")
    await bench.press("start")
    assert bench.lit == {"green", "safe_to_load"}


@pytest.mark.parametrize(
    ("motions", "way"),
    [
        (1, [(0, 0)]),
        (2, [(8, 0), (0, 0)]),
        (3, [(8, 8), (8, 0), (0, 0)]),
        (4, [(16, 8), (8, 8), (8, 0), (0, 0)]),
        (5, [(0, 0)]),
    ],
)
@virtually
async def test_a_stop_in_each_segment_is_recovered_slowly_along_the_path(tmp_path, motions, way):
    async with running(tmp_path) as bench:
        await run_into(bench, motions)
        await bench.press("stop")
        assert (bench.state, bench.cell.moving) == (State.STOPPED, False)
        bench.cell.log.clear()
        await bench.press("start", "reset")
        assert (bench.status.machine.recovering, bench.motions) == (True, [])
        assert "safe_to_load" not in bench.lit
        await bench.press("start")
        assert [m.target_deg[:2] for m in bench.motions if m.device == "arm"] == way
        assert max(motion.speed_deg_s for motion in bench.motions) <= RECOVERY_SPEED_DEG_S
        assert (bench.lit, bench.exposures) == ({"safe_to_load"}, [])
        assert [record.outcome.error_code for record in bench.records] == ["stopped"]


@virtually
async def test_a_restart_in_mid_path_recovers_and_homes_only_when_confirmed(tmp_path):
    async with running(tmp_path) as bench:
        await run_into(bench)
        await asyncio.sleep(0.2)
    cell = bench.cell
    cell.log.clear()
    cell.inject("table_not_homed")
    async with running(tmp_path, cell=cell) as bench:
        await bench.press("reset")
        assert bench.motions == []
        await bench.press("start")
        assert [motion.device for motion in bench.motions] == ["arm", "arm", "arm", "turntable"]
        await bench.press("start")
        assert [record.outcome.error_code for record in bench.records] == ["shut_down", None]


@virtually
async def test_an_arm_off_the_path_is_left_to_the_pendant(tmp_path):
    cell = SimulatedCell(0, "brushed_plate", render=False, joints_deg=(4, 0, 9, 0, 0, 0))
    async with running(tmp_path, cell=cell) as bench:
        await bench.press("reset", "start", "reset", "start")
        assert (bench.status.machine.fault.code, bench.motions) == ("off_path", [])
        assert "pendant" in bench.status.instruction


@virtually
async def test_an_arm_jogged_while_idle_turns_safe_to_load_off(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        await type(bench.cell.arm).move_to(bench.cell.arm, (0.15, 0, 0, 0, 0, 0), 120, 1e6)
        await bench.rest()
        assert (bench.status.machine.fault.code, bench.lit) == ("arm", {"red", "amber"})


@pytest.mark.parametrize("code", ["door_opened", "emergency_stop"])
@virtually
async def test_an_interlock_aborts_and_restoring_it_resumes_nothing(tmp_path, code):
    async with running(tmp_path) as bench:
        await run_into(bench)
        bench.cell.set_door(closed=code != "door_opened")
        bench.cell.set_estop(pressed=code == "emergency_stop")
        await bench.rest()
        await bench.press("reset")
        bench.cell.set_door(closed=True)
        bench.cell.set_estop(pressed=False)
        await bench.rest()
        await bench.press("start")
        assert bench.status.machine.fault.code == bench.status.last.outcome.error_code == code
        await work_again(bench)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        *(
            (f"{device}_{failure}", device)
            for device in ("arm", "turntable", "display", "camera", "panel")
            for failure in ("error", "hang")
        ),
        ("stuck_table", "turntable"),
        ("table_not_homed", "turntable"),
        ("stale_frame", "camera"),
        ("scanner_error", "scanner"),
    ],
)
@virtually
async def test_a_failing_device_is_named_and_the_part_is_an_error(tmp_path, fault, code):
    async with running(tmp_path, scanner={"driver": "simulated", "required": False}) as bench:
        await run_into(bench, motions=2)
        bench.cell.inject(fault)
        await bench.rest()
        assert (bench.status.machine.fault.code, bench.cell.moving) == (code, False)
        assert [(r.verdict, r.outcome.error_code) for r in bench.records] == [("ERROR", code)]
        bench.cell.clear(fault)
        await asyncio.sleep(3.5)
        assert bench.state is State.ABORTED
        await work_again(bench)


@virtually
async def test_the_first_cause_is_kept_and_later_ones_are_noted(tmp_path):
    async with running(tmp_path) as bench:
        await run_into(bench)
        bench.cell.inject("camera_error")
        await bench.reach(State.ABORTING)
        bench.cell.inject("turntable_hang")
        await bench.rest()
        assert bench.status.machine.fault.code == "camera"
        assert "turntable: did not stop" in bench.status.notice


@virtually
async def test_a_device_that_is_absent_at_start_up_is_tried_again_on_reset(tmp_path):
    async with running(tmp_path, before=lambda bench: bench.cell.inject("camera_hang")) as bench:
        assert "camera: did not connect within 2 s" in bench.status.instruction
        bench.cell.clear("camera_hang")
        await work_again(bench)


@virtually
async def test_simulated_models_never_start_with_a_real_camera(tmp_path):
    async def connect():
        return DeviceInfo("Blackfly", "1", Provenance.REAL)

    cell = SimulatedCell(0, "brushed_plate", render=False, joints_deg=(0,) * 6)
    cell.camera.connect = connect
    async with running(tmp_path, cell=cell) as bench:
        await bench.press("reset", "start")
        assert (bench.status.machine.fault.code, bench.records) == ("simulated_models", [])


@virtually
async def test_a_drift_within_tolerance_during_the_exposures_is_a_fault(tmp_path):
    async with running(tmp_path) as bench:
        table, show = bench.cell.turntable, bench.cell.display.show

        async def nudge_then_show(pattern):
            await type(table).move_to(table, 0.05, 40, 200)
            await show(pattern)

        bench.cell.display.show = nudge_then_show
        await bench.press("reset", "start")
        assert "moved 0.05° during the exposures" in bench.status.last.outcome.reason


@pytest.mark.parametrize("failure", ["death", "hang", "bug"])
@virtually
async def test_failed_inference_is_an_error_and_reset_restarts_it(tmp_path, failure):
    async with running(tmp_path) as bench:
        await run_into(bench)
        bench.inference.running = failure != "death"
        bench.inference.view_s = 1000 if failure == "hang" else 0.1
        bench.inference.errors = {"finish": ValueError("bug")}
        await bench.rest()
        assert bench.status.last.outcome.error_code == "inference"
        bench.inference.view_s, bench.inference.errors = 0.1, {}
        await work_again(bench)


@virtually
async def test_inference_that_dies_between_parts_is_noticed_before_the_next(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.inference.running = False
        await bench.rest()
        assert (bench.status.machine.fault.code, bench.records) == ("inference", [])


@pytest.mark.parametrize("failing", [{"begin"}, {"add_capture"}, {"finish"}, {"finish", "abort"}])
@virtually
async def test_a_storage_failure_shows_no_verdict(tmp_path, failing):
    async with running(tmp_path) as bench:
        bench.storage.failing = failing
        await bench.press("reset", "start")
        assert (bench.status.machine.fault.code, bench.lit) == ("storage", {"red", "amber"})
        assert bool(bench.motions) == ("finish" in failing)
        if "abort" in failing:
            await bench.press("reset")
            assert (bench.state, bench.status.last) == (State.ABORTED, None)
        bench.storage.failing = set()
        await work_again(bench)
        errors = [] if "begin" in failing else ["ERROR"]
        assert [record.verdict for record in bench.records] == [*errors, "OK"]


@pytest.mark.parametrize("code", ["stopped", "dark", "storage"])
@virtually
async def test_defects_found_before_an_error_are_kept_and_hold_a_retest(tmp_path, code):
    two_sided = [make_recipe(sides=("front", "back"))]
    async with running(tmp_path, two_sided, scanner={"driver": "simulated"}) as bench:
        bench.inference.verdict, bench.inference.kinds = "NOK", ["dent"]
        await bench.press("reset")
        bench.cell.scan("P-1")
        await bench.press("start")
        if code == "dark":
            bench.inference.errors[None] = CannotInspect(code, "Too dark", "Clean the lens")
        bench.storage.failing = {"finish"} if code == "storage" else set()
        await bench.press("stop" if code == "stopped" else "start", "reset")
        failed = bench.status.last.outcome
        assert (failed.error_code, [defect.kind for defect in failed.defects]) == (code, ["dent"])
        bench.inference.verdict, bench.inference.kinds = "OK", ()
        bench.inference.errors, bench.storage.failing = {}, set()
        bench.cell.scan("P-1")
        await bench.press("start", "start")
        assert [record.verdict for record in bench.records] == ["ERROR", "REVIEW"]


@virtually
async def test_a_disk_that_hangs_on_the_start_still_gives_that_part_its_outcome(tmp_path):
    async with running(tmp_path) as bench:
        bench.storage.write_s = 5
        await bench.press("reset", "start")
        bench.storage.write_s = 0
        await asyncio.sleep(6)
        await work_again(bench)
        assert [record.outcome.error_code for record in bench.records] == ["storage", None]


@pytest.mark.parametrize(
    ("state", "codes"),
    [
        (State.RESETTING, []),
        (State.IDLE, []),
        (State.STARTING, ["shut_down"]),
        (State.EXECUTE, ["shut_down"]),
        (State.HOLDING, ["shut_down"]),
        (State.HELD, ["shut_down"]),
        (State.UNHOLDING, ["shut_down"]),
        (State.COMPLETING, [None]),
        (State.COMPLETE, [None]),
        (State.STOPPING, [None, "stopped"]),
        (State.ABORTING, [None, "stopped", "arm"]),
        (State.ABORTED, [None, "stopped", "arm"]),
        (State.CLEARING, [None, "stopped", "arm"]),
    ],
)
@virtually
async def test_a_shutdown_in_any_state_leaves_one_outcome_for_each_part(tmp_path, state, codes):
    async def shift():
        await bench.press("reset", "start", "start", "start", "stop", "reset", "start")
        bench.cell.inject("arm_error")
        await bench.rest()
        await bench.press("reset")

    async with running(tmp_path, [make_recipe(sides=("front", "back"))]) as bench:
        stored = []
        bench.sequencer.status.subscribe_to_records(stored.append)
        working = asyncio.create_task(shift())
        await bench.reach(state)
        bench.sequencer.shut_down("SIGTERM")
        working.cancel()
    assert [record.outcome.error_code for record in stored] == codes


@virtually
async def test_a_start_during_a_slow_reading_waits_for_safe_to_load_to_go_off(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        read, reading = bench.cell.panel.read, asyncio.Event()

        async def read_slowly():
            reading.set()
            await asyncio.sleep(0.4)
            return await read()

        async def switch_slowly(outputs, switch=bench.cell.panel.set_outputs):
            await asyncio.sleep(0.4)
            await switch(outputs)

        bench.inference.view_s = 0
        bench.cell.panel.read, bench.cell.panel.set_outputs = read_slowly, switch_slowly
        await reading.wait()
        bench.pressed.append("start")
        bench.sequencer.command(Command.START, "plc")
        await bench.rest()
        assert (bench.status.last.verdict, bench.violations) == ("OK", [])


@virtually
async def test_an_axis_that_strays_while_the_verdict_is_awaited_is_a_fault(tmp_path):
    async with running(tmp_path) as bench:
        table, finish = bench.cell.turntable, bench.inference.finish

        async def finish_after_a_nudge():
            await asyncio.sleep(2)
            await type(table).move_to(table, 3, 40, 200)
            return await finish()

        bench.inference.finish = finish_after_a_nudge
        await bench.press("reset", "start")
        assert (bench.status.machine.fault.code, bench.lit) == ("turntable", {"amber", "red"})


@virtually
async def test_shutting_down_switches_off_a_panel_that_keeps_its_outputs(tmp_path):
    async with running(tmp_path) as bench:
        bench.cell.panel.close = lambda: asyncio.sleep(0)
        await bench.press("reset", "start")
        assert bench.lit == {"green", "safe_to_load"}
    assert bench.lit == set()


@pytest.mark.parametrize("turns", range(8))
@virtually
async def test_no_move_is_commanded_while_a_stop_is_still_reaching_it(tmp_path, turns):
    """The bench fails a move that is commanded after the stop."""

    async def stop_soon():
        for _ in range(turns):
            await asyncio.sleep(0)
        bench.sequencer.command(Command.STOP, "test")

    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.until(lambda status: status.part and status.part.captured)
        await stop_soon()
        await bench.rest()
        assert bench.status.last.outcome.error_code == "stopped"
