"""The Limits page in a browser. Only the last test has real networks and frames."""

import re
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect

from cell.cli.demo import demo_models
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.records.audit import read_audit
from cell.records.reader import Records
from cell.records.recipe_versions import RecipeVersions
from tests.cell.web.browser import Person
from tests.cell.web.cells import MARKUP, running
from tests.support.example_daemons import EXAMPLES

pytestmark = pytest.mark.acceptance
JOB_PATIENCE_S = 900


def after_a_job(person, selector, text):
    """A job gets only the time that other work leaves."""
    expect(person.page.locator(selector)).to_contain_text(text, timeout=1000 * JOB_PATIENCE_S)


def field(person, key):
    return person.page.locator(f"#fields [name={key}]")


def save(person, reason):
    person.button("2 Try and save").tap()
    person.page.get_by_label("Reason").fill(reason)
    person.button("Save").tap()


def change_limit(person, key, value):
    """Saves it as a version, and leaves the person at the step that puts it to use."""
    person.button("1 Edit").tap()
    field(person, key).fill(value)
    save(person, f"{key} to {value}")
    person.says("#standing", "is saved, and not in use")


def drag(person, *shares):
    """One finger, through places given as shares of the part's picture."""
    box = person.page.locator("#part .scene").bounding_box()
    touch = person.page.context.new_cdp_session(person.page)
    with person.page.expect_response("**/stroke") as answer:
        for number, (x, y) in enumerate(shares):
            point = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            kind = "touchMove" if number else "touchStart"
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert answer.value.ok, answer.value.text()


def new_zone(person, name):
    person.button("New zone").tap()
    person.page.get_by_label("Name of the zone").fill(name)
    person.button("Paint it").tap()


def versions(cell):
    return RecipeVersions(cell.data_dir, cell.data_dir.parent / "panel.yaml")


def newest(cell):
    """The front face of the latest version."""
    return versions(cell).recipe_of(versions(cell).read().versions[-1]).faces()[0]


def count(cell):
    return len(versions(cell).read().versions)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with running(tmp_path_factory.mktemp("limits"), "run") as cell:
        for name in ("ann", "bob"):
            cell.add_user(name, "quality")
        yield cell


@pytest.fixture
def ann(page, cell):
    person = Person(page, cell, "ann")
    person.open("/limits")
    return person


def test_limits_are_typed_and_a_zone_is_painted_by_touch(ann, cell):
    before = versions(cell).read().text
    field(ann, "inclusion_width_mm").fill("half")
    ann.says("#mistake", "'half' is not a number")
    expect(field(ann, "inclusion_width_mm")).to_have_attribute("aria-invalid", "true")
    field(ann, "inclusion_width_mm").fill("0,5")
    expect(ann.page.locator("#mistake")).to_be_hidden()

    new_zone(ann, "class-a")
    ann.button("Box").tap()
    drag(ann, (0.5, 0.5), (0.9, 0.2), (0.995, 0.01))
    ann.button("Brush").tap()
    ann.button("Erase").tap()
    drag(ann, (0.75, 0.2), (0.75, 0.6))
    ann.button("Face").tap()
    drag(ann, (0.3, 0.6))
    ann.button("Undo").tap()
    field(ann, "inclusion_count").fill("1")
    ann.look("limits-edit")
    save(ann, MARKUP)
    ann.says("#standing", "Version 2 is saved, and not in use")

    face = newest(cell)
    (zone,) = face.zones
    assert face.limits.stated()["inclusion_width_mm"] == 0.5
    assert zone.limits.stated() == face.limits.stated() | {"inclusion_count": 1}
    assert zone.polygon().bounds == pytest.approx((0, 0, 150, 110), abs=2.5)
    assert len(zone.islands) == 1
    assert versions(cell).read().text == before
    ann.button("Versions").tap()
    ann.says("#versions", MARKUP)
    ann.look("limits-versions")


