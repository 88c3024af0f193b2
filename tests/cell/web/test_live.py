"""The Live page and the frame of every page in Chromium, on a bad day."""

import signal
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from cell.records.audit import read_audit
from cell.records.reader import Records
from tests.cell.web.browser import Person
from tests.cell.web.cells import running, wait_for
from tests.support.line_peers import free_port

pytestmark = pytest.mark.acceptance

LONG_NAME = "maximiliane.oberhuber-lindqvist@plant.example"
ENGINEERS_PAGES = ["Set-up", "Limits", "Models"]


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with running(tmp_path_factory.mktemp("live"), "demo") as cell:
        for name, role in [("olga", "operator"), ("otto", "operator"), (LONG_NAME, "quality")]:
            cell.add_user(name, role)
        yield cell


def at_a_ready_cell(page, cell, name):
    person = Person(page, cell, name)
    person.open("/")
    with cell.client() as client:
        wait_for(client, lambda state: state["state"] != "Clearing")
    person.unload()
    person.shows("Ready")
    return person


def audited(cell, action):
    with Records.open(cell.data_dir) as records:
        return [entry.actor for entry in read_audit(records.database, action=action)]


def test_the_header_offers_each_person_their_pages_and_fits(page, cell):
    def offered():
        return page.locator("nav a:visible").evaluate_all(
            "links => links.map((a) => a.text.trim())"
        )

    olga = Person(page, cell)
    olga.open("/history")
    assert offered()[4:] == ENGINEERS_PAGES
    olga = at_a_ready_cell(page, cell, "olga")
    assert len(offered()) == 4
    olga.lose_session()
    expect(page.get_by_role("link", name="Sign in")).to_be_visible()
    expect(page.locator("#user")).to_be_hidden()
    olga.button("Start").tap()
    olga.sign_in(LONG_NAME)
    olga.says("#user", LONG_NAME)
    assert offered()[4:] == ENGINEERS_PAGES
    # As wide as it gets, with many parts waiting for review.
    badge = {"id": "", "hidden": False, "textContent": "128"}
    page.evaluate("(badge) => waiting.after(Object.assign(waiting.cloneNode(), badge))", badge)
    olga.look("header")


def test_signing_in_again_covers_no_verdict_and_starts_nothing(page, cell):
    olga = at_a_ready_cell(page, cell, "olga")
    olga.inspect("scratch")
    olga.shows("NOK")
    starts = audited(cell, "start")
    olga.lose_session()
    olga.button("Start").tap()
    olga.sign_in("olga", "a wrong guess")
    olga.says("#sign-in-refusal", "wrong")
    page.locator("#signal").click(trial=True)
    olga.look("live-sign-in")
    olga.sign_in("olga")
    expect(page.locator("#sign-in-panel")).to_have_count(0)
    page.wait_for_timeout(1000)
    olga.shows("NOK")
    assert audited(cell, "start") == starts

    olga.lose_session()
    page.get_by_label("Recipe").select_option("door")
    olga.button("Cancel").tap()
    olga.says("#toast", "Not done")
    page.get_by_label("Recipe").select_option("door")
    olga.sign_in("otto")
    expect(page.get_by_label("Recipe")).to_have_value("door")
    page.route("**/api/commands/stop", lambda route: route.abort())
    olga.button("Stop").tap()
    olga.shows("Stopped")
    page.wait_for_timeout(500)
    assert audited(cell, "stop")[-1] == audited(cell, "recipe_chosen")[-1] == "otto"


def test_a_slow_start_is_sent_once_and_loses_to_another_person_s_stop(page, new_page, cell):
    olga = at_a_ready_cell(page, cell, "olga")
    otto = at_a_ready_cell(new_page(), cell, "otto")
    page.wait_for_timeout(500)
    starts = audited(cell, "start")
    with olga.slow_reply("**/api/commands/start") as held:
        olga.button("Start").tap()
        expect(olga.button("Start")).to_be_disabled()
        olga.button("Start").tap(force=True)
        otto.unload()
    olga.says("#toast", "has changed")
    olga.shows("Ready")
    expect(olga.button("Start")).to_be_enabled()
    assert (len(held), audited(cell, "start")) == (1, starts)


