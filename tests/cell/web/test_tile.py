"""What the operator is told, held against what is true of the cell at that moment."""

import asyncio
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.control.faults import DOOR_OPENED, EMERGENCY_STOP, Fault
from cell.control.policy import PART_REMOVED, Auditor
from cell.control.state_machine import (
    Command,
    Interlocks,
    Machine,
    Progress,
    State,
    refusal,
    step,
)
from cell.control.status import Status
from cell.daemon.storage import unjudged_part
from cell.inspection.capture import CannotInspect
from cell.records.audit import read_audit
from cell.web.causes import CAUSES, cause_of_fault, is_plain
from cell.web.tile import tile_of
from drivers.device import DeviceError
from tests.support.bench import any_part, running
from tests.support.bench import make_recipe as two_sided
from tests.support.paths import ROOT
from tests.support.stored_parts import begin, make_bundle, make_recipe, open_store
from tests.virtual_time import virtually

CAMERA = Fault("camera", "camera: reports a fault", "Clear the fault, then press reset")
EVENTS = st.one_of(
    st.sampled_from([*Command, *Progress, Progress.DONE, CAMERA]),
    st.builds(Interlocks, st.booleans(), st.booleans()),
)


def said(status, backlog=None):
    tile = tile_of(status, backlog)
    return f"{tile.word}: {tile.text}. {tile.advice}"


def audit(bench):
    bench.sequencer.policy.auditor = Auditor(bench.sequencer.status, bench.store.audit)


async def stop_in_mid_cycle(bench):
    await bench.press("reset")
    bench.tap("start")
    await bench.until(lambda status: status.part and status.part.captured)
    await bench.press("stop")
    return bench.status.last


async def stop_on_the_way_home(bench, verdict):
    bench.inference.verdict, bench.inference.kinds = verdict, ["dent"] * (verdict != "OK")
    await bench.press("reset")
    bench.tap("start")
    await bench.until(lambda status: status.part and status.part.judged)
    await bench.press("stop")
    return bench.status.last


def lose_sensor(bench):
    async def read(read=bench.cell.panel.read):
        return replace(await read(), part_present=None)

    bench.cell.panel.read = read


async def open_and_close_the_door(bench):
    for closed in (False, True):
        bench.cell.set_door(closed)
        await asyncio.sleep(1)


async def swap_parts(bench):
    bench.cell.remove_part()
    await asyncio.sleep(1)
    bench.cell.load_part(any_part())


async def silence_the_panel(bench):
    async def fail():
        raise DeviceError("panel", "does not answer", "Check its cable")

    read, bench.cell.panel.read = bench.cell.panel.read, fail
    await asyncio.sleep(3)
    bench.cell.panel.read = read
    await asyncio.sleep(3)


@given(st.lists(EVENTS, max_size=30))
def test_advice_names_only_a_button_that_works_and_an_interlock_that_is_open(events):
    machine = Machine()
    for event in events:
        machine = step(machine, event)
        text, interlocks = said(Status("plate", machine)).lower(), machine.interlocks
        restored = replace(machine, interlocks=Interlocks(True, True))
        for command in (Command.RESET, Command.START):
            if f"press {command.name.lower()}" in text:
                assert refusal(restored, command) is None
                assert ("release the emergency stop" in text) != interlocks.estop_released
                assert ("close the door" in text) != interlocks.door_closed
        assert not (interlocks.estop_released and "is pressed" in text)


@given(st.lists(EVENTS, max_size=30))
def test_under_a_plc_no_advice_names_a_button(events):
    machine = Machine()
    for event in events:
        machine = step(machine, event)
        tile = tile_of(Status("plate", machine), by_plc=True)
        assert not re.search(r"(?i)\bpress\b", f"{tile.text} {tile.advice}")


