"""Labelling in Chromium. Set SCREENSHOTS to a folder to keep pictures of the page."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from cell.evaluation.inspections import read_data
from cell.inspection.judgement import Explanation, Outline
from cell.records.labels import FaceLabels, read_labels, write_labels
from cell.records.layout import is_labelled
from cell.records.record import Record
from models.data.images import DataError
from tests.cell.web.cells import CHANGE, PASSWORD, PATIENCE_S, running
from tests.support import stored_parts as parts

SCREENS = {
    "touch": {"viewport": {"width": 1024, "height": 600}, "has_touch": True},
    "desk": {"viewport": {"width": 1920, "height": 1080}},
}
PHOTOGRAPH = np.full((120, 160, 3), (150, 40, 40), np.uint8)
FOUND, LEFT, RIGHT, BELOW = (80, 30), (30, 60), (130, 60), (80, 95)
ON_SCREEN = """(points) => points.map(([x, y]) => {
    const point = new DOMPoint(x, y).matrixTransform(stage.getScreenCTM());
    return { x: point.x, y: point.y };
})"""


def square(centre, half=6):
    x, y = centre
    return [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)]


def inspected(store, setup, found):
    """`found` gives each finding's kind, verdict and place."""
    started = parts.begin(store, setup)
    for seed, face in enumerate(setup.recipe.faces()):
        grain = np.random.default_rng(seed).integers(0, 40, PHOTOGRAPH.shape, np.uint8)
        store.add_capture(started, parts.make_capture(seed, face.name, PHOTOGRAPH + grain))
    judged = parts.make_judgement("NOK", [kind for kind, verdict, _ in found if verdict != "OK"])
    outlines = tuple(Outline("top", kind, verdict, [square(at)]) for kind, verdict, at in found)
    return store.finish(started, replace(judged, explanation=Explanation((), outlines)), 1.5)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelling")
    found = {
        "dented": [("dent", "NOK", FOUND)],
        "gauged": [("unknown", "NOK", FOUND), ("gloss", "OK", LEFT)],
    }
    with parts.open_store(folder / "data") as store:
        recipe = parts.make_recipe()
        setup = store.keep(recipe, None, parts.make_bundle(folder / "photographs"))
        unused = {
            name: [inspected(store, setup, found[name]) for _ in range(count)]
            for name, count in [("dented", 32), ("gauged", 2)]
        }
        recipe = parts.make_recipe(faces=["top", "bottom"])
        setup = store.keep(recipe, None, parts.make_bundle(folder / "photographs"))
        unused["turned"] = [inspected(store, setup, found["dented"]) for _ in SCREENS]
    with running(folder, "run", "keyboard=false") as cell:
        cell.unused = unused
        for name in ("ann", "bob"):
            cell.add_user(name, "quality")
        yield cell


