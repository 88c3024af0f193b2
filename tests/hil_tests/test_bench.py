import asyncio
import math
import os
import sys
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.cli.attending import TerminalTechnician
from cell.configuration.documents import load_document
from cell.configuration.recipe import Position
from cell.configuration.settings import Settings
from cell.control.attended import Halt, UnconfirmedError
from cell.control.faults import FaultError
from cell.daemon.device_factory import DeviceSet
from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceError, DeviceInfo, Provenance
from drivers.display.patterns import BLACK, Uniform
from drivers.panel.interface import Button
from drivers.sim.cell import LoggedMove
from hil_tests import test_axes, test_display
from hil_tests.bench import Bench, ConsoleTechnician
from hil_tests.contracts.axis import check_it_is_there_when_a_move_returns
from hil_tests.gauges import shift_px, shortest_wait_s
from hil_tests.moving import AXES, moving, require_clear_moves
from hil_tests.plugin import Job
from hil_tests.runner import inspecting_configuration, recipe_to_test
from tests.release.frozen import thaw
from tests.support.example_daemons import EXAMPLES
from tests.support.examples import PANEL
from tests.support.program import invoke
from tests.support.stored_parts import open_store
from tests.virtual_time import run_virtually, virtually

SIMULATED = EXAMPLES / "simulated-cell.yaml"
POST = "workspace.obstacles=[{name: post, position_mm: [850, 0, 300], size_mm: [9, 9, 9]}]"


async def idle_console(_):
    return {}


class Declining(ConsoleTechnician):
    async def confirm(self, motion):
        raise UnconfirmedError


def make_bench(technician=ConsoleTechnician, **devices):
    device_set = DeviceSet(load_document(SIMULATED, Settings))
    device_set.devices = replace(device_set.devices, **devices)
    return Bench(device_set, PANEL, technician(idle_console), None)


class SlowScreen:
    """An LCD that shows each pattern late, and a camera that looks at it."""

    def __init__(self, latency_s, provenance=Provenance.SIMULATED):
        self._latency_s, self._provenance, self._shown = latency_s, provenance, BLACK

    async def connect(self):
        return DeviceInfo("screen", "1", self._provenance)

    async def show(self, pattern: Uniform):
        asyncio.get_running_loop().call_later(self._latency_s, setattr, self, "_shown", pattern)

    async def capture(self, exposure_us):
        await asyncio.sleep(0)
        level = min(self._shown.level * exposure_us / 100, 255)
        await asyncio.sleep(0.5)
        return Frame(np.full((8, 8), level, np.uint8), PixelFormat.MONO8, 1)


@pytest.mark.parametrize(("latency_s", "measured_s"), [(0.03, 0.04), (0.12, 0.15), (0.3, 0.4)])
@virtually
async def test_the_lcds_latency_is_measured_however_slow_the_camera(latency_s, measured_s):
    screen = SlowScreen(latency_s)
    bench = make_bench(camera=screen, display=screen)
    await test_display.test_latency(bench)
    assert [it.value for it in bench.result.measurements] == [measured_s]


@given(st.floats(0, 3), st.floats(0, 2))
def test_the_wait_in_use_passes_exactly_when_it_suffices(needed_s, in_use_s):
    async def suffices(wait_s):
        return wait_s >= needed_s

    found_s = run_virtually(shortest_wait_s(suffices, in_use_s))
    assert found_s >= needed_s
    assert (found_s <= in_use_s) == (needed_s <= in_use_s)


@pytest.mark.parametrize("true_px", [0, 0.4, 1.5, 12])
def test_a_shift_is_measured_in_pixels(true_px):
    rng = np.random.default_rng(0)
    scene = cv2.GaussianBlur(rng.normal(128, 400, (300, 400)), (0, 0), 5)
    moved = cv2.warpAffine(scene, np.array([[1, 0, true_px], [0, 1, 0]], float), (400, 300))
    one, two = (rng.normal(it, 1.5).clip(0, 255).astype(np.uint8) for it in (scene, moved))
    assert shift_px(one, two) == pytest.approx(true_px, abs=0.15)
    assert shift_px(one, np.ascontiguousarray(two[::-1])) > 5


def test_a_blank_picture_is_not_taken_for_a_still_one():
    rng = np.random.default_rng(0)
    one, two = rng.normal(100, 1.5, (2, 300, 400)).astype(np.uint8)
    with pytest.raises(AssertionError, match="no edges"):
        shift_px(one * 0, two * 0)
    assert math.isinf(shift_px(one, two)) or shift_px(one, two) > 1


@virtually
async def test_a_real_device_needs_a_person():
    with pytest.raises(DeviceError, match="is real"):
        await make_bench(arm=SlowScreen(0, Provenance.REAL)).device("arm")