@virtually
async def test_no_advice_outlives_its_cause(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.reach(State.EXECUTE)
        bench.cell.set_estop(True)
        bench.cell.set_door(False)
        await bench.rest()
        await bench.press("reset")
        assert "is pressed" in said(bench.status)
        bench.cell.set_estop(False)
        await bench.rest()
        assert "has been released" in bench.status.instruction
        await bench.press("reset")
        assert bench.status.notice == "Close the door first"
        bench.cell.set_door(True)
        await bench.rest()
        assert not re.search("lose the door|is pressed|elease the", said(bench.status))
        await bench.press("reset")
        if bench.status.machine.recovering:
            await bench.press("start")
        assert "The emergency stop was pressed" in said(bench.status)
        assert "reset" not in said(bench.status).lower()


@virtually
async def test_a_refusal_is_withdrawn_when_its_reason_goes_though_nothing_else_changes(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        backlog = "9 results are waiting. `cell outbox` shows what is wrong"
        bench.sequencer.policy.backlog_refusal = lambda: backlog
        await bench.press("start")
        assert bench.status.notice == backlog
        assert said(bench.status, backlog).startswith("On hold: Too many results")
        assert tile_of(bench.status, backlog).details == (backlog,)
        backlog = None
        await bench.rest()
        assert said(bench.status) == "Ready: Load a part, then press start. "


@virtually
async def test_an_unjudged_part_is_shown_until_it_is_inspected_or_taken_out(tmp_path):
    async with running(tmp_path, before=audit) as bench:
        part = await stop_in_mid_cycle(bench)
        for button, word in [("reset", "Not parked"), ("stop", "Stopped"), ("reset", "Not parked")]:
            await bench.press(button)
            tile = tile_of(bench.status)
            assert (tile.word, tile.unjudged) == (word, part.part_id)
        await bench.press("start", "stop", "reset")
        assert said(bench.status).startswith("ERROR: Not judged. The inspection was stopped")
        assert tile_of(bench.status).part_id == part.part_id
        assert unjudged_part(bench.store.records) == part
        await bench.press("start")
        assert (tile_of(bench.status).word, bench.status.unjudged) == ("OK", None)
        assert unjudged_part(bench.store.records) is None

        await stop_in_mid_cycle(bench)
        bench.cell.remove_part()
        await bench.rest()
        bench.cell.load_part(any_part())
        await bench.press("reset", "start")
        assert tile_of(bench.status).word == "Ready"
        assert unjudged_part(bench.store.records) is None


@virtually
async def test_without_a_part_sensor_only_a_door_that_opens_for_loading_takes_it_away(tmp_path):
    async with running(tmp_path, before=lose_sensor) as bench:
        part = await stop_in_mid_cycle(bench)
        await open_and_close_the_door(bench)
        await bench.press("reset", "start")
        assert tile_of(bench.status).part_id == part.part_id
        await open_and_close_the_door(bench)
        assert tile_of(bench.status).word == "Ready"


@pytest.mark.parametrize("verdict", ["OK", "NOK"])
@virtually
async def test_a_part_that_was_stopped_on_its_way_home_shows_its_verdict(tmp_path, verdict):
    async with running(tmp_path) as bench:
        part = await stop_on_the_way_home(bench, verdict)
        assert tile_of(bench.status).word == "Stopped"
        await bench.press("reset", "start")
        tile = tile_of(bench.status)
        assert (tile.word, tile.part_id, bench.lit) == (verdict, part.part_id, {"safe_to_load"})
        bench.tap("start")
        await bench.reach(State.STARTING)
        assert bench.status.in_fixture is None


@pytest.mark.parametrize(
    ("verdict", "before", "meanwhile", "word"),
    [
        ("OK", None, swap_parts, "Ready"),
        ("NOK", None, swap_parts, "Ready"),
        ("OK", None, silence_the_panel, "Ready"),
        ("OK", None, open_and_close_the_door, "OK"),
        ("OK", lose_sensor, open_and_close_the_door, "Ready"),
        ("NOK", lose_sensor, open_and_close_the_door, "NOK"),
    ],
)
@virtually
async def test_such_an_ok_passes_to_no_other_part(tmp_path, verdict, before, meanwhile, word):
    async with running(tmp_path, before=before) as bench:
        await stop_on_the_way_home(bench, verdict)
        await meanwhile(bench)
        await bench.press("reset", "start")
        assert (len(bench.records), tile_of(bench.status).word) == (1, word)


@virtually
async def test_an_unjudged_part_that_is_turned_over_in_its_retest_has_not_been_removed(tmp_path):
    async with running(tmp_path, [two_sided(sides=("front", "back"))], before=audit) as bench:
        await stop_in_mid_cycle(bench)
        await bench.press("reset", "start", "start")
        assert bench.state is State.HELD
        await swap_parts(bench)
        assert list(read_audit(bench.store.records.database, action=PART_REMOVED)) == []


@pytest.mark.parametrize(
    ("wanted", "part"),
    [({"wants_good_part": True}, "the next good part"), ({"wanted_part": "R-1"}, "part R-1")],
)
@virtually
async def test_an_unjudged_part_is_not_offered_as_a_good_or_a_known_one(tmp_path, wanted, part):
    async with running(tmp_path) as bench:
        await stop_in_mid_cycle(bench)
        await bench.press("reset", "start")
        advice = tile_of(replace(bench.status, **wanted)).advice
        assert advice == f"Set it aside. Load {part}, then press start"


@virtually
async def test_a_part_that_a_reviewer_has_rejected_is_not_called_ok(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset", "start")
        rejected = replace(bench.status, rejected_id=bench.status.last.id)
        assert said(rejected).startswith("NOK: Reject the part. A reviewer has rejected it")


@virtually
async def test_an_unjudged_part_is_not_offered_to_another_recipe(tmp_path):
    async with running(tmp_path) as bench:
        await stop_in_mid_cycle(bench)
        await bench.press("reset", "start")
        assert "Press start" in said(bench.status)
        assert said(replace(bench.status, recipe="lid")).endswith("again with recipe plate")


def test_a_part_that_a_crash_cut_short_is_found_again(tmp_path):
    with open_store(tmp_path / "data") as store:
        assert unjudged_part(store.records) is None
        begin(store, store.keep(make_recipe(), None, make_bundle(tmp_path / "bundle")), "P-7")
    for _ in range(2):
        with open_store(tmp_path / "data") as store:
            assert unjudged_part(store.records).part_id == "P-7"


@virtually
async def test_a_setting_s_name_is_kept_for_the_technician(tmp_path):
    async with running(tmp_path) as bench:
        remedy = "Shade the cell from sunlight, or shorten the light's exposure_us"
        bench.inference.errors["front-a"] = CannotInspect("saturated", "View a clips", remedy)
        await bench.press("reset", "start")
        assert "Too much light falls on the part. Shade the cell" in said(bench.status)
        assert "exposure_us" not in said(bench.status)
        assert remedy in tile_of(bench.status).details[0]


@pytest.mark.parametrize(
    ("problem", "remedy"),
    [
        ("arm: is in reduced mode", "Lower `arm.speed_deg_s`"),
        ("arm: is slow", "Lower speed_deg_s"),
        ("arm: could not connect (OSError(113))", "Delete /var/lib/cell/x.npy"),
    ],
)
def test_a_fault_s_technical_words_are_replaced(problem, remedy):
    cause = cause_of_fault(Fault("arm", problem, remedy))
    assert (cause.remedy, is_plain(cause.what)) == ("Call the technician", True)


def test_a_plain_fault_keeps_its_own_words():
    for fault in (EMERGENCY_STOP, DOOR_OPENED, Fault("lamp", "Lamp corner_2 is out", "Check it")):
        assert cause_of_fault(fault) == (fault.problem, fault.remedy)


def test_every_code_in_the_manual_and_of_a_frame_check_has_plain_words():
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    codes = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^`.*? \|", manual))))
    for file in (ROOT / "cell/inspection").rglob("*.py"):
        codes |= set(re.findall(r'CannotInspect\(\s*"(\w+)"', file.read_text()))
    of_no_part = {"retention_stalled", "too_few_parts", "too_many_parts", "internal"}
    assert codes - CAUSES.keys() == of_no_part
    assert all(
        is_plain(" ".join(cause)) and "reset" not in cause.remedy for cause in CAUSES.values()
    )
