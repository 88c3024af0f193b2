"""The Models page in a browser. The first test is a whole first day, with nothing scripted."""

import re
import shutil

import pytest
import yaml
from playwright.sync_api import expect

from cell.cli.demo import demo_models
from cell.records.audit import read_audit
from cell.records.reader import Records, Search
from models.runtime.bundle import Bundle, write_manifest
from tests.cell.web.browser import Person
from tests.cell.web.cells import MARKUP, launched, running, two_view_recipes
from tests.cell.web.test_limits_page import change_limit
from tests.support.example_daemons import EXAMPLES

pytestmark = pytest.mark.acceptance

KNOWN = [
    ("SIM-good-1", "good", ""),
    ("SIM-good-4", "good", ""),
    ("SIM-bad-4", "dent", "2.7"),
    ("SIM-bad-35", "scratch", "32"),
]
"""These defects lie in the quadrant that the two views see."""


def quadrant_settings(folder):
    """A cell as strict as a real one, whose only recipe has no bundle."""
    two_view_recipes(folder)
    recipe = yaml.safe_load((folder / "panel.yaml").read_text())
    rest = [[-20, 10], [-20, 120], [160, 120], [160, -120], [-160, -120], [-160, 10]]
    unseen = {"name": "rest", "corners_mm": rest, "excluded_because": "no view"}
    recipe["sides"][0]["faces"][0]["zones"] = [unseen]
    recipe |= {"models": "absent", "qualification": {"criteria": {"min_parts": 2, "runs": 2}}}
    (folder / "panel.yaml").write_text(yaml.safe_dump(recipe))
    return [
        f"recipes=[{folder / 'panel.yaml'}]",
        f"storage.data_dir={folder / 'data'}",
        *("storage.min_free_mb=0", "simulation.time_scale=0", "first_run.speed_fraction=1"),
        *("arm.settle_s=0", "turntable.settle_s=0", "web.allow_start=true"),
        *("production.rehearse_qualification=true", "inference.require_models=false"),
    ]


@pytest.fixture
def new_cell(tmp_path):
    demo_models(None)  # Puts the ImageNet weights in the hub's cache, as installing does.
    arguments = ["-m", "cell", "run", "--config", EXAMPLES / "simulated-cell.yaml"]
    with launched(tmp_path, arguments, quadrant_settings(tmp_path)) as cell:
        cell.add_user("ann", "quality")
        yield cell


def run_parts(person, count):
    person.press("Reset")
    for done in range(count):
        person.says("#batch-title", f": {done} of {count}")
        person.says("#batch-step", "then press start")
        person.press("Start")
    expect(person.page.locator("#batch")).to_be_hidden()


def list_parts(person, parts):
    for number, row in enumerate(parts):
        if number:
            person.button("Add a part").tap()
        for name, value in zip(("Part", "Label", "Size"), row, strict=True):
            person.page.locator("#known-parts").get_by_label(name, exact=True).last.fill(value)


def new_candidate(person, *others):
    """Waits until one is chosen. Returns the start of its hash."""
    person.says("#qualify-subject", re.compile(rf"Candidate (?!{'|'.join(others) or '-'})"))
    return person.page.locator("#qualify-subject").inner_text().split()[1]


def runs_and_is_qualified(person, bundle):
    expect(person.page.locator("#in-use")).to_have_text(f"Active {bundle}")
    expect(person.page.locator("#standing")).to_have_text("Qualified")


def inspect_a_part(person):
    """Returns the bundle and the dent limit that judged it."""
    person.open("/")
    with Records.open(person.cell.data_dir) as records:
        before = len(list(records.search(Search())))
        expect(person.button("Start")).to_be_enabled()
        person.press("Start")
        person.says("#last-part", f"{before + 1:09}")
        setup = records.latest_setup("panel")
    return setup.bundle_sha256[:12], setup.recipe.faces()[0].limits.dent_depth_um