class Reviewer:
    def __init__(self, browser, cell, name, screen):
        self.name, self.screen = name, screen
        self.context = browser.new_context(base_url=cell.address, **SCREENS[screen])
        self.context.set_default_timeout(1000 * PATIENCE_S)
        self.page, self.errors, self.prompts = self.context.new_page(), [], []
        self.page.on("pageerror", lambda error: self.errors.append(error.message))
        self.page.on("dialog", self._answer)
        self.input = self.context.new_cdp_session(self.page)
        self.api("post", "session", name=name, password=PASSWORD)

    def _answer(self, dialog):
        self.prompts.append(dialog.type)
        dialog.accept()

    def api(self, method, path, **body):
        return self.page.request.fetch(f"/api/{path}", method=method, data=body, headers=CHANGE)

    def open(self, record):
        self.page.goto(f"/review/{record.id}")
        self.says("#label-state", "Flaws drawn")

    def says(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def sees(self, *kinds):
        expect(self.page.locator("#stage .kind")).to_have_text(list(kinds))

    def press(self, name):
        button = self.page.get_by_role("button", name=name).first
        button.tap() if self.screen == "touch" else button.click()

    def choose(self, list_name, option):
        self.page.get_by_label(list_name).focus()
        self.page.get_by_label(list_name).select_option(label=option)

    def touch(self, *moments):
        """Each moment gives the place of each finger, or of the mouse."""
        moments = [self.page.evaluate(ON_SCREEN, moment) for moment in moments]
        if self.screen == "desk" and len(moments[0]) == 1:
            for number, (point,) in enumerate(moments):
                self.page.mouse.move(**point)
                if number == 0:
                    self.page.mouse.down()
            return self.page.mouse.up()
        for number, points in enumerate([*moments, []]):
            phase = "touchStart" if number == 0 else "touchMove" if points else "touchEnd"
            self.input.send("Input.dispatchTouchEvent", {"type": phase, "touchPoints": points})
        return None

    def draw(self, kind, centre):
        self.choose("Kind of flaw", kind)
        self.press("Outline")
        self.touch(*([corner] for corner in square(centre)))

    def tap_with(self, tool, place):
        self.press(tool)
        self.touch([place])

    def save(self, answer="Labels saved"):
        self.page.evaluate("toast.textContent = ''")
        self.press("Save labels")
        self.says("#toast", answer)

    def decide(self, decision):
        self.press("Dust" if decision == "Accept" else "Defect confirmed")
        self.press(decision)
        self.says("#confirmation", f"{decision.lower()}ed")

    def look(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}-{self.screen}.png"))


@pytest.fixture(
    scope="module", params=["touch", pytest.param("desk", marks=pytest.mark.acceptance)]
)
def reviewers(request, browser, cell):
    (other,) = SCREENS.keys() - {request.param}
    both = [Reviewer(browser, cell, "ann", request.param), Reviewer(browser, cell, "bob", other)]
    yield both
    for each in both:
        each.context.close()
        assert each.errors == []


@dataclass
class Part:
    record: Record

    @property
    def label(self):
        """What the face is, and the kind that is marked at each place."""
        if labels := read_labels(self.record.path, "top"):
            places = [FOUND, LEFT, RIGHT, BELOW]
            masks = labels.masks.items()
            return labels.defect, {(x, y): k for x, y in places for k, mask in masks if mask[y, x]}
        return None

    @property
    def trained_as(self):
        return [entry.defect for entry in read_data(self.record.path).entries]


@pytest.fixture
def part(cell):
    return Part(cell.unused["dented"].pop())


@pytest.fixture
def ann(reviewers):
    yield reviewers[0]
    reviewers[0].page.unroute_all(behavior="ignoreErrors")


@pytest.fixture
def bob(reviewers):
    return reviewers[1]


def test_a_face_is_good_only_by_choice_and_can_be_unlabelled_again(ann, part):
    ann.open(part.record)
    ann.page.keyboard.press("s")
    ann.says("#toast", "Nothing to save")
    ann.look("nothing-to-save")
    ann.draw("scratch", LEFT)
    ann.tap_with("Erase", LEFT)
    ann.save("Nothing to save")
    assert part.label is None
    ann.choose("This face is", "The face is good")
    ann.save()
    assert (part.label, part.trained_as) == ((None, {}), [None])
    ann.draw("scratch", LEFT)
    ann.save("whether face top is good")
    ann.choose("This face is", "Remove the labels")
    ann.save()
    ann.says("#label-state", "Not labelled")
    assert not is_labelled(part.record.path)


def test_rejecting_takes_good_back_and_a_later_contradiction_is_shown(ann, part):
    write_labels(part.record.path, "top", FaceLabels(None, {}, None, "bob"))
    ann.open(part.record)
    ann.decide("Reject")
    assert (part.label, part.trained_as) == (None, ["dent"])
    ann.open(part.record)
    ann.choose("This face is", "The face is good")
    ann.says("#label-conflict", "Training leaves it out")
    ann.look("conflict")


def test_two_people_keep_both_drawings(ann, bob, part):
    for each in (ann, bob):
        each.open(part.record)
    ann.draw("scratch", LEFT)
    bob.draw("dent", RIGHT)
    ann.save()
    bob.save("ann has changed")
    assert part.label == ("scratch", {LEFT: "scratch"})
    bob.sees("scratch", "dent")
    bob.look("merged")
    bob.save()
    assert part.label == ("dent", {LEFT: "scratch", RIGHT: "dent"})
    ann.choose("This face is", "Remove the labels")
    ann.save("bob has changed")
    assert part.label == ("dent", {LEFT: "scratch", RIGHT: "dent"})
    # What one has erased stays erased, and Undo does not take back the other's shapes.
    ann.press("Undo")
    ann.says("#label-state", "Saved")
    bob.open(part.record)
    ann.tap_with("Erase", LEFT)
    ann.save()
    bob.draw("bump", BELOW)
    bob.save("ann has changed")
    bob.sees("dent", "bump")
    bob.press("Undo")
    bob.sees("dent")
    bob.says("#label-state", "Saved")


def test_what_is_drawn_during_a_save_is_not_called_saved(ann, part):
    held = []
    ann.open(part.record)
    ann.page.route("**/labels/top", lambda route: held.append(route), times=1)
    ann.draw("scratch", LEFT)
    ann.press("Save labels")
    ann.draw("dent", RIGHT)
    held[0].continue_()
    ann.says("#toast", "Not saved")
    ann.says("#label-state", "Not saved")
    ann.save()
    assert part.label == ("scratch", {LEFT: "scratch", RIGHT: "dent"})


def test_accepting_before_the_views_are_ready_marks_the_face_good(ann, part):
    mask = np.zeros(PHOTOGRAPH.shape[:2], bool)
    mask[25:35, 75:85] = True
    write_labels(part.record.path, "top", FaceLabels("dent", {"dent": mask}, None, "bob"))
    ann.page.route("**/views", lambda _: None)
    ann.page.goto(f"/review/{part.record.id}")
    ann.says("#stage-note", "Preparing the views")
    ann.decide("Accept")
    assert (part.label, part.trained_as) == ((None, {FOUND: "dent"}), [None])


def test_a_drawing_outlasts_signing_in_again(ann, bob, part):
    ann.open(part.record)
    ann.draw("scratch", LEFT)
    # As a restart of the daemon does.
    ann.api("delete", "session")
    ann.prompts.clear()
    ann.press("Save labels")
    dent = {"kind": "dent", "rings": [square(RIGHT)]}
    bob.api("put", f"inspections/{part.record.id}/labels/top", defect="dent", shapes=[dent])
    ann.page.locator("[name=name]").fill("ann")
    ann.page.get_by_label("Password").fill(PASSWORD)
    ann.press("Sign in")
    ann.says("#label-state", "Not saved")
    ann.sees("dent", "scratch")
    ann.save()
    assert part.label == ("scratch", {LEFT: "scratch", RIGHT: "dent"})
    assert ann.prompts == []


@pytest.mark.acceptance
def test_back_keeps_an_unsaved_drawing_and_undoes_nobody_s_save(ann, bob, part):
    ann.open(part.record)
    ann.draw("scratch", LEFT)
    ann.page.get_by_role("link", name="History").click()
    ann.says("#matches", "inspections")
    dent = {"kind": "dent", "rings": [square(RIGHT)]}
    bob.api("put", f"inspections/{part.record.id}/labels/top", defect="dent", shapes=[dent])
    ann.page.go_back()
    ann.sees("dent", "scratch")
    ann.says("#label-state", "Not saved")
    assert part.label == ("dent", {RIGHT: "dent"})
    ann.save()
    assert part.label == ("scratch", {LEFT: "scratch", RIGHT: "dent"})


def test_keys_pick_tools_and_never_another_kind_or_label(ann, part):
    ann.open(part.record)
    ann.choose("This face is", "Reject: scratch")
    ann.page.keyboard.press("t")
    ann.choose("Kind of flaw", "crater")
    ann.page.keyboard.press("ArrowRight")
    ann.page.keyboard.press("i")
    ann.page.wait_for_timeout(100)  # Slower than a scanner.
    ann.page.keyboard.press("l")
    expect(ann.page.get_by_role("button", name="Line", exact=True)).to_have_attribute(
        "aria-pressed", "true"
    )
    expect(ann.page.get_by_label("This face is")).to_have_value("scratch")
    ann.touch([(20, 50)], [(40, 70)])
    ann.look("line")
    ann.draw("dent", RIGHT)
    ann.sees("crater", "dent")
    hues = "paths => paths.map((path) => getComputedStyle(path).stroke)"
    assert len(set(ann.page.locator("#stage .label").evaluate_all(hues))) == 2
    name = ann.page.locator("#stage .kind").first
    height_px = name.bounding_box()["height"]
    assert height_px > 14
    ann.press("Zoom in")
    assert name.bounding_box()["height"] == pytest.approx(height_px, abs=3)


def test_a_pinch_erases_nothing_and_masks_are_copied_once(ann, part):
    ann.open(part.record)
    for _ in range(2):
        ann.press("Copy masks")
    ann.says("#label-state", "on this face: 1")
    ann.press("Erase")
    whole = ann.page.locator("#stage").get_attribute("viewBox")
    ann.touch([FOUND, (100, 40)], [FOUND, (120, 50)])
    expect(ann.page.locator("#stage")).not_to_have_attribute("viewBox", whole)
    ann.says("#label-state", "on this face: 1")
    ann.save()
    ann.open(part.record)
    ann.press("Copy masks")
    ann.says("#toast", "marked already")
    assert part.label == ("dent", {FOUND: "dent"})


def test_a_shape_outside_the_face_is_refused_though_its_kind_is_also_inside(ann, part):
    ann.open(part.record)
    ann.draw("dent", LEFT)
    ann.draw("dent", (-12, 60))
    ann.save("outside face top")
    ann.look("outside")
    assert part.label is None
    ann.tap_with("Erase", (-12, 60))
    ann.save()


def test_an_added_kind_stays_and_once_used_is_offered_to_all(ann, bob, part, cell):
    ann.open(part.record)
    ann.choose("Kind of flaw", "Another kind…")
    ann.page.keyboard.type("Orange peel\n")
    expect(ann.page.get_by_label("Kind of flaw")).to_have_value("orange_peel")
    ann.open(part.record)
    ann.says("#kind", "orange peel")
    ann.draw("orange peel", LEFT)
    ann.save()
    other = cell.unused["dented"][0]
    assert "orange peel" in bob.page.request.get(f"/review/{other.id}").text()


def test_a_flaw_of_unknown_kind_is_copied_but_must_be_named(ann, cell):
    part = Part(cell.unused["gauged"].pop())
    ann.open(part.record)
    expect(ann.page.locator("#kind")).not_to_contain_text("unknown")
    ann.press("Copy masks")
    ann.save("has no kind")
    ann.look("unknown")
    ann.choose("Kind of flaw", "inclusion")
    ann.tap_with("Name", FOUND)
    ann.press("Copy masks")
    ann.sees("inclusion", "gloss")
    ann.save()
    assert part.label == ("inclusion", {FOUND: "inclusion", LEFT: "gloss"})
    # The tolerated flaw does not become the reject, nor the face good.
    ann.tap_with("Erase", FOUND)
    ann.save("whether face top is good")
    ann.decide("Accept")
    assert part.label == (None, {LEFT: "gloss"})


@pytest.mark.acceptance
def test_the_zoom_outlasts_a_view_that_does_not_see_the_place(ann, cell):
    ann.open(cell.unused["turned"][-1])
    stage = ann.page.locator("#stage")
    whole = stage.get_attribute("viewBox")
    ann.press("Zoom in")
    zoomed = [float(each) for each in stage.get_attribute("viewBox").split()]
    ann.page.keyboard.press("ArrowRight")
    ann.says("#stage-note", "does not see the place")
    expect(stage).to_have_attribute("viewBox", whole)
    ann.page.keyboard.press("ArrowLeft")
    expect(stage).not_to_have_attribute("viewBox", whole)
    assert list(map(float, stage.get_attribute("viewBox").split())) == pytest.approx(zoomed)


def test_each_face_keeps_its_own_choice_through_a_rejection(ann, cell):
    record = cell.unused["turned"].pop()
    ann.open(record)
    ann.choose("This face is", "The face is good")
    ann.press("bottom")
    ann.says("#label-state", "Not saved (see face top)")
    expect(ann.page.get_by_role("button", name="Undo")).to_be_disabled()
    ann.draw("scratch", LEFT)
    ann.decide("Reject")
    assert [read_labels(record.path, f).defect for f in ("top", "bottom")] == [None, "scratch"]


def test_a_program_replaces_only_labels_that_it_has_read_or_made(ann, bob, part):
    def put(person, defect, **more):
        return person.api("put", f"{labels}/top", defect=defect, shapes=[], **more).status

    labels = f"inspections/{part.record.id}/labels"
    assert [put(ann, kind) for kind in ("unknown", "OK", "dent", "run")] == [409, 409, 204, 204]
    assert [put(bob, None), put(ann, None, revision=None)] == [409, 409]
    revision = bob.page.request.get(f"/api/{labels}").json()["top"]["revision"]
    assert [put(bob, kind, revision=revision) for kind in ("bump", "dent")] == [204, 409]
    assert ann.api("delete", f"{labels}/top?revision={revision}").status == 409
    assert part.label == ("bump", {})


def test_rejecting_makes_the_flaw_that_the_cell_found_the_reject(ann, part):
    shapes = [
        {"kind": "bump", "rings": [square(LEFT, 20)]},
        {"kind": "dent", "rings": [square(FOUND)]},
    ]
    ann.api("put", f"inspections/{part.record.id}/labels/top", defect=None, shapes=shapes)
    ann.api("post", f"inspections/{part.record.id}/review", decision="reject", reason="Seen")
    assert part.label == ("dent", {FOUND: "dent", LEFT: "bump"})


def test_labels_that_cannot_be_read_can_be_drawn_again(ann, part):
    write_labels(part.record.path, "top", FaceLabels(None, {}, None, "bob"))
    (part.record.path / "labels/top.json").write_text("{")
    ann.open(part.record)
    ann.says("#label-state", "Not labelled")
    ann.draw("dent", FOUND)
    ann.save()
    assert part.trained_as == ["dent"]


def test_a_decision_does_not_vouch_for_label_files_that_were_altered(ann, part):
    write_labels(part.record.path, "top", FaceLabels(None, {}, None, "bob"))
    (part.record.path / "labels/top.json").write_text('{"defect": "dent", "author": "bob"}')
    review = f"inspections/{part.record.id}/review"
    assert ann.api("post", review, decision="accept", reason="Dust").ok
    with pytest.raises(DataError, match="last saved"):
        read_data(part.record.path)
