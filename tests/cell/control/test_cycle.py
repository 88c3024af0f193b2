"""A cycle in which nothing goes wrong with the cell."""

import asyncio
from dataclasses import replace

import pytest

from cell.control.state_machine import Command, State
from cell.inspection.capture import CannotInspect
from drivers.display.patterns import BLACK, WHITE
from drivers.panel.interface import Button
from tests.support.bench import any_part, make_recipe, running
from tests.virtual_time import virtually

TWO_SIDED = [make_recipe(sides=("front", "back"))]
SCANNER = {"driver": "simulated"}
UNUSABLE = CannotInspect("wrong_part", "This is another part", "Load the right one")


def targets(motions, device):
    return [motion.target_deg[:2] for motion in motions if motion.device == device]


@virtually
async def test_a_part_is_seen_from_every_view_under_every_light(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset", "start")
        assert targets(bench.motions, "arm") == [(8, 0), (8, 8), (16, 8), (16, -8), (0, 0)]
        assert targets(bench.motions, "turntable") == [(20,), (0,)]
        assert [(e.joints_deg[:2], e.table_deg, e.pattern, e.lamps) for e in bench.exposures] == [
            ((0, 0), 0, WHITE, set()),
            *(((0, 0), 0, BLACK, lamps) for lamps in (set(), {"ring"})),
            *(
                (joints, table, *light)
                for joints, table in [((8, 8), 0), ((16, 8), 20), ((16, -8), 20)]
                for light in [(WHITE, set()), (BLACK, {"ring"})]
            ),
        ]
        seen = [(capture.view, capture.table_deg) for capture in bench.inference.seen]
        assert seen == [(None, 0), ("front-a", 0), ("front-b", 20), ("front-c", 20)]
        (record,) = bench.records
        assert (record.verdict, record.views, record.provenance) == ("OK", 3, "simulated")
        assert bench.lit == {"green", "safe_to_load"}


@virtually
async def test_arm_and_table_move_together_and_settle_before_an_exposure(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset", "start")
        arm, table = bench.motions[2:4]
        assert arm.time_s == table.time_s
        assert (arm.speed_deg_s, table.speed_deg_s) == pytest.approx((40 * 8 / 20, 40))
        travel_s = 20 / 40 + 40 / 200
        assert bench.exposures[5].time_s >= table.time_s + travel_s + 0.15


@virtually
async def test_inference_overlaps_motion(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        for bench.inference.view_s in (0, 0.3):
            await bench.press("start")
        instant, slow = (record.cycle_s for record in bench.records)
        # Of six steps, two come before any motion, and two between the last frame and the verdict.
        assert slow - instant == pytest.approx(4 * 0.3, abs=0.1)


@virtually
async def test_a_full_queue_makes_the_cell_wait_and_drops_nothing(tmp_path):
    async with running(tmp_path, inference={"queued_views": 1}) as bench:
        bench.inference.view_s, lead = 3, []
        bench.sequencer.status.subscribe(
            lambda status: status.part and lead.append(status.part.captured - status.part.inspected)
        )
        await bench.press("reset", "start")
        assert (max(lead), len(bench.inference.seen)) == (2, 4)


@pytest.mark.parametrize(("verdict", "lamp"), [("NOK", "red"), ("REVIEW", "amber")])
@virtually
async def test_the_lamp_clears_at_the_next_start_or_when_the_part_is_removed(
    tmp_path, verdict, lamp
):
    async with running(tmp_path) as bench:
        bench.inference.verdict = verdict
        await bench.press("reset", "start")
        bench.tap("start")
        await bench.reach(State.EXECUTE)
        assert bench.lit == set()
        await bench.rest()
        bench.cell.set_door(closed=False)
        await bench.rest()
        assert bench.lit == {lamp, "safe_to_load"}
        bench.cell.remove_part()
        await bench.rest()
        assert bench.lit == {"safe_to_load"}


@virtually
async def test_without_a_part_sensor_the_lamp_clears_when_the_door_closes_again(tmp_path):
    def remove_sensor(bench):
        read = bench.cell.panel.read

        async def read_without_sensor():
            return replace(await read(), part_present=None)

        bench.cell.panel.read = read_without_sensor

    async with running(tmp_path, before=remove_sensor) as bench:
        await bench.press("reset", "start")
        for closed, lit in [(False, {"green", "safe_to_load"}), (True, {"safe_to_load"})]:
            bench.cell.set_door(closed)
            await bench.rest()
            assert bench.lit == lit


@virtually
async def test_a_verdict_never_lights_up_over_the_next_part(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.storage.write_s = 0.5
        bench.tap("start")
        await bench.reach(State.COMPLETING)
        bench.cell.remove_part()
        await asyncio.sleep(0.2)
        bench.cell.load_part(any_part())
        await bench.rest()
        assert (bench.status.last.verdict, bench.lit) == ("OK", {"safe_to_load"})


@pytest.mark.parametrize("code", ["no_part", "wrong_part"])
@virtually
async def test_a_missing_or_wrong_part_moves_nothing_and_needs_no_reset(tmp_path, code):
    async with running(tmp_path) as bench:
        bench.inference.errors[None] = UNUSABLE
        if code == "no_part":
            bench.cell.remove_part()
        await bench.press("reset", "start")
        assert (bench.status.last.outcome.error_code, bench.motions) == (code, [])
        assert bench.lit == {"red", "amber", "safe_to_load"}
        bench.inference.errors.clear()
        bench.cell.load_part(any_part())
        await bench.press("start")
        assert [record.verdict for record in bench.records] == ["ERROR", "OK"]


@pytest.mark.parametrize(("step", "views"), [("front-a", 1), ("finish", 3)])
@virtually
async def test_an_unusable_view_ends_in_error_at_the_load_pose(tmp_path, step, views):
    async with running(tmp_path) as bench:
        bench.inference.errors[step] = UNUSABLE
        await bench.press("reset", "start")
        assert (bench.status.last.verdict, bench.status.last.views) == ("ERROR", views)
        assert len(targets(bench.motions, "arm")) == 5
        assert "safe_to_load" in bench.lit


@virtually
async def test_turning_over_is_held_until_a_fresh_press(tmp_path):
    async with running(tmp_path, TWO_SIDED) as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.reach(State.EXECUTE)
        await bench.press("start")
        assert (bench.state, bench.lit, bench.records) == (State.HELD, {"safe_to_load"}, [])
        assert bench.status.instruction == "Show the back, then press start"
        bench.cell.set_door(closed=False)
        await bench.press("start")
        bench.cell.set_door(closed=True)
        await asyncio.sleep(5)
        assert bench.state is State.HELD
        await bench.press("start")
        placements = [capture.side for capture in bench.inference.seen if capture.view is None]
        assert placements == ["front", "back"]
        assert [(record.verdict, record.views) for record in bench.records] == [("OK", 6)]


@virtually
async def test_a_second_side_that_is_refused_moves_nothing(tmp_path):
    async with running(tmp_path, TWO_SIDED) as bench:
        await bench.press("reset", "start")
        bench.inference.errors[None], motions = UNUSABLE, bench.motions
        await bench.press("start")
        assert (bench.status.last.verdict, bench.motions) == ("ERROR", motions)


@virtually
async def test_neither_start_nor_reset_alone_moves_anything(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("start")
        assert bench.status.notice == "Press reset first"
        await bench.press("reset")
        await asyncio.sleep(5)
        assert (bench.state, list(bench.cell.log)) == (State.IDLE, [])


@pytest.mark.parametrize("button", [Button.START, Button.RESET])
@virtually
async def test_a_button_held_at_start_up_does_nothing(tmp_path, button):
    async with running(tmp_path, before=lambda bench: bench.cell.hold(button)) as bench:
        await bench.press("reset" if button is Button.START else "start")
        state = bench.state
        bench.cell.release(button)
        await bench.rest()
        assert (bench.state, bench.records) == (state, [])


@virtually
async def test_a_start_button_that_jams_starts_nothing(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.cell.hold(Button.START)
        await asyncio.sleep(5)
        bench.cell.release(Button.START)
        await bench.rest()
        assert not bench.cell.log


@virtually
async def test_a_press_made_just_before_the_cell_is_ready_is_not_queued(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.cell.set_door(closed=False)
        await bench.rest()
        bench.tap("start")
        bench.cell.set_door(closed=True)
        await bench.rest()
        assert not bench.cell.log
        bench.tap("start")
        await bench.reach(State.RESETTING)
        bench.tap("start")
        await asyncio.sleep(5)
        assert len(bench.records) == 1


@virtually
async def test_commands_come_from_any_source_and_guards_can_refuse_a_part(tmp_path):
    async with running(tmp_path) as bench:
        bench.pressed += ["reset", "start"]
        assert bench.sequencer.command(Command.RESET, "plc") is None
        await bench.rest()
        bench.sequencer.policy.backlog_refusal = lambda: "The line is blocked"
        assert bench.sequencer.command(Command.START, "plc") == "The line is blocked"
        bench.sequencer.policy.backlog_refusal = lambda: None
        bench.sequencer.status.subscribe(lambda status: status.result and 1 / 0)
        assert bench.sequencer.command(Command.START, "plc") is None
        await bench.rest()
        assert [record.verdict for record in bench.records] == ["OK"]


@virtually
async def test_one_scan_serves_one_cycle_and_selects_the_recipe(tmp_path):
    scanner = SCANNER | {"recipe_by_code": {"L-*": "lid", "P-*": "plate"}}
    async with running(tmp_path, [make_recipe(), make_recipe("lid")], scanner=scanner) as bench:
        await bench.press("reset")
        bench.cell.scan("L-1\r\n")
        await bench.rest()
        bench.tap("start")
        await bench.reach(State.EXECUTE)
        bench.cell.scan("P-2")
        await bench.rest()
        await bench.press("start")
        assert bench.status.notice == "Scan the part first"
        assert [(record.part_id, record.recipe) for record in bench.records] == [("L-1", "lid")]


@pytest.mark.parametrize("spoiler", ["stop", "time", "X-unknown", "P-" + "9" * 200])
@virtually
async def test_a_scan_lapses(tmp_path, spoiler):
    scanner = SCANNER | {"valid_s": 3, "recipe_by_code": {"P-*": "plate"}}
    async with running(tmp_path, scanner=scanner) as bench:
        await bench.press("reset")
        bench.cell.scan("P-1")
        await bench.rest()
        assert bench.status.scanned == "P-1"
        if spoiler == "stop":
            await bench.press("stop", "reset")
        elif spoiler == "time":
            await asyncio.sleep(3)
        else:
            bench.cell.scan(spoiler)
        await bench.press("start")
        assert bench.records == []


@virtually
async def test_a_scan_does_not_pass_to_a_part_that_replaces_the_scanned_one(tmp_path):
    async def scan_swap_and_start(code):
        bench.cell.scan(code)
        await bench.rest()
        bench.cell.remove_part()
        await bench.rest()
        bench.cell.load_part(any_part())
        await bench.press("start")

    async with running(tmp_path, scanner=SCANNER) as bench:
        await bench.press("reset")
        await scan_swap_and_start("P-1")
        assert (bench.records, bench.status.notice) == ([], "Scan the part first")
        bench.cell.scan("P-2")
        await bench.press("start")
        await scan_swap_and_start("P-3")  # The part that leaves now is the inspected one.
        assert [record.part_id for record in bench.records] == ["P-2", "P-3"]


@virtually
async def test_the_lamp_shows_the_stored_verdict_of_a_retest(tmp_path):
    async with running(tmp_path, scanner=SCANNER) as bench:
        await bench.press("reset")
        for bench.inference.verdict in ("NOK", "OK"):
            bench.cell.scan("P-1")
            await bench.press("start")
        assert bench.lit == {"amber", "safe_to_load"}


@pytest.mark.parametrize("scanner", [None, SCANNER | {"required": False}])
@virtually
async def test_parts_that_are_not_scanned_get_ids_of_their_own(tmp_path, scanner):
    async with running(tmp_path, scanner=scanner) as bench:
        await bench.press("reset", "start", "start")
        assert len({record.part_id for record in bench.records}) == 2