def test_back_shows_what_is_so_now_and_not_what_was_typed(page, new_page, cell):
    def as_a_page_that_takes_no_care(route):
        answer = route.fetch()
        route.fulfill(response=answer, body=answer.text().replace(' autocomplete="off"', ""))

    olga = at_a_ready_cell(page, cell, "olga")
    page.route("**/history", as_a_page_that_takes_no_care)
    olga.open("/history")
    page.get_by_label("Verdict").select_option("NOK")
    olga.open("/")
    page.go_back()
    page.wait_for_timeout(500)
    expect(page.get_by_label("Verdict")).to_have_value("")
    assert Person(new_page(), cell, "otto").api("put", "recipe", recipe="panel").ok
    page.go_back()
    expect(page.get_by_label("Recipe")).to_have_value("panel")


def test_a_stop_for_a_frozen_daemon_is_audited_when_it_thaws(page, cell):
    olga = at_a_ready_cell(page, cell, "olga")
    stops = audited(cell, "stop")
    cell.process.send_signal(signal.SIGSTOP)
    try:
        with page.expect_response("**/api/commands/stop") as answer:
            olga.button("Stop").tap()
        assert answer.value.status == 503
    finally:
        cell.process.send_signal(signal.SIGCONT)
    olga.shows("Stopped")
    page.wait_for_timeout(500)
    assert audited(cell, "stop") == [*stops, "olga"]


def test_the_cell_s_own_screen_shows_an_unjudged_part_after_a_crash(page, new_page, tmp_path):
    web = [f"web.address=127.0.0.1:{free_port()}", f"web.screen_port={(port := free_port())}"]
    web += ["web.host_names=[cell.example]", "simulation.time_scale=1"]
    with running(tmp_path, "demo", *web) as cell:
        cell.add_user("olga", "operator")
        screen = Person(page, replace(cell, address=f"http://127.0.0.1:{port}"), "olga")
        office = Person(new_page(), cell, "olga")
        for each in (screen, office):
            each.open("/")
        screen.shows("Stopped")
        screen.press("Reset")
        screen.inspect("good")
        screen.shows("Inspecting")
        part_id = page.locator("#signal-part").inner_text()
        cell.process.kill()
        screen.shows("No connection")
    with running(tmp_path, "demo", *web):
        screen.shows("Stopped")
        screen.says("#unjudged", f"Not judged: {part_id}")
        expect(page.get_by_role("link", name="Sign in")).to_be_visible()
        screen.look("live-unjudged")
        office.says("#state", "Signed out")
        expect(office.page.locator("#user")).to_be_hidden()
        assert office.api("get", "live").status == 401
        office.look("signed-out")
        office.sign_in("olga")
        office.says("#unjudged", part_id)


def test_the_demo_shows_what_was_chosen_and_keeps_a_verdict(page, tmp_path):
    with running(tmp_path, "demo", only_loads=False) as cell:
        visitor = Person(page, cell)
        page.goto(cell.printed(r"http\S+#\S+"))
        visitor.button("Demo").tap()
        page.get_by_label("The simulated operator presses start").tap()
        expect(page.locator("#automatic")).not_to_be_checked()
        expect(visitor.button("Start")).to_be_enabled()
        visitor.unload()
        visitor.shows("Ready")
        visitor.button("scratch").tap()
        visitor.says("#demo-state", "Next part: scratch")
        visitor.look("demo")
        visitor.press("Start")
        visitor.shows("NOK")
        visitor.button("arm error").tap()
        visitor.button("camera error").tap()
        visitor.button("Close").tap()
        visitor.says("#demo-state", "Injected: arm error, camera error")
        visitor.shows("FAULT")
        visitor.button("Details").tap()
        visitor.says("#health-in-full", "Not checked")
        visitor.look("live-details")
        visitor.in_demo_panel("Clear all")
        visitor.press("Reset")
        visitor.inspect("dent")
        visitor.shows("NOK")
        page.wait_for_timeout(2500)
        expect(page.locator("#signal-word")).to_have_text("NOK", timeout=1)
        visitor.look("live-kept")
        visitor.button("Next part").tap()
        visitor.shows("Ready")
