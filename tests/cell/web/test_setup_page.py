"""A technician at the set-up page, with rendered frames."""

import re
import time

import pytest
import yaml
from playwright.sync_api import expect

from cell.records.audit import read_audit
from cell.records.reader import Records
from tests.cell.web.browser import Person
from tests.cell.web.cells import PATIENCE_S, running, wait_for
from tests.support.line_peers import free_port

pytestmark = pytest.mark.acceptance

EXPOSURES = "setup/recipes/panel/exposures"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("setup")
    settings = ["arm.settle_s=0", "turntable.settle_s=0", f"web.address=127.0.0.1:{free_port()}"]
    settings.append("simulation.seed=5")  # Its first part is red.
    with running(folder, "demo", *settings, render=True) as cell:
        for name, role in (("ann", "quality"), ("bob", "quality"), ("olga", "operator")):
            cell.add_user(name, role)
        cell.recipe_file = folder / "panel.yaml"
        with cell.client() as client:
            wait_for(client, lambda state: state["state"] == "Stopped")
        yield cell


class Technician(Person):
    def __init__(self, page, cell, name, tab="Camera"):
        super().__init__(page, cell, name)
        self.open("/setup")
        expect(self.button("Turn on")).to_be_enabled()
        self.button(tab).tap()

    def turn_on(self):
        self.button("Turn on").tap()
        expect(self.page.locator("#picture")).to_be_visible()

    def new(self, light):
        return self.page.get_by_label(f"New exposure of {light}")

    def propose(self, light, exposure_ms):
        self.new(light).fill(str(exposure_ms))
        self.button("Save…").tap()
        self.says("#consequences", "The bundle and its reference stay in use")

    def confirm(self):
        self.button("Save and use").tap()
        self.says("#exposure-state", "Saved, and in use")

    def command(self, name, then):
        seen = self.api("get", "live").json()["cell"]
        assert self.api("post", f"commands/{name}", turn=seen["turn"], stamp_s=seen["stamp_s"]).ok
        with self.cell.client() as client:
            wait_for(client, lambda state: state["turn"] > seen["turn"] and state["state"] == then)

    def await_free_camera(self):
        deadline_s = time.monotonic() + PATIENCE_S
        while self.api("get", EXPOSURES).json()["in_use"]["camera_refusal"]:
            assert time.monotonic() < deadline_s
            self.page.wait_for_timeout(100)


def in_file_ms(cell):
    lights = yaml.safe_load(cell.recipe_file.read_text())["lights"]
    return {light["name"]: light["exposure_us"] / 1000 for light in lights}


def audited(cell, action):
    with Records.open(cell.data_dir) as records:
        return [entry.actor for entry in read_audit(records.database, action=action)]


def test_focusing_clipping_and_finding_exposures(cell, page):
    ann = Technician(page, cell, "ann")
    ann.command("reset", then="Idle")
    ann.says("#camera-why", "Stop the cell first")
    expect(ann.button("Turn on")).to_be_disabled()
    ann.command("start", then="Idle")
    ann.button("Stop").tap()
    ann.button("placement light").tap()
    ann.turn_on()
    ann.says("#place", "At the load pose")
    ann.says("#focus-warning", "must be sharp at 250 mm")
    ann.says("#focus-text", "Too plain")
    box = page.locator("#picture").bounding_box()
    top_edge = {"x": box["width"] / 2, "y": 0.2 * box["height"]}
    page.locator("#picture").tap(position=top_edge)
    ann.says("#focus-text", "At the peak")
    assert ann.api("patch", "demo", faults={"defocus": True}).ok
    ann.says("#focus-text", re.compile(r"\b[1-7]?\d% of the peak"))
    ann.look("setup-focus")
    assert ann.api("patch", "demo", faults={"defocus": False}).ok
    ann.says("#focus-text", "At the peak")

    ann.says("#clipped", re.compile(r"^0\.0%"))
    page.get_by_label("LCD").select_option("Fringes across")
    page.get_by_label("Exposure, ms", exact=True).fill("24")
    page.keyboard.press("Enter")
    ann.says("#clipped", re.compile(r"^[1-9]"))
    ann.look("setup-clipped")
    ann.button("Turn off").tap()
    expect(page.locator("#picture")).to_be_hidden()

    ann.button("Exposures").tap()
    ann.button("Find with camera").tap()
    ann.says("#exposure-rows", "not at a view")
    ann.look("setup-found")
    ann.button("Find from last parts").tap()
    ann.says("#exposure-rows", "on the last part")
    ann.propose("fringes", 40)
    ann.says("#consequences", "0.2 s longer")
    ann.look("setup-effect")
    assert in_file_ms(cell)["fringes"] == 26
    ann.confirm()
    assert in_file_ms(cell)["fringes"] == 40
    ann.button("Earlier values").tap()
    expect(ann.new("fringes")).to_have_value("26")
    page.locator("[data-tab=calibration]").tap()
    ann.says("#calibration", "nominal")
    ann.look("setup-calibration")
    assert audited(cell, "live_camera") == ["ann", "ann"]


