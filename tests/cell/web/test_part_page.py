"""The part with its marks, in Chromium."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from cell.records.database import local_time
from drivers.sim.surface.finishes import PAINTS
from tests.cell.web import shown_parts as shown
from tests.cell.web.browser import Person
from tests.cell.web.cells import MARKUP, running
from tests.support import built_parts as built
from tests.support import stored_parts as parts
from tests.support.built_parts import Spot

pytestmark = pytest.mark.acceptance

BLOCK, PANEL = shown.block(), built.recipe_of([built.flat(shown.LIMITS)])
CROWD = [(-62, -42), (-51, -41), (-58, -31), (60, 40)]
BOXES = """nodes => nodes.map((node) => node.getBoundingClientRect())
    .map(({ left, top, right, bottom }) => [left, top, right, bottom])"""


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("shown"), {}
    with parts.open_store(folder / "data", local_time) as store:

        def keep(name, recipe, judgement):
            ids[name] = shown.stored(store, recipe, judgement, name).id

        for paint, albedo in PAINTS.items():
            spots = [*(Spot(at, width_mm=3) for at in CROWD), Spot((0, 0), width_mm=1)]
            keep(paint, PANEL, shown.judged(PANEL, *spots, colour=255 * np.array(albedo) ** 0.45))
        for raw_grey in (27, 167):
            lit = replace(shown.judged(PANEL, spots[0]), conditions={"brightness:white": raw_grey})
            keep(f"grey-{raw_grey}", PANEL, lit)
        on_block = [
            Spot((-38, 30, 24), width_mm=6, only_on=("back",)),
            Spot((10, 10, 30), width_mm=4, only_on=("under",)),
        ]
        keep("block", BLOCK, shown.judged(BLOCK, *on_block))
        keep("released", BLOCK, shown.as_released(shown.judged(BLOCK, on_block[0])))
        unseen = Spot((0, -49), width_mm=4, length_mm=30, only_on=("top",))
        keep("unseen", PANEL, shown.judged(PANEL, unseen=[unseen]))
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(folder / "photographs"))
        ids["stopped"] = store.abort(parts.begin(store, setup), "stopped", "Stopped", 1).id
        ids["markup"] = parts.run_part(store, setup, "NOK", [MARKUP]).id
    with running(folder, "run", "keyboard=false") as cell:
        cell.ids = ids
        yield cell


@pytest.fixture
def visitor(page, cell):
    return Person(page, cell)


def screen(page):
    return cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR).astype(int)


def green_in_the_scene(page):
    """The pixels of the flaws themselves, as x and y."""
    ((left, top, right, bottom),) = np.int_(page.locator(".scene").evaluate_all(BOXES))
    blue, green, red = np.moveaxis(screen(page)[top:bottom, left:right], 2, 0)
    return np.argwhere(green - np.maximum(red, blue) > 70)[:, ::-1] + (left, top)


def drag(page, across_px, down_px=0):
    touch = page.context.new_cdp_session(page)
    for kind, share in (("Start", 0), ("Move", 0.5), ("Move", 1), ("End", None)):
        at = [] if share is None else [{"x": 80 + share * across_px, "y": 200 + share * down_px}]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})


@pytest.mark.parametrize("paint", PAINTS)
def test_rejects_are_tagged_large_and_apart_and_no_mark_hides_a_flaw(visitor, cell, paint):
    visitor.open(f"/parts/{cell.ids[paint]}")
    page = visitor.page
    expect(page.locator(".over .callout")).to_have_count(len(CROWD))
    boxes = np.array(page.locator(".over .callout").evaluate_all(BOXES))
    assert (boxes[:, 3] - boxes[:, 1]).min() >= 24
    overlaps = ((boxes[:, None, :2] < boxes[:, 2:]) & (boxes[:, None, 2:] > boxes[:, :2])).all(2)
    assert overlaps.sum() == len(CROWD)
    marked = green_in_the_scene(page)
    page.locator(".over").evaluate("node => node.remove()")
    assert len(marked) == len(green_in_the_scene(page)) > 100


@pytest.mark.parametrize(("raw_grey", "shown_grey"), [(27, 38), (167, 216)])
def test_a_levelled_picture_is_shown_as_light_as_its_paint(visitor, cell, raw_grey, shown_grey):
    visitor.open(f"/parts/{cell.ids[f'grey-{raw_grey}']}")
    canvas = visitor.page.locator(".scene canvas[width]")
    middle = "(c) => c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data[0]"
    assert canvas.evaluate(middle) == pytest.approx(shown_grey, abs=4)


def test_a_solid_is_turned_to_its_worst_flaw_and_then_by_touch(visitor, cell):
    page = visitor.page
    visitor.open(f"/parts/{cell.ids['block']}")
    visitor.says(".words", "back, upper left, as seen from the front: 12 mm from the left")
    expect(page.locator(".over .callout")).to_have_text(["1 Inclusion", "2 Behind"])
    ring = np.reshape(page.locator(".over line.tone").evaluate_all(BOXES), (2, 2))
    assert green_in_the_scene(page).mean(axis=0) == pytest.approx(ring.mean(axis=0), abs=3)
    visitor.look("part-solid")

    drag(page, 380)
    expect(page.locator(".over .callout")).to_have_text(["1 Behind", "2 Behind"])
    assert not len(green_in_the_scene(page))
    page.locator(".finding").nth(1).tap()
    expect(page.locator(".buttons [aria-pressed=true]")).to_have_text("back")
    expect(page.locator(".over .callout").last).to_have_text("2 Inclusion")
    expect(page.locator(".close-up image")).to_have_attribute(
        "href", f"/api/inspections/{cell.ids['block']}/close-ups/2"
    )


def test_the_heat_map_lies_on_the_part_and_a_touch_reads_it(visitor, cell):
    page = visitor.page
    visitor.open(f"/parts/{cell.ids['block']}")
    expect(page.locator(".over .callout")).to_have_count(2)
    x, y = green_in_the_scene(page).mean(axis=0)
    visitor.button("Heat map, 30 days").tap()
    visitor.says(".legend", "3 defects")
    # The flaw lies at a square's edge.
    page.touchscreen.tap(x + 3, y - 3)
    visitor.says(".legend", "Here: 2")

    visitor.open("/trends?recipe=block")
    visitor.says("[data-heat]", "up to 2 in a square")
    expect(page.locator("svg.heat")).to_have_count(0)


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ("released", "From the face's picture"),
        ("unseen", "Lower middle"),
        ("stopped", "No picture was stored"),
        ("markup", MARKUP[1:]),
    ],
)
def test_any_outcome_shows(visitor, cell, part, words):
    visitor.open(f"/parts/{cell.ids[part]}")
    visitor.says("#result", words)
    visitor.look(f"part-{part}")


def test_a_result_that_could_not_be_fetched_is_asked_for_again(visitor, cell):
    page = visitor.page
    visitor.open(f"/parts/{cell.ids['stopped']}")
    visitor.says("#result", "No picture was stored")
    page.route("**/result", lambda route: route.abort(), times=1)
    show_as_live_does = """async (id) => {
        const { src } = document.querySelector("script[src$='part.js']");
        const { showResult } = await import(new URL("result.js", src));
        await showResult(document.getElementById("result"), id);
        return document.getElementById("result").textContent;
    }"""
    assert "does not answer" in page.evaluate(show_as_live_does, cell.ids["block"])
    visitor.says("#result .words", "back, upper left")


def test_the_routes_refuse_what_is_not_there(cell):
    paths = ["recipes/x/shape", "recipes/x/heat", "shapes/x", "inspections/99/result"]
    paths += ["inspections/1/close-ups/99", "inspections/1/unmarked/x"]
    with cell.client() as client:
        assert {client.get(f"/api/{path}").status_code for path in paths} == {404}
        for since in ("0001-01-01T00:00Z", "2027-01-01T00:00", "soon"):
            assert client.get("/api/recipes/block/heat", params={"since": since}).status_code == 422
