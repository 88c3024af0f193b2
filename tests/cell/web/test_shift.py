"""A shift in Chromium. Set SCREENSHOTS to a folder to keep a picture of each page."""

import csv
import signal

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from cell.evaluation.inspections import labelled_inspections, training_data
from cell.inspection.pixels import project
from cell.records.audit import read_audit
from cell.records.reader import Records
from tests.cell.web.browser import Person
from tests.cell.web.cells import CHANGE, MARKUP, PASSWORD, PATIENCE_S, running

HOLE_MM, DRAWN_MM = (-62, 38), (-40, 60)
ON_SCREEN = """([x, y]) => {
    const point = new DOMPoint(x, y).matrixTransform(stage.getScreenCTM());
    return [point.x, point.y];
}"""


def test_a_shift(page, tmp_path):
    with running(tmp_path, "demo", render=True) as cell:
        shift = Person(page, cell)
        link = cell.printed(r"http\S+#\S+")
        look_at_an_empty_cell(shift)
        page.goto(link)
        inspect_parts(shift)
        recover_from_a_fault(shift)
        review_and_label(shift)
        look_back(shift)
        reject_the_passed_part_on_the_table(shift)
        lose_the_daemon(shift)
    with Records.open(cell.data_dir) as records:
        done = {(entry.actor, entry.action) for entry in read_audit(records.database)}
    assert done >= {
        *(("demo visitor", action) for action in ("start", "stop", "recipe_chosen", "user_added")),
        *(("ann", action) for action in ("sign_in_failed", "signed_in", "labelled", "review")),
        ("demo visitor", "reset"),
        ("anonymous", "stop"),
    }


def look_at_an_empty_cell(shift):
    for path, text in [
        ("/history", "No part has been inspected yet"),
        ("/review", "Nothing waits for review"),
        ("/trends", "No inspections in this span"),
        ("/parts/1", "No inspection 1 has a verdict"),
        ("/access", "There are no users yet"),
        ("/", "Press reset"),
    ]:
        shift.open(path)
        expect(shift.page.locator("main")).to_contain_text(text)
        shift.look(f"empty-{path.split('/')[1] or 'live'}")
    shift.button("Reset").tap()
    expect(shift.page.get_by_role("heading", name="Sign in")).to_be_visible()


def inspect_parts(shift):
    page = shift.page
    shift.press("Reset")
    shift.shows("Ready")
    with shift.cell.client() as stranger:
        stranger.post("/api/commands/stop").raise_for_status()
    shift.shows("Stopped")
    shift.press("Reset")
    shift.shows("Ready")
    page.get_by_label("Recipe").focus()
    page.get_by_label("Recipe").select_option("door")
    expect(page.get_by_label("Recipe")).to_have_value("door")
    expect(page.get_by_label("Recipe")).not_to_be_focused()
    # A start that went nowhere must not leave its button to a scanner's Enter.
    page.route("**/api/commands/start", lambda route: route.abort(), times=1)
    shift.button("Start").click()
    expect(page.locator("#toast")).to_contain_text("does not answer")
    expect(shift.button("Start")).not_to_be_focused()
    for plant, verdict in [("good", "OK"), ("scratch", "NOK"), ("borderline dent", "REVIEW")]:
        shift.inspect(plant)
        shift.shows(verdict)
        expect(page.locator("#signal-shape")).to_have_attribute("href", f"#shape-{verdict}")
        expect(page.locator(f"#count-{verdict}")).to_have_text("1")
        expect(page.locator("#result canvas").first).to_be_visible()
        expect(page.locator("#signal-scope")).to_contain_text("97% of the visible surface")
        expect(page.locator("#exclusions")).to_contain_text("front/edge-margin (1.5 mm along")
        if verdict == "OK":
            expect(page.locator("#defects")).to_have_text("Within limits: bump 7.0 mm, 12 µm high")
        shift.look(f"live-{verdict}")
        shift.unload()
    expect(page.locator("#defects")).to_have_text("dent 7.0 mm")
    expect(page.locator("#yield")).to_have_text("33.3%")
    expect(page.locator("#waiting")).to_have_text("1")