def test_the_camera_goes_back_at_a_reset_a_closed_page_and_an_ended_session(cell, page, new_page):
    ann, bob = Technician(page, cell, "ann"), Technician(new_page(), cell, "bob")
    ann.turn_on()
    bob.button("Turn on").tap()
    bob.says("#toast", "ann is using the camera")
    bob.command("reset", then="Idle")
    ann.says("#camera-why", "The cell was reset")
    expect(page.locator("#picture")).to_be_hidden()
    assert bob.api("put", EXPOSURES, exposures_us={"white": 99}, stamp="").status == 409

    ann.button("Stop").tap()
    ann.turn_on()
    ann.lose_session()
    ann.says("#camera-why", "Your session has ended")
    bob.await_free_camera()
    ann.button("Turn on").tap()
    ann.sign_in("ann")
    expect(page.locator("#picture")).to_be_visible()
    page.close()
    bob.await_free_camera()

    olga = Person(new_page(), cell, "olga")
    assert olga.api("post", "setup/camera", recipe="panel").status == 403


def test_two_people_at_once_lose_no_change(cell, page, new_page):
    ann = Technician(page, cell, "ann", "Exposures")
    bob = Technician(new_page(), cell, "bob", "Exposures")
    ann.propose("white", 11)
    bob.propose("fringes", 22)
    ann.confirm()
    bob.button("Save and use").tap()
    bob.says("#toast", "ann changed the recipe meanwhile")
    expect(bob.new("white")).to_have_value("11")
    expect(bob.new("fringes")).to_have_value("22")
    bob.button("Save…").tap()
    bob.confirm()
    assert in_file_ms(cell) == {"white": 11, "fringes": 22}


def test_an_ended_session_a_slow_reply_and_back(cell, page):
    ann, written = Technician(page, cell, "ann", "Exposures"), audited(cell, "recipe_written")
    ann.propose("white", 12)
    ann.lose_session()
    ann.button("Save and use").tap()
    ann.sign_in("ann")
    ann.says("#exposure-state", "Saved, and in use")

    ann.propose("white", 13)
    with ann.slow_reply(f"**/api/{EXPOSURES}") as held:
        ann.button("Save and use").tap()
        expect(ann.button("Save and use")).to_be_disabled()
        ann.button("Save and use").tap(force=True)
        ann.new("white").fill("14")
        expect(page.locator("#exposure-state")).to_be_hidden()
    expect(page.locator("#exposure-rows td").nth(1)).to_have_text("13")
    expect(page.locator("#exposure-state")).to_be_hidden()
    expect(ann.new("white")).to_have_value("14")
    assert len(held) == 1

    page.get_by_role("link", name="History").tap()
    page.wait_for_url("**/history")
    page.go_back()
    expect(ann.new("white")).to_have_value("13")
    expect(page.locator("#save")).to_be_disabled()
    assert in_file_ms(cell)["white"] == 13
    assert len(audited(cell, "recipe_written")) == len(written) + 2