def test_from_good_parts_to_a_qualified_bundle_a_new_limit_and_back(new_page, new_cell):
    ann = Person(new_page(), new_cell, "ann")
    ann.open("/models")
    ann.says("#in-use", "No active bundle")
    ann.says("#state", "Stopped")
    ann.look("models-new")

    ann.page.get_by_label("How many").fill("4")
    ann.button("Take at the cell").tap()
    run_parts(ann, 4)
    ann.says("#ended", "4 of 4 good parts were stored")

    # Only the reference is learned: the networks would take minutes. The page is closed meanwhile.
    ann.page.locator("#good-parts input").last.uncheck()
    ann.page.get_by_label("Minutes").fill("0")
    ann.button("Learn from 3 good parts").tap()
    ann.says("#running", "Learn from 3 good parts")
    ann.look("models-learning")
    ann.page.close()
    ann = Person(new_page(), new_cell, "ann")
    ann.open("/models")
    first = new_candidate(ann)
    ann.says("#figures", "From 3 good parts")
    expect(ann.button("Activate")).to_be_disabled()
    expect(ann.button("Qualify by replay")).to_be_disabled()

    list_parts(ann, KNOWN[:3])
    ann.button("Run at the cell").tap()
    ann.says("#qualify .problem", "2 good and 1 defective parts are listed")
    ann.button("Add a part").tap()
    list_parts(ann, KNOWN[3:])
    ann.button("Run at the cell").tap()
    ann.says("#qualify .problem", "tick the box that says so")
    ann.page.locator("#unseen").check()
    ann.button("Run at the cell").tap()
    ann.says("#batch-title", "0 of 8")
    ann.look("models-known-parts")
    run_parts(ann, 8)
    ann.says("#ended", "Qualified")
    ann.says("#figures", "Passed at the cell (simulated)")
    ann.button("Activate").tap()
    runs_and_is_qualified(ann, first)
    with Records.open(new_cell.data_dir) as records:
        assert list(records.search(Search())) == []
    ann.open("/")
    ann.press("Reset")
    assert inspect_a_part(ann) == (first, 25)

    ann.open("/models")
    ann.page.get_by_label("Minutes").fill("0")
    ann.button("Learn from 4 good parts").tap()
    second = new_candidate(ann, first)
    ann.button("Try it on the latest parts").tap()
    ann.says("#ended", "of 1 part tried would flip")
    ann.page.locator("#unseen").check()
    ann.button("Qualify by replay").tap()
    ann.says("#figures", "Passed by replay (simulated)")
    ann.button("Close").tap()
    ann.page.locator("#subject").scroll_into_view_if_needed()
    ann.page.wait_for_function("() => document.querySelector('#good-parts img').naturalWidth")
    ann.look("models-compare")
    ann.button("Activate").tap()
    runs_and_is_qualified(ann, second)

    ann.open("/limits")
    change_limit(ann, "dent_depth_um", "30")
    ann.says("#outlook", "not qualified")
    for tick in ann.page.locator("#qualifying [type=checkbox]:visible").all():
        tick.check()
    ann.button("Qualify by replay").tap()
    ann.says("#qualification", "These limits are qualified")
    ann.button("Put to use").tap()
    ann.says("#standing", "The cell runs version 2")
    assert inspect_a_part(ann) == (second, 30)

    # The first bundle was qualified under the old limit, which does not count for the new one.
    ann.open("/models")
    ann.button("Roll back…").tap()
    ann.says("#change-text", f"Previous {first}: Not qualified")
    expect(ann.button("Roll back")).to_be_disabled()
    ann.look("models-roll-back")
    ann.page.locator("#unseen").check()
    ann.button("Qualify by replay").tap()
    ann.button("Roll back").tap()
    runs_and_is_qualified(ann, first)
    assert inspect_a_part(ann) == (first, 30)

    changes = ("qualification", "bundle_activated", "limits_activated", "bundle_rolled_back")
    with Records.open(new_cell.data_dir) as records:
        trail = [each for each in read_audit(records.database) if each.action in changes]
    assert {each.actor for each in trail} == {"ann"}
    assert [changes.index(each.action) for each in trail] == [0, 1, 0, 1, 0, 2, 0, 3]


def packed_variant(folder, name):
    """The demo's bundle, under another hash."""
    bundle = Bundle.open(shutil.copytree(demo_models(None), folder / name))
    write_manifest(bundle.folder, bundle.manifest.model_copy(update={"reference_parts": (name,)}))
    return shutil.make_archive(folder / name, "zip", folder, name)


def upload(person, file):
    with person.page.expect_file_chooser() as chooser:
        person.button("Upload a bundle").tap()
    chooser.value.set_files(file)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """With scripted models in the daemon. Its jobs load the real ones."""
    with running(tmp_path_factory.mktemp("models"), "run") as cell:
        for name in ("ann", "bob"):
            cell.add_user(name, "quality")
        yield cell


