"""The daemon's side of the set-up page, and `cell exposures`, without a browser."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from cell.commissioning.calibration.revisions import save_revision, with_measurement
from cell.commissioning.exposures.saving import RecipeExposures
from cell.configuration.exposures import exposures_of
from cell.daemon.configuration import RequestError, load_configuration
from cell.records.recipe_versions import StaleEditError
from cell.records.replay import StoredInspection
from cell.web import setup_service
from cell.web.calibration_state import calibration_state
from cell.web.messages import Order
from cell.web.setup_messages import Lighting, Look, SetupWish
from cell.web.setup_service import SetupService
from drivers.camera.interface import Frame, PixelFormat
from drivers.display.patterns import BLACK, Sinusoid
from drivers.sim.cell import LoggedMove
from drivers.sim.devices.camera import SimulatedCamera
from tests.cell.line import cells as example
from tests.cell.qualification import cells as small
from tests.cell.qualification.conftest import plant
from tests.support.example_daemons import EXAMPLES
from tests.support.waiting import PATIENCE_S

__all__ = ["plant"]

LIT = Look(lighting=Lighting(pattern="y", periods=5, lamps=["ring"], exposure_us=3000))


class Page:
    def __init__(self, service, actor="ann", recipe="painted-panel"):
        self.service, self.actor, self.recipe, self.token = service, actor, recipe, ""

    def ask(self, step, age_s=0, look=LIT):
        wish = SetupWish(step=step, recipe=self.recipe, token=self.token, look=look)
        order = Order(number=0, actor=self.actor, sent_s=time.monotonic() - age_s, wish=wish)
        answer = self.service.obey(order, wish)
        self.token = getattr(answer.setup, "token", self.token)
        return answer.refusal or answer.setup

    async def until(self, condition, step="look"):
        async with asyncio.timeout(PATIENCE_S):
            while not condition(state := self.ask(step)):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return state


def is_dark(cell):
    return (cell.lamps, cell.display.visible) == (set(), BLACK)


async def test_no_step_of_the_page_commands_an_axis_or_changes_the_state(tmp_path, monkeypatch):
    async with example.serving(tmp_path, monkeypatch) as (daemon, _):
        await example.command(daemon, "reset", "stop")
        cell, feed, commands = daemon.device_set.simulation, daemon.sequencer.status, []
        for axis in (cell.arm, cell.turntable):
            for name in ("enable", "move_to", "home", "stop"):
                monkeypatch.setattr(axis, name, commands.append, raising=False)
        before, page = feed.current, Page(SetupService(daemon))
        steps = {"describe", "begin", "look", "search", "end", "take_exposures"}
        assert set(SetupWish.model_json_schema()["properties"]["step"]["enum"]) == steps

        page.ask("describe")
        page.ask("begin")
        picture = (await page.until(lambda state: state.picture)).picture
        assert (cell.lamps, cell.display.visible) == ({"ring"}, Sinusoid("y", 5))
        assert (picture.place, "250 mm" in picture.focus_warning) == ("At the load pose", True)
        page.ask("search")
        assert len((await page.until(lambda state: state.found)).found) == 3
        page.ask("take_exposures")
        page.ask("end")
        await daemon.sequencer.lender.returned()

        assert is_dark(cell)
        assert commands == [entry for entry in cell.log if isinstance(entry, LoggedMove)] == []
        assert (feed.current.state_changes, feed.current.last) == (before.state_changes, None)
        monkeypatch.undo()


async def test_one_page_has_the_camera_and_loses_it_by_silence(tmp_path, monkeypatch):
    async with example.serving(tmp_path, monkeypatch) as (daemon, _):
        cell, service = daemon.device_set.simulation, SetupService(daemon)
        ann, bob = Page(service), Page(service, "bob")
        assert "late" in ann.ask("begin", age_s=2)
        assert "no lamp named sun" in ann.ask("begin", look=Look(lighting=Lighting(lamps=["sun"])))
        ann.ask("begin")
        await ann.until(lambda state: state.picture)
        assert "ann is using" in bob.ask("begin")
        bob.ask("end")
        monkeypatch.setattr(setup_service, "LAPSE_S", 0.02)
        assert ann.ask("look").ended_because is None
        await daemon.sequencer.lender.returned()
        assert ann.ask("look").ended_because == "The page fell silent"
        assert is_dark(cell)

        monkeypatch.setattr(setup_service, "LAPSE_S", PATIENCE_S)
        bob.ask("begin")
        await bob.until(lambda state: state.picture)
        assert ann.ask("look").picture is None
        monkeypatch.setattr(setup_service, "UNTOUCHED_S", 0)
        assert "Nothing was touched" in bob.ask("look").ended_because
        await example.command(daemon, "reset")
        assert (ann.ask("begin"), is_dark(cell)) == ("Stop the cell first", True)


def saved(exposure_us, stamp=None, even_unqualified=True):
    exposures = RecipeExposures(load_configuration(Path("cell.yaml")), "plate")
    stamp = stamp or exposures.versions.read().stamp
    exposures.write({"white": exposure_us}, stamp, "ann", even_unqualified)
    return exposures


def test_new_exposures_reach_the_camera_and_void_the_qualification_until_they_go_back(plant):
    plant.fit_real_camera()
    small.cell("qualify known.csv")

    async def take(page):
        assert page.ask("take_exposures").switching
        return await page.until(lambda in_use: not in_use.switching, "describe")

    async def work():
        async with small.serving() as daemon:
            page = Page(SetupService(daemon), recipe="plate")
            with pytest.raises(RequestError, match="loses its qualification"):
                saved(5000, even_unqualified=False)
            exposures = saved(5000)
            assert page.ask("describe").exposures_us == {"white": 8000}
            assert (await take(page)).exposures_us == {"white": 5000}
            status = await example.command(daemon, "reset")
            assert "its lights changed" in status.barred

            earlier = exposures.earlier(exposures.versions.read())
            saved(earlier["white"], even_unqualified=False)
            await take(page)
            plant.loaded = "production"
            assert (await example.command(daemon, "start")).last.verdict == "OK"

            plant.write_recipe(lights=[{"name": "bright", "kind": "white"}])
            assert "Restart the daemon" in (await take(page)).problem

    asyncio.run(work())
    in_use = [each.details["exposures_us"] for each in small.audited("exposures_in_use")]
    assert sorted(each["white"] for each in in_use) == [5000, 8000]


async def test_a_part_is_exposed_as_the_recipe_that_is_stored_with_it_says(plant):
    async with small.serving() as daemon:
        await example.command(daemon, "reset")
        saved(5000)

        async def switch_in_mid_part(_):
            daemon.switcher.take_exposures_soon("plate")
            await asyncio.sleep(0.1)

        plant.before_verdict = switch_in_mid_part
        page, log = Page(SetupService(daemon), recipe="plate"), daemon.device_set.simulation.log
        for wanted_us in (8000, 5000):
            record = (await example.command(daemon, "start")).last
            stored = StoredInspection.load(daemon.store.records, record).setup.recipe
            assert log[-1].exposure_us == exposures_of(stored)["white"] == wanted_us
            await page.until(lambda in_use: not in_use.switching, "describe")


@pytest.fixture
def linear_camera(monkeypatch):
    """Grey level 200 at 2 ms."""
    capture = SimulatedCamera.capture

    async def linear(camera, exposure_us, *told):
        number = (await capture(camera, exposure_us, *told)).frame_id
        pixels = np.full((32, 32), min(exposure_us / 10, 255), np.uint8)
        return Frame(pixels, PixelFormat.MONO8, number)

    monkeypatch.setattr(SimulatedCamera, "capture", linear)


@pytest.mark.usefixtures("plant", "linear_camera")
def test_the_command_finds_saves_and_keeps_an_exposure():
    recipe = Path("plate.yaml")
    recipe.write_text("# By ann\n" + recipe.read_text())
    before = recipe.read_text()
    found_us = small.told("exposures")["found_us"]
    assert (1200 <= found_us <= 2350, recipe.read_text()) == (True, before)
    assert "version 2" in small.cell("exposures --save").stderr
    (added,) = set(recipe.read_text().splitlines()) ^ set(before.splitlines())
    assert added.strip() == f"exposure_us: {found_us:g}"
    again = small.told("exposures --save")
    assert again["exposure_us"] == again["found_us"] == found_us
    assert "No recent part" in small.told("exposures --from-parts", status=1)["note"]

    stale = RecipeExposures(load_configuration(Path("cell.yaml")), "plate").versions.read().stamp
    exposures = saved(3000)
    with pytest.raises(StaleEditError, match="ann changed"):
        saved(3000, stale)
    with pytest.raises(RequestError, match="no light whit"):
        exposures.effect(exposures.versions.read().recipe, {"whit": 10})


def test_the_calibrations_state_follows_its_file(tmp_path):
    file, now = tmp_path / "calibration.yaml", datetime(2027, 3, 11, tzinfo=UTC)
    file.write_bytes((EXAMPLES / "sim-calibration.yaml").read_bytes())
    nominal = example.configure(tmp_path, f"calibration={file}")
    assert "nominal" in calibration_state(nominal, now).problems[0]

    measured = nominal.calibration
    for step, figures in (("cell", {"rms_px": 0.1, "held_out_px": 0.25}), ("lcd", {"rms_mm": 0.5})):
        measured = with_measurement(measured, step, figures, now.replace(day=1))
    save_revision(file, measured)
    assert "has changed" in calibration_state(nominal, now).problems[-1]
    state = calibration_state(
        load_configuration(
            EXAMPLES / "simulated-cell.yaml", [f"calibration={file}"], with_bundles=False
        ),
        now,
    )
    assert (state.revision, state.problems) == (1, [])
    assert [(each.age_days, each.error) for each in state.steps] == [
        (10, "0.25 px"),
        (10, "0.50 mm"),
    ]