def recover_from_a_fault(shift):
    shift.in_demo_panel("camera error")
    shift.inspect("good")
    shift.shows("FAULT")
    expect(shift.page.locator("#signal")).to_contain_text("Camera: reports a fault")
    expect(shift.page.locator("#signal")).to_contain_text("Clear the fault, then press reset")
    expect(shift.page.locator("#health .bad")).to_have_text("Camera: Fault")
    shift.look("live-fault")
    shift.in_demo_panel("Clear all")
    shift.press("Reset")
    expect(shift.page.locator("#state")).to_have_text("Idle")
    shift.says("#signal", "Not judged. The camera had a fault")
    expect(shift.page.locator("#signal")).not_to_contain_text("reset")
    # As if the request had to queue behind pictures: the stop also goes by the page's open link.
    shift.page.route("**/api/commands/stop", lambda route: route.abort())
    shift.button("Stop").tap()
    shift.shows("Stopped")
    shift.press("Reset")
    shift.inspect("good")
    shift.shows("OK")


def review_and_label(shift):
    page = shift.page
    page.get_by_role("link", name="demo visitor").click()
    page.locator("#add-user [name=name]").fill("Ann")
    page.locator("#add-user [name=role]").select_option("quality")
    page.locator("#add-user [name=password]").fill(PASSWORD)
    page.locator("#add-user [data-repeat]").fill(PASSWORD)
    shift.button("Add user").click()
    expect(page.locator("[data-user=ann]")).to_be_visible()
    shift.look("access")
    shift.button("Sign out").click()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    page.get_by_role("link", name="Review").tap()
    shift.look("queue")
    page.get_by_role("link", name="Begin with the oldest").tap()
    page.get_by_role("link", name="Sign in to decide").tap()
    shift.sign_in("ann", "a wrong guess")
    expect(page.locator("#toast")).to_contain_text("wrong")
    shift.sign_in("Ann ")
    shift.button("nw-north").tap()
    views = {v["name"]: v for v in page.request.get(f"{api(shift)}/views").json()}
    draw_on_one_view_and_see_it_on_the_other(shift, views)
    page.get_by_role("button", name="Defect confirmed").tap()
    page.get_by_role("button", name="Accept").tap()
    expect(page.locator("#toast")).to_contain_text("a reason to reject")
    page.get_by_label("Reason").fill(MARKUP)
    shift.look("review")
    shift.button("Save labels").tap()
    expect(page.locator("#toast")).to_contain_text("Labels saved")
    with page.expect_popup() as opened:
        page.evaluate("void window.open(location.href)")
    stale = opened.value
    expect(stale.locator("#label-state")).to_contain_text("Saved")
    page.bring_to_front()
    page.get_by_label("Reason").press("Enter")
    page.keyboard.press("r")
    expect(page.locator("main")).to_contain_text("Nothing waits for review")
    stale.get_by_role("button", name="Dust").tap()
    stale.get_by_role("button", name="Accept").tap()
    expect(stale.locator("#toast")).to_contain_text("already rejected")
    stale.close()

    (entry,) = training_data(*labelled_inspections(*[shift.cell.data_dir] * 2)).entries
    labelled = entry.source.load()
    assert (entry.defect, sorted(labelled.masks)) == ("scratch", ["scratch"])
    row, column = np.argwhere(labelled.masks["scratch"]).mean(axis=0)
    assert (column / 4 - 150, 110 - row / 4) == pytest.approx(DRAWN_MM, abs=1)
    assert labelled.masks["scratch"].sum() / 16 == pytest.approx(20 * 20, rel=0.15)


def api(shift):
    return f"{shift.cell.address}/api/inspections/3"


def draw_on_one_view_and_see_it_on_the_other(shift, views):
    page = shift.page

    def in_view(name, points_mm):
        return project(np.array(views[name]["image_from_face"]), np.array(points_mm, float))

    # The homographies are right if they put the part's hole where the pictures show it.
    for number, name in enumerate(views):
        if views[name]["layers"]:
            jpeg = np.frombuffer(page.request.get(f"{api(shift)}/views/{number}/2").body(), "u1")
            grey = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
            around = np.array([(0, 0), (9, 0), (-9, 0), (0, 9), (15, 0), (-15, 0), (0, 15)])
            x, y = in_view(name, around + HOLE_MM).round().astype(int).T
            assert (grey[y, x] < 50).tolist() == [True] * 4 + [False] * 3

    shift.button("Copy masks").tap()
    page.get_by_label("Kind of flaw").select_option("scratch")
    shift.button("Outline").tap()
    square = in_view("nw-north", np.array([(-10, -10), (10, -10), (10, 10), (-10, 10)]) + DRAWN_MM)
    for number, corner in enumerate(square.tolist()):
        page.mouse.move(*page.evaluate(ON_SCREEN, corner))
        if number == 0:
            page.mouse.down()
    page.mouse.up()
    shift.button("Erase").tap()
    page.touchscreen.tap(*page.evaluate(ON_SCREEN, in_view("nw-north", (-88, 22)).tolist()))
    expect(page.locator("#views .label")).to_have_count(3)

    shift.button("nw-west").tap()
    box = page.locator("#stage .label").evaluate(
        "path => { const { x, y, width, height } = path.getBBox(); return [x, y, width, height] }"
    )
    corners = in_view("nw-west", np.array([(-10, -10), (10, -10), (10, 10), (-10, 10)]) + DRAWN_MM)
    assert box == pytest.approx([*corners.min(axis=0), *np.ptp(corners, axis=0)], abs=4)