@pytest.fixture
def ann(page, cell):
    person = Person(page, cell, "ann")
    person.open("/models")
    person.says("#in-use", "Active")
    return person


def audited(cell, action):
    with Records.open(cell.data_dir) as records:
        return list(read_audit(records.database, action=action))


def test_an_upload_is_verified_and_of_two_people_only_one_activates(ann, new_page, cell, tmp_path):
    (tmp_path / "other.zip").write_bytes(b"not an archive")
    upload(ann, tmp_path / "other.zip")
    ann.says("#ended", "Failed. The file is damaged, or no ZIP file")
    # Its hashes are sound, and its scores are not those that it was sealed with.
    wrong = Bundle.open(shutil.copytree(demo_models(None), tmp_path / "wrong"))
    shutil.copyfile(wrong.folder / "view.onnx", wrong.folder / "face.onnx")
    write_manifest(wrong.folder, wrong.manifest)
    upload(ann, shutil.make_archive(tmp_path / "wrong", "zip", wrong.folder))
    ann.says("#ended", "Failed. The bundle: the manifest does not fit the graphs")
    ann.look("models-refused")
    assert not list(cell.data_dir.glob("candidates/*/*"))
    assert not [
        file
        for file in cell.data_dir.glob("jobs/**/*")
        if file.suffix != ".json" and file.is_file()
    ]

    upload(ann, packed_variant(tmp_path, "first"))
    first = new_candidate(ann)
    assert first == Bundle.open(tmp_path / "first").sha256[:12]
    bob = Person(new_page(), cell, "bob")
    bob.open("/models")
    upload(bob, packed_variant(tmp_path, "second"))
    new_candidate(bob, first)
    for person in (ann, bob):
        person.page.locator("#unqualified input").check()
    with bob.slow_reply("**/activate") as held:
        bob.button("Activate").tap()
        expect(bob.button("Activate")).to_be_disabled()
        bob.button("Activate").tap(force=True)
        expect(bob.page.locator("#activity")).not_to_contain_text("Activat")
        ann.button("Activate").tap()
        ann.says("#ended", "Activated")
    bob.says("#change .problem", "Someone has changed the active bundle")
    bob.says("#in-use", f"Active {first}")
    assert (len(held), [each.actor for each in audited(cell, "bundle_activated")]) == (1, ["ann"])

    # What was ticked does not come back with the page.
    bob.open("/history")
    bob.page.go_back()
    new_candidate(bob, first)
    expect(bob.page.locator("#unqualified input")).not_to_be_checked()
    expect(bob.button("Activate")).to_be_disabled()
    bob.button("Remove").tap()
    bob.button("Remove for good").tap()
    expect(bob.page.locator("#bundle option")).to_have_count(2)


def test_a_list_outlasts_an_ended_session_and_a_closed_page(ann, cell, tmp_path):
    rows = [f"SIM-good-{n};good;\nSIM-bad-{n};dent;1,5" for n in range(1, 11)]
    (tmp_path / "known.csv").write_text("\n".join(["part;label;size", *rows]))
    with ann.page.expect_file_chooser() as chooser:
        ann.button("Read a CSV file").tap()
    chooser.value.set_files(tmp_path / "known.csv")
    parts = ann.page.locator("#known-parts").get_by_label("Part", exact=True)
    expect(parts).to_have_count(20)
    parts.last.fill(MARKUP)
    ann.page.locator("#unseen").check()
    ann.lose_session()
    ann.button("Run at the cell").tap()
    ann.sign_in("bob")
    ann.says("#ended", f"has no part named {MARKUP}")
    assert [each.actor for each in audited(cell, "batch_begun")] == ["bob"]

    ann.page.reload()
    expect(parts.last).to_have_value(MARKUP)
    parts.last.fill("SIM-bad-10")
    ann.page.locator("#unseen").check()
    ann.button("Run at the cell").tap()
    ann.says("#batch-title", "0 of 60")
    assert "may need that bundle" in ann.api("delete", f"models/panel/bundles/{'0' * 64}").text()
    ann.open("/")
    ann.says("#signal", "Not production: known parts, 0 of 60")
    ann.look("live-known-parts")
    ann.page.go_back()
    ann.button("End run").tap()
    ann.says("#ended", "Ended after 0 of 60 runs")
    assert len(audited(cell, "batch_begun")) == 2
