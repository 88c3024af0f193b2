"""History, Trends, a reviewer's decision and Access, in Chromium."""

import csv
import shutil
import zipfile
from datetime import datetime, time, timedelta

import pytest
from playwright.sync_api import expect

from cell.records.accounts import Accounts, password_matches
from cell.records.audit import read_audit
from cell.records.outbox import Outbox
from cell.records.reader import Records
from cell.records.reviews import Reviews
from tests.cell.web.browser import Person
from tests.cell.web.cells import PASSWORD, running
from tests.support import stored_parts as parts

pytestmark = pytest.mark.acceptance

DAY = datetime.combine(datetime.now().astimezone().date() - timedelta(days=3), time()).astimezone()
SHIFTS = "[{name: early, start: '06:00', end: '14:00'}, {name: late, start: '14:00', end: '22:00'}]"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Three days ago, 120 parts went through two shifts. Every other one was a reject."""
    folder, clock = tmp_path_factory.mktemp("records"), parts.Clock()
    with parts.open_store(folder / "data", clock) as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(folder / "photographs"))
        for number in range(1, 121):
            clock.now = DAY + timedelta(hours=6, minutes=7 * number)
            judged = ("NOK", ["dent", "scratch"]) if number % 2 else ("OK", [])
            parts.run_part(store, setup, *judged, f"Lot-{number:04d}", ["mes"] * (number == 1))
        store.outbox.note_attempt(1, "rejected", "No such order")
        shutil.rmtree(store.records.get(2).frames_folder)
        clock.now -= timedelta(days=9)
        waiting = [parts.run_part(store, setup, "REVIEW", ["dent"]) for n in range(9)]
    with running(folder, "run", "keyboard=false", f"production.shifts={SHIFTS}") as cell:
        cell.waiting = waiting
        for name in ("ann", "bob"):
            cell.add_user(name, "admin")
        yield cell


@pytest.fixture
def ann(page, cell):
    return Person(page, cell, "ann")


@pytest.fixture
def bob(new_page, cell):
    return Person(new_page(), cell, "bob")


def follow(person, name):
    person.page.get_by_role("link", name=name, exact=True).first.tap()


def downloaded(person, name):
    with person.page.expect_download() as download:
        person.page.get_by_text(name, exact=True).tap()
    return download.value.path()


def exported_ids(person):
    lines = downloaded(person, "CSV").read_text("utf-8-sig").splitlines()
    return [int(row["id"]) for row in csv.DictReader(lines)]


def scan(person, code):
    with person.page.expect_navigation():
        person.page.keyboard.type(f"{code}\n")


def test_history_finds_counts_pages_and_exports_what_it_lists(ann):
    page = ann.page
    ann.open("/history")
    scan(ann, "lot-")
    ann.says("#matches", "1–50 of 120 inspections")
    page.get_by_label("Defect").select_option("scratch")
    ann.button("Search").tap()
    ann.says("#matches", "1–50 of 60")
    expect(page.locator("tbody tr").first).to_contain_text("scratch, 7.0 mm")
    ann.look("history")
    follow(ann, "Older")
    ann.says("#matches", "51–60 of 60")
    assert exported_ids(ann) == list(range(1, 121, 2))
    with zipfile.ZipFile(downloaded(ann, "Export spreadsheet")) as book:
        assert book.read("xl/worksheets/sheet1.xml").count(b">Lot-") == 60
    follow(ann, "Newer")
    ann.says("#matches", "1–50 of 60")
    page.get_by_label("Verdict").focus()
    scan(ann, "18")
    ann.look("history-none")
    follow(ann, "Search for the ID alone")
    expect(page.locator("tbody a")).to_have_text(["Lot-0018"])


def test_after_back_filters_match_their_data(ann):
    page = ann.page
    ann.open("/history?verdict=NOK")
    page.get_by_label("Verdict").select_option("REVIEW")
    assert len(exported_ids(ann)) == 60
    ann.button("Search").tap()
    ann.says("#matches", "9 inspections")
    page.go_back()
    ann.says("#matches", "of 60")
    expect(page.get_by_label("Verdict")).to_have_value("NOK")
    ann.open("/trends?span=week")
    page.get_by_label("Span").select_option("hour")
    expect(page.get_by_label("Which")).to_be_visible()
    page.go_back()
    ann.says("main", "120")
    expect(page.get_by_label("Span")).to_have_value("week")


def test_trends_states_its_span_goes_to_any_shift_and_is_read_by_touch(ann):
    page = ann.page
    ann.open("/trends?span=shift")
    ann.says("#span", "so far")
    loads = []
    page.on("request", lambda request: request.is_navigation_request() and loads.append(request))
    page.get_by_label("Last day").focus()
    page.keyboard.type(f"{DAY:%m%d%Y}", delay=30)
    page.wait_for_timeout(200)
    assert loads == []
    page.keyboard.press("Enter")
    ann.says("#span", f"Shift late: {DAY:%a %-d %b %Y}, 14:00–22:00")
    follow(ann, "Earlier")
    ann.says("#span", "Shift early")
    expect(page.locator(".figure b").first).to_have_text("68")
    page.locator(".chart .period").nth(1).tap()
    expect(page.locator(".reading").first).to_contain_text("07:00–08:00: 44.4%, 4 of 9")
    expect(page.locator(".reading").nth(1)).to_contain_text("07:00–08:00: mean 1.50 s")
    ann.look("trends")
    page.locator("svg.heat").tap()
    ann.says("svg.heat + .reading", "marked square: 68")
    page.get_by_label("Which").select_option(label="Shift late, 14:00–22:00")
    ann.says("#span", "Shift late")
    page.get_by_label("Last day").fill(f"{DAY - timedelta(days=1):%Y-%m-%d}")
    ann.says("main", "No inspections in this span")
    follow(ann, "Now")
    ann.says("#span", "so far")


def test_no_failure_or_link_leaves_the_station_or_names_its_folders(ann, cell):
    page = ann.page
    ann.open("/history")
    page.get_by_label("From").fill("0202-03-04T06:00")
    assert page.locator("#search :invalid").count() == 1
    page.evaluate("location.assign('/api/export?since=0202-03-04T06:00')")
    ann.says("main", "since: the year should be between 1971 and 2999")
    ann.look("error")
    ann.button("Back").tap()
    ann.says("#matches", "129")
    ann.open("/api")
    assert "openapi" in downloaded(ann, "Download the OpenAPI description").read_text()
    ann.look("api")
    ann.open("/review/2")
    ann.says("#stage-note", "is missing")
    assert str(cell.data_dir.parent) not in page.locator("main").inner_text()


def test_a_resent_message_is_followed_until_it_is_delivered(ann, cell):
    ann.open("/parts/1")
    ann.says("#delivery", "No such order")
    ann.button("Resend").tap()
    ann.says("#delivery", "Pending")
    with Records.open(cell.data_dir, writable=True) as records:
        Outbox(records.database).note_attempt(1, "delivered")
    ann.says("#delivery", "Delivered, 2 tries")
    expect(ann.page.locator("#delivery")).not_to_contain_text("No such order")


def test_the_arrows_keep_the_zoom_past_a_view_that_does_not_see_the_place(ann):
    (view,) = ann.api("get", "inspections/3/views").json()
    aside = {"name": "aside", "image_from_face": [[1, 0, 500], [0, 1, 0], [0, 0, 1]]}
    views = [view, view | aside, view | {"name": "again"}]
    ann.page.route("**/views", lambda route: route.fulfill(json=views))
    ann.open("/review/3")
    ann.says("#label-state", "Flaws drawn")
    stage = ann.page.locator("#stage")
    whole = stage.get_attribute("viewBox")
    ann.button("Zoom in").tap()
    zoomed = stage.get_attribute("viewBox")
    assert zoomed != whole
    for name, box in [("aside", whole), ("again", zoomed)]:
        ann.page.keyboard.press("ArrowRight")
        ann.says("#stage-note", name)
        expect(stage).to_have_attribute("viewBox", box)


@pytest.fixture
def part(cell):
    return cell.waiting.pop(0)


def reviews_of(cell, record):
    with Records.open(cell.data_dir) as records:
        history = Reviews(records).history(record.id)
    return [(each.reviewer, each.decision, each.reason) for each in history]


def press(person, *names):
    for name in names:
        person.page.get_by_role("button", name=name).tap()


def test_a_decision_is_confirmed_and_leads_on_only_in_the_queue(ann, cell):
    first, second = cell.waiting.pop(0), cell.waiting.pop(0)
    ann.open("/review")
    ann.look("queue")
    ann.page.locator(".tile", has_text=first.part_id).tap()
    ann.says("#label-state", "Flaws drawn")
    ann.look("review")
    for control in ("#save", "[data-key=n]", ".accept", ".reject"):
        expect(ann.page.locator(control)).to_be_in_viewport(ratio=1)
    press(ann, "More")
    expect(ann.page.get_by_role("heading", name="Findings")).to_be_in_viewport()
    for reason in ("Within limits", "Dust"):
        press(ann, reason, "Reject")
        ann.says("#toast", "a reason to accept")
    press(ann, "Accept")
    ann.says("#confirmation", f"previous part, {first.part_id}, is accepted and released")
    ann.says("h1", second.part_id)
    ann.says("#label-state", "Flaws drawn")
    ann.look("review-next")
    ann.open(f"/parts/{second.id}")
    follow(ann, "Review and label")
    expect(ann.page.locator("[data-key=n]")).to_have_count(0)
    press(ann, "Defect confirmed", "Reject")
    ann.says("#confirmation", "this part is rejected and not released")
    ann.says("h1", second.part_id)
    assert reviews_of(cell, first) == [("ann", "accept", "Dust")]


def test_the_slower_of_two_reviewers_sees_the_decision_and_may_overrule_it(ann, bob, cell, part):
    for each in (ann, bob):
        each.open(f"/review/{part.id}")
    # Bob's decision lands between Ann's check and her own.
    with ann.slow_reply("**/review") as held:
        press(ann, "Dust", "Accept")
        while not held:
            ann.page.wait_for_timeout(20)
        press(bob, "Defect confirmed", "Reject")
        bob.says("#confirmation", "rejected")
    ann.says("#standing", "Rejected by bob: Defect confirmed")
    ann.look("review-overtaken")
    ann.page.keyboard.press("a")
    ann.page.wait_for_timeout(300)
    assert len(reviews_of(cell, part)) == 1
    press(ann, "Overrule that decision", "Accept")
    ann.says("#confirmation", "accepted and released")
    press(bob, "Overrule that decision", "Defect confirmed", "Reject")
    bob.says("#standing", "Accepted by ann: Dust")
    assert [name for name, *_ in reviews_of(cell, part)] == ["bob", "ann"]


def test_a_decision_outlasts_its_session_and_a_slow_one_is_stored_once(ann, cell, part):
    ann.open(f"/review/{part.id}")
    ann.page.get_by_label("Reason").fill("Wiped off")
    ann.lose_session()
    press(ann, "Accept")
    ann.button("Cancel").tap()
    expect(ann.page.get_by_label("Reason")).to_have_value("Wiped off")
    press(ann, "Accept")
    expect(ann.page.locator("#sign-in-panel")).to_be_visible()
    with ann.slow_reply("**/review") as held:
        ann.sign_in("ann")
        expect(ann.page.locator("#sign-in-panel")).to_have_count(0)
        ann.says("#decision-state", "Storing")
        ann.page.locator(".accept").tap(force=True)
        ann.page.keyboard.press("a")
        ann.page.wait_for_timeout(300)
        assert reviews_of(cell, part) == []
        expect(ann.page.locator("#confirmation")).to_have_count(0)
    ann.says("#confirmation", "accepted")
    assert (len(held), reviews_of(cell, part)) == (1, [("ann", "accept", "Wiped off")])


def test_back_shows_the_stored_decision_and_stores_nothing(ann, cell, part):
    ann.open(f"/review/{part.id}?queue=1")
    press(ann, "Dust", "Accept")
    ann.says("#confirmation", "previous part")
    ann.says("#label-state", "Flaws drawn")
    ann.page.go_back()
    ann.says("#standing", "Accepted by ann: Dust")
    ann.page.keyboard.press("a")
    press(ann, "Overrule that decision")
    expect(ann.page.get_by_label("Reason to overrule")).to_have_value("")
    assert len(reviews_of(cell, part)) == 1


@pytest.fixture
def user(cell, request):
    cell.add_user(name := f"user{request.node.location[1]}", "operator")
    return name


def account(cell, name):
    with Records.open(cell.data_dir) as records:
        return Accounts(records.database).get(name)


def opened(person, user, change):
    row = person.page.locator(f"[data-user={user}]")
    row.get_by_role("button", name=f"{change}…").tap()
    return row


def test_a_role_changes_only_on_its_button_and_a_password_is_typed_twice(ann, cell, user):
    ann.open("/access")
    opened(ann, user, "Role").get_by_label("New role").press("ArrowDown")
    ann.page.wait_for_timeout(200)
    assert account(cell, user).role == "operator"
    ann.button("Change role").tap()
    ann.says("#toast", f"{user} has the role quality")
    ann.says("#audit", "old role operator role quality")
    row = opened(ann, user, "Password")
    expect(row.get_by_text("10 to 256 characters")).to_be_visible()
    row.get_by_label("New password").fill("a long new one")
    row.get_by_label("Repeat it").fill("a long new owe")
    ann.look("access")
    ann.button("Set password").tap()
    ann.says("#toast", "differ")
    row.get_by_label("Repeat it").fill("a long new one")
    ann.button("Set password").tap()
    ann.says("#toast", "has a new password")
    assert password_matches("a long new one", account(cell, user).password_hash)
    opened(ann, user, "Remove")
    ann.button("Remove user").tap()
    expect(row).to_have_count(0)


def test_two_admins_undo_nothing_unawares(ann, bob, cell, user):
    for each, role in [(ann, "quality"), (bob, "admin")]:
        each.open("/access")
        opened(each, user, "Role").get_by_label("New role").select_option(role)
    ann.button("Change role").tap()
    ann.says("#toast", "has the role quality")
    bob.button("Change role").tap()
    bob.says("#toast", "The role is now quality")
    assert account(cell, user).role == "quality"
    opened(bob, user, "Role").get_by_label("New role").select_option("admin")
    bob.button("Change role").tap()
    bob.says("#toast", "has the role admin")
    opened(ann, user, "Remove")
    ann.button("Remove user").tap()
    ann.says("#toast", "The role is now admin")


def test_a_new_user_outlasts_the_session_and_is_added_once(ann, cell):
    ann.open("/access")
    form = ann.page.locator("#add-user")
    for label, text in [("Name", "Cy"), ("Password", PASSWORD), ("Repeat it", PASSWORD)]:
        form.get_by_label(label).fill(text)
    ann.lose_session()
    ann.button("Add user").tap()
    expect(ann.page.locator("#sign-in-panel")).to_be_visible()
    with ann.slow_reply("**/api/users") as held:
        ann.sign_in("ann")
        expect(ann.page.locator("#sign-in-panel")).to_have_count(0)
        ann.button("Add user").tap(force=True)
        expect(ann.page.locator("#toast")).to_be_hidden()
    ann.says("#toast", "cy is added")
    expect(ann.page.locator("[data-user=cy]")).to_be_visible()
    assert len(held) == 1


def test_back_brings_no_stale_role_or_password(ann, bob, cell, user):
    ann.open("/access")
    opened(ann, user, "Role").get_by_label("New role").select_option("admin")
    ann.page.get_by_label("Current password").fill(PASSWORD)
    follow(ann, "History")
    ann.says("#matches", "inspections")
    assert bob.api("patch", f"users/{user}", role="quality").ok
    ann.page.go_back()
    expect(ann.page.get_by_label("Current password")).to_have_value("")
    expect(opened(ann, user, "Role").get_by_label("New role")).to_have_value("quality")
    with Records.open(cell.data_dir) as records:
        changes = read_audit(records.database, action="role_changed")
        assert [each.actor for each in changes if each.details["user"] == user] == ["bob"]