def test_two_people_lose_nothing(ann, new_page, cell):
    bob = Person(new_page(), cell, "bob")
    bob.open("/limits")
    field(bob, "crater_depth_um").fill("31")
    field(bob, "run_height_um").fill("41")
    field(ann, "run_height_um").fill("42")
    change_limit(ann, "bump_height_um", "22")
    before = count(cell)
    save(bob, "Craters")
    bob.says("#notice", f"ann has saved version {before} meanwhile")
    bob.says("#notice", "Yours replace theirs at: front, run_height_um")
    assert count(cell) == before
    bob.button("Save").tap()
    bob.says("#standing", f"Version {before + 1} is saved")
    limits = newest(cell).limits
    assert (limits.bump_height_um, limits.crater_depth_um, limits.run_height_um) == (22, 31, 41)

    ann.button("Put to use").tap()
    ann.says("#toast", "has changed since this page showed it")
    ann.says("#newest", f"Version {before + 1}")
    assert versions(cell).read().in_file.number == 1


def test_work_outlasts_an_ended_session(ann, cell):
    expect(field(ann, "dent_depth_um")).to_be_visible()
    ann.lose_session()
    field(ann, "dent_depth_um").fill("23")
    ann.button("2 Try and save").tap()
    ann.sign_in("bob")
    save(ann, "After the break")
    ann.says("#standing", "is saved")
    assert newest(cell).limits.dent_depth_um == 23
    assert versions(cell).read().versions[-1].actor == "bob"


def test_a_slow_reply_saves_once_and_only_what_was_sent(ann, cell):
    field(ann, "scratch_length_mm").fill("6")
    before = count(cell)
    with ann.slow_reply("**/limits/versions") as held:
        save(ann, "Longer")
        expect(ann.button("Save")).to_be_disabled()
        ann.button("Save").tap(force=True)
        ann.says("#standing", "Not saved")
        ann.button("1 Edit").tap()
        field(ann, "scratch_length_mm").fill("7")
    ann.says("#toast", "Saved as version")
    ann.button("Versions").tap()
    ann.says("#versions", "Longer")
    ann.says("#standing", "Not saved")
    expect(field(ann, "scratch_length_mm")).to_have_value("7")
    assert (len(held), newest(cell).limits.scratch_length_mm) == (1, 6)
    assert count(cell) == max(before, 1) + 1


def test_back_brings_unsaved_work_but_nothing_stale(ann, new_page, cell):
    field(ann, "gloss_width_mm").fill("3")
    ann.page.get_by_role("link", name="History").tap()
    bob = Person(new_page(), cell, "bob")
    bob.open("/limits")
    change_limit(bob, "colour_width_mm", "4")
    ann.page.go_back()
    expect(field(ann, "colour_width_mm")).to_have_value("4")
    expect(field(ann, "gloss_width_mm")).to_have_value("3")
    change_limit(ann, "gloss_width_mm", "3,5")
    assert newest(cell).limits.stated()["colour_width_mm"] == 4

    ann.page.get_by_role("link", name="History").tap()
    bob.page.reload()
    change_limit(bob, "gloss_width_mm", "2")
    ann.page.go_back()
    expect(field(ann, "gloss_width_mm")).to_have_value("2")
    ann.button("2 Try and save").tap()
    expect(ann.button("Save")).to_be_disabled()


KNOWN = """part,label,size_mm
SIM-good-1,good,
SIM-good-2,good,
SIM-good-10,good,
SIM-bad-4,dent,2.7
SIM-bad-35,scratch,32
"""
"""In the north-west quadrant, SIM-good-10 has a dent of 19 µm."""