def has_moved(bench):
    return any(isinstance(entry, LoggedMove) for entry in bench.device_set.simulation.log)


@virtually
async def test_no_test_moves_an_axis_after_a_no():
    bench, check = make_bench(Declining), check_it_is_there_when_a_move_returns
    tests = [
        (test_axes.test_arm_contract, check),
        (test_axes.test_turntable_contract, check),
        *((test_axes.test_repeatability, role) for role in AXES),
        *((test_axes.test_settling, role) for role in AXES),
        *((test_axes.test_stop_in_motion, role, halt) for role in AXES for halt in Halt),
        (test_display.test_fringes,),
    ]
    for test, *parameters in tests:
        with pytest.raises(UnconfirmedError):
            await test(bench, *parameters)
    assert not has_moved(bench)


@virtually
async def test_a_stop_while_the_axes_connect_takes_the_yes_back(monkeypatch):
    async def connect_slowly():
        await asyncio.sleep(1)
        cell.press(Button.STOP)
        return await connect()

    bench = make_bench()
    cell, connect = bench.device_set.simulation, bench.devices.arm.connect
    monkeypatch.setattr(cell.arm, "connect", connect_slowly)
    with pytest.RaisesGroup(pytest.RaisesExc(FaultError, match="Stopped on request")):
        async with moving(bench, "The table will turn"):
            await cell.turntable.move_to(10, 10, 10)
    assert not has_moved(bench)


@virtually
async def test_a_yes_stands_for_the_same_motion_until_the_door_opens():
    class Counting(ConsoleTechnician):
        async def confirm(self, motion):
            asked.append(motion)

    bench, asked = make_bench(Counting), []
    for motion in ("Turn", "Turn", "Reach"):
        async with moving(bench, motion):
            pass
    assert len(asked) == 2
    bench.device_set.simulation.set_door(closed=False)
    with pytest.raises(ExceptionGroup):
        async with moving(bench, "Reach"):
            pass
    bench.device_set.simulation.set_door(closed=True)
    async with moving(bench, "Reach"):
        assert len(asked) == 3


async def test_a_person_is_understood_or_asked_again(monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, b"\ngren\nRed,  Safe to load; RING\r\nNone\nAb-1\n")
    os.close(writing)
    with os.fdopen(reading) as typed:
        monkeypatch.setattr(sys, "stdin", typed)
        person, names = TerminalTechnician(), ["green", "red", "safe_to_load", "Ring"]
        assert await person.lit(names) == {"red", "safe_to_load", "Ring"}
        assert await person.lit(names) == set()
        assert await person.label() == "Ab-1"
        with pytest.raises(UnconfirmedError):
            await person.act("Open the door")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--device=camra", "Did you mean camera?"),
        ("--recipe=other", "No recipe is named"),
        ("--out=old", "already holds a report"),
        ("--set=storage.data_dir=busy", "in use by another daemon"),
        ("--set=arm=null", "no arm"),
        (f"--set={POST}", "post"),
    ],
)
def test_bad_input_is_refused_before_any_test(option, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    (tmp_path / "old/report.html").write_text("kept")
    with open_store(tmp_path / "busy"):
        result = invoke("hil", "--config", str(SIMULATED), option)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_an_obstacle_does_not_prevent_tests_that_move_nothing():
    job = Job(SIMULATED, [], ["Camera", "panel"], [], None, None, False)
    assert recipe_to_test(job, load_document(SIMULATED, Settings, [POST])).name == "painted-panel"


def test_the_arms_stretch_is_checked_with_the_table_already_turned(monkeypatch):
    turned = PANEL.load_pose.model_copy(update={"table_deg": 90})
    recipe = PANEL.model_copy(update={"load_pose": turned})
    checked = []
    monkeypatch.setattr(
        "hil_tests.moving.path_problem", lambda _, __, recipe: checked.append(recipe)
    )
    require_clear_moves(recipe, SIMULATED, load_document(SIMULATED, Settings))
    own = recipe.path(recipe.sides[0])
    stretch = Position(joints_deg=turned.joints_deg, table_deg=0), own[1]
    places = [
        {(a.joints_deg, a.table_deg, b.joints_deg, b.table_deg) for a, b in moves}
        for moves in (pairwise(checked[0].path(checked[0].sides[0])), [*pairwise(own), stretch])
    ]
    assert places[0] >= places[1]


def test_parts_are_judged_by_the_activated_bundle_and_stored_elsewhere(tmp_path):
    job = Job(thaw(tmp_path) / "cell.yaml", [], [], [], None, None, False)
    configuration = inspecting_configuration(job, tmp_path / "report")
    assert configuration.bundles["brushed-plate"].folder.is_relative_to(tmp_path / "data")
    assert configuration.settings.storage.data_dir == tmp_path / "report"