def look_back(shift):
    page = shift.page
    page.get_by_role("link", name="History").tap()
    expect(page.locator("tbody tr")).to_have_count(5)
    shift.look("history")
    page.get_by_label("Verdict").select_option("REVIEW")
    shift.button("Search").tap()
    expect(page.locator("tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        shift.button("Export CSV").tap()
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["recipe"], row["review_decision"], row["review_reason"]) == (
        "door",
        "reject",
        MARKUP,
    )

    page.locator("tbody a").tap()
    for text in (MARKUP, "not released", "mv_unet", "7.2", "Result to DEMO-MES"):
        expect(page.locator("aside")).to_contain_text(text)
    expect(page.locator("aside img")).to_have_count(0)
    shift.says("#result .what", "Dent")
    shift.button("Camera views").tap()
    expect(page.locator("#stage .label")).to_have_count(1)
    whole = page.locator("#stage").get_attribute("viewBox")
    page.locator(".finding").tap()
    expect(page.locator("#stage")).not_to_have_attribute("viewBox", whole)
    shift.button("Curvature map").tap()
    shift.look("part")

    for path in ("/review/1", "/parts/1"):
        shift.open(path)
        for text in ("inspects 97%", "front/edge-margin", "limits: bump, 7.0 mm, 12 µm high"):
            expect(page.locator("aside")).to_contain_text(text)
    expect(page.locator("tr", has_text="mv_unet")).to_contain_text("measures within its limit")
    expect(page.locator("tr", has_text="gauge")).to_contain_text("48%")
    expect(page.locator("aside .bad")).to_have_count(0)
    shift.look("part-tolerated")

    shift.open("/parts/4")
    shift.says("#result", "Not judged")
    shift.button("Camera views").tap()
    expect(page.locator("#stage-note")).to_contain_text("No frame was stored")
    shift.look("part-error")
    page.get_by_role("link", name="Trends").tap()
    expect(page.locator(".chart")).to_have_count(3)
    expect(page.locator(".heat .cell")).to_have_text("2")
    expect(page.locator(".pareto", has_text="stopped the cell")).to_contain_text("camera")
    shift.look("trends")
    shift.open("/api")
    shift.look("api")


def reject_the_passed_part_on_the_table(shift):
    def decide(**wish):
        address = f"{shift.cell.address}/api/inspections/5/review"
        return shift.page.request.post(address, data=wish | {"reason": "Seen"}, headers=CHANGE)

    shift.open("/")
    shift.shows("OK")
    rejection = decide(decision="reject").json()["review"]
    shift.shows("NOK")
    expect(shift.page.locator("#signal")).to_contain_text("A reviewer has rejected it")
    assert decide(decision="accept", overrules=rejection["id"]).ok


def lose_the_daemon(shift):
    shift.open("/")
    shift.shows("OK")
    shift.cell.process.send_signal(signal.SIGSTOP)
    try:
        shift.shows("No connection")
        expect(shift.page.locator("#last")).to_be_hidden()
        shift.look("live-lost")
        shift.page.unroute("**/api/commands/stop")
        shift.button("Stop").tap()
        expect(shift.page.locator("#toast")).to_contain_text("The stop is not confirmed")
    finally:
        shift.cell.process.send_signal(signal.SIGCONT)
    expect(shift.page.locator("#signal-word")).not_to_have_text("No connection")
    shift.cell.process.terminate()
    assert shift.cell.process.wait(PATIENCE_S) == 0
    shift.shows("No connection")