def commission(folder):
    """A qualified cell with two views, and two stored parts. Returns its overrides."""
    folder.mkdir()
    recipe = yaml.safe_load((EXAMPLES / "recipes/painted-panel.yaml").read_text())
    (side,) = recipe["sides"]
    side["views"] = [view for view in side["views"] if view["name"].startswith("nw")]
    rest = [(-20, 10), (-20, 120), (160, 120), (160, -120), (-160, -120), (-160, 10)]
    unseen = {"name": "rest", "corners_mm": list(map(list, rest)), "excluded_because": "no view"}
    side["faces"][0]["zones"] = [unseen]
    recipe["qualification"] = {"criteria": {"min_parts": 2, "runs": 2}}
    (folder / "panel.yaml").write_text(f"# Ours\n{yaml.safe_dump(recipe)}")
    (folder / "known.csv").write_text(KNOWN)
    overrides = [
        f"recipes=[{folder / 'panel.yaml'}]",
        f"inference.models={demo_models(None)}",
        f"storage.data_dir={folder / 'data'}",
        *("storage.min_free_mb=0", "simulation.time_scale=0", "first_run.speed_fraction=1"),
        *("arm.settle_s=0", "turntable.settle_s=0", "production.rehearse_qualification=true"),
    ]
    config = ["--config", EXAMPLES / "simulated-cell.yaml"]
    for words in (
        ["qualify", "known.csv", "--unseen", *config],
        ["demo", "--parts=2", "--seed=107"],
    ):
        command = [sys.executable, "-m", "cell", *words, *(f"--set={each}" for each in overrides)]
        subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, check=True)
    return overrides


@pytest.fixture
def real_cell(tmp_path):
    # The daemon's own networks are scripted, but it judges no part. The jobs load the real ones.
    overrides = commission(folder := tmp_path / "real")
    with running(tmp_path, "run", *overrides) as cell:
        cell.data_dir = folder / "data"
        cell.add_user("ann", "quality")
        yield cell


def test_a_tighter_limit_is_tried_qualified_used_and_taken_back(page, real_cell):
    cell, file = real_cell, versions(real_cell).file
    ann, original = Person(page, cell, "ann"), file.read_text()
    ann.open("/limits")
    field(ann, "dent_depth_um").fill("13,5")
    ann.button("2 Try and save").tap()
    ann.button("Try").tap()
    after_a_job(ann, "#trial", "1 of 2 parts tried would flip (simulated)")
    ann.says("#flips", "1 OK → NOK")
    ann.look("limits-try")
    page.locator("#flips a").tap()
    expect(page).to_have_url(re.compile(r"/parts/\d+"))
    page.go_back()
    ann.says("#flips", "1 OK → NOK")

    save(ann, "Customer's new standard")
    ann.says("#outlook", "not qualified")
    expect(ann.button("Put to use")).to_be_disabled()
    stamp = versions(cell).read().stamp
    assert ann.api("post", "recipes/painted-panel/limits/use", stamp=stamp).status == 409
    assert file.read_text() == original

    page.get_by_label("Label of SIM-good-10").select_option("dent")
    for tick in page.locator("#qualifying [type=checkbox]:visible").all():
        tick.check()
    ann.look("limits-qualify")
    ann.button("Qualify by replay").tap()
    after_a_job(ann, "#qualification", "These limits are qualified")
    ann.button("Put to use").tap()
    after_a_job(ann, "#standing", "The cell runs version 2")
    assert file.read_text() == original.replace("dent_depth_um: 25", "dent_depth_um: 13.5")
    assert ann.api("get", "live").json()["cell"]["barred"] is None

    ann.button("Versions").tap()
    ann.button("Go back to version 1").tap()
    ann.says("#changes", "13.5 µm → 25 µm")
    ann.button("Save").tap()
    ann.says("#newest", "Version 3")
    ann.button("Put to use").tap()
    after_a_job(ann, "#standing", "The cell runs version 3")
    assert load_document(file, Recipe).faces()[0].limits.dent_depth_um == 25
    assert file.read_text() == original
    with Records.open(cell.data_dir) as records:
        written = list(read_audit(records.database, action="recipe_written"))
    assert [(each.actor, each.details["number"]) for each in written] == [("ann", 2), ("ann", 3)]
