"""The API of a cell that others can reach: behind a name of its own, with TLS and no buttons."""

import asyncio
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from cell.records.audit import read_audit
from cell.records.reader import Records
from tests.cell.web.cells import MARKUP, PASSWORD, PATIENCE_S, running, wait_for
from tests.support.peers import require_peer
from tests.support.stored_parts import begin, make_bundle, make_recipe, open_store, run_part

OPEN_TO_ALL = {"post /api/commands/stop", "post /api/session", "delete /api/session"}
PAGES = ["/", "/history", "/review", "/review/1", "/parts/1", "/trends", "/access", "/api"]
SQUARE = {"kind": "scratch", "rings": [[(2, 2), (9, 2), (9, 9), (2, 9)]], "width": None}


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    require_peer(shutil.which("openssl"), "openssl")
    folder = tmp_path_factory.mktemp("api")
    request = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=cell"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True, capture_output=True)
    with open_store(folder / "data") as store:
        setup = store.keep(make_recipe(), None, make_bundle(folder / "photographs"))
        run_part(store, setup, "REVIEW", [MARKUP], part_id=MARKUP, destinations=["mes"])
        store.outbox.note_attempt(1, "rejected", MARKUP)
        for number in range(3):
            run_part(store, setup, "NOK", ["scratch"], part_id=f"P-{number}")
        store.abort(begin(store, setup, "P-2"), "stopped", "Stopped", 1)
    web = [f"web.tls_certificate={folder / 'cert'}", f"web.tls_key={folder / 'key'}"]
    web += ["web.host_names=[cell.example]", "web.allow_start=false", "keyboard=false"]
    with running(folder, "run", *web) as cell:
        cell.trust = ssl.create_default_context(cafile=folder / "cert")
        cell.screen = cell.printed(r"http://[\d.]+:\d+")
        yield cell


@pytest.fixture
def stranger(cell):
    with cell.client(verify=cell.trust) as client:
        yield client


def signed_in(role):
    @pytest.fixture(scope="module")
    def fixture(cell):
        cell.add_user(role, role)
        with cell.client(verify=cell.trust) as client:
            sign_in(client, role).raise_for_status()
            yield client

    return fixture


operator, quality, admin = map(signed_in, ["operator", "quality", "admin"])


def sign_in(client, name, password=PASSWORD):
    return client.post("/api/session", json={"name": name, "password": password})


def audited(cell, action):
    with Records.open(cell.data_dir) as records:
        return list(read_audit(records.database, action=action))


def follow(cell, client, origin=None):
    """Not the threaded client: its request can be lost while TLS 1.3 session tickets arrive."""
    cookies = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
    address = cell.address.replace("http", "ws") + "/api/live"
    headers = {"Cookie": cookies}
    return connect(address, ssl=cell.trust, origin=origin, additional_headers=headers, proxy=None)


def operations(client):
    for path, methods in client.get("/api/openapi.json").json()["paths"].items():
        names = defaultdict(lambda: 1, sequence=9, face="top", name="operator", command="start")
        address = path.format_map(names)
        yield from ((method, address) for method in methods)


async def test_nothing_but_stop_works_without_signing_in(cell, stranger, operator):
    answers = {f"{m} {at}": stranger.request(m, at).status_code for m, at in operations(operator)}
    assert len(answers) > 25
    assert {name for name, status in answers.items() if status != 401} == OPEN_TO_ALL
    for path in PAGES:
        assert stranger.get(path).headers["location"].startswith("/sign-in?next=")
    assert stranger.get("/api/openapi.json").status_code == 401
    async with follow(cell, stranger) as feed:
        with pytest.raises(ConnectionClosed, match="4401"):
            await ask(feed)


async def ask(feed):
    await feed.send("next")
    return await asyncio.wait_for(feed.recv(), PATIENCE_S)


def test_roles(operator, quality):
    def refused(client):
        changes = (each for each in operations(client) if "session" not in each[1])
        return {f"{m} {at}" for m, at in changes if client.request(m, at).status_code == 403}

    of_admin = {"get /api/users", "post /api/users"}
    of_admin |= {"patch /api/users/operator", "delete /api/users/operator"}
    of_quality = {"post /api/inspections/1/review", "put /api/inspections/1/labels/top"}
    of_quality |= {"post /api/messages/9/resend", "get /api/audit"}
    of_quality |= {"delete /api/inspections/1/labels/top"}
    steps = ("check", "stroke", "preview", "versions", "qualify", "use")
    of_quality |= {f"post /api/recipes/operator/limits/{step}" for step in steps}
    steps = ("good-parts", "learn", "train", "export", "uploads", "uploads/1", "known-parts")
    steps += ("replay", "activate", "roll-back", "bundles/1/shadow")
    of_quality |= {f"post /api/models/1/{step}" for step in steps}
    of_quality |= {"post /api/jobs/1/cancel", "post /api/batches/1/end", "post /api/known-parts"}
    of_quality |= {"get /api/exports/1", "put /api/uploads/1", "delete /api/models/1/bundles/1"}
    reads = ("models/1", "models/1/bundles/1/report", "good-parts/1/picture", "jobs", "jobs/1")
    reads += ("jobs/1/files/operator", "recipes/operator/limits", "recipes/operator/limits/shape")
    of_quality |= {f"get /api/{path}" for path in (*reads, "recipes/operator/limits/versions/1")}
    camera, exposures = "/api/setup/camera", "/api/setup/recipes/1/exposures"
    of_quality |= {f"post {camera}", f"put {camera}/1", f"delete {camera}/1", f"put {exposures}"}
    of_quality |= {f"post {camera}/1/search", f"post {exposures}/effect", f"post {exposures}/use"}
    of_quality |= {f"get {exposures}", f"get {exposures}/from-parts", "get /api/setup/calibration"}
    assert refused(operator) == of_admin | of_quality
    assert refused(quality) == of_admin


def test_a_browser_starts_nothing_by_default(operator):
    state = wait_for(operator, lambda state: state["state"] == "Stopped")
    seen = {name: state[name] for name in ("turn", "stamp_s")}
    answer = operator.post("/api/commands/reset", json=seen)
    assert (answer.status_code, "Only stop" in answer.text) == (409, True)
    assert operator.patch("/api/demo", json={}).status_code == 409


async def test_other_sites_and_names_are_refused(cell, operator):
    choice = {"json": {"recipe": "door"}}
    for origin in ("https://other.example", "null", "https://127.0.0.1:1"):
        assert operator.put("/api/recipe", headers={"Origin": origin}, **choice).status_code == 403
    plain = operator.build_request("PUT", "/api/recipe", **choice)
    del plain.headers["X-Cell-Station"]
    assert operator.send(plain).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        await follow(cell, operator, "https://other.example")
    for host, status in [("other.example", 400), ("[", 400), ("CELL.example:443", 200)]:
        assert operator.get("/sign-in", headers={"Host": host}).status_code == status
    assert operator.put("/api/recipe", content=b" " * 2_000_001).status_code == 413
    assert not audited(cell, "recipe_chosen")
    for use, status in [("image", 403), ("document", 200)]:
        fetch = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
        assert operator.get("/history", headers=fetch).status_code == status


def test_browsers_keep_scripts_but_no_page(operator):
    page = operator.get("/")
    script = operator.get(re.search(r"/static/\w{12}/shell.js", page.text)[0]).raise_for_status()
    assert "immutable" in script.headers["cache-control"]
    assert page.headers["cache-control"] == "no-store"


def test_the_cookie_is_kept_from_scripts_and_a_change_to_the_account_applies_at_once(
    admin, stranger
):
    user = {"name": "bo", "password": PASSWORD, "role": "quality"}
    admin.post("/api/users", json=user).raise_for_status()
    cookie = sign_in(stranger, "bo").headers["set-cookie"]
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    assert stranger.get("/api/audit").status_code == 200
    admin.patch("/api/users/bo", json={"role": "operator"})
    assert stranger.get("/api/audit").status_code == 403
    admin.patch("/api/users/bo", json={"password": "another long one"})
    assert stranger.get("/api/audit").status_code == 401
    assert admin.delete("/api/users/ADMIN").status_code == 409


def test_guessing_is_throttled_and_a_mistyped_name_is_not_recorded(cell, stranger):
    answers = [sign_in(stranger, "my secret") for _ in range(6)]
    assert [answer.status_code for answer in answers] == [403] * 5 + [429]
    assert {entry.actor for entry in audited(cell, "sign_in_failed")} == {"anonymous"}


def test_markup_stays_text(quality):
    for path in ("/history", "/review", "/review/1", "/parts/1", "/trends?until=2027-03-04"):
        page = quality.get(path).raise_for_status().text
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page
    for name in ("part", "kind", "recipe", "verdict", "since"):
        assert "<img src=x" not in quality.get("/history", params={name: f'">{MARKUP}'}).text


def test_history_pages_filters_and_exports(operator):
    def ids(**wanted):
        return [each["id"] for each in operator.get("/api/inspections", params=wanted).json()]

    assert ids(limit=2, verdict="") == [5, 4]
    assert ids(before=3, kind="scratch") == [2]
    assert ids(part=" P-1 ") == [3]
    assert ids(until="2027-01-01T00:00") == []
    assert (ids(part="p-"), ids(find="p-", verdict="NOK"), ids(find="02")) == (
        [],
        [4, 3, 2],
        [5, 4],
    )
    page = operator.get("/history?part=p-&verdict=NOK").text
    assert ("3 inspections" in page, 'name="find" value="p-"' in page) == (True, True)
    assert operator.get("/api/export?format=xlsx&find=p-").content.startswith(b"PK")
    exported = operator.get("/api/export?format=json").json()
    assert [each["id"] for each in exported] == [1, 2, 3, 4, 5]
    assert "P-0" in operator.get("/api/inspections/2/report").text


@pytest.mark.parametrize(
    "path",
    [
        *(f"/api/inspections/{id_}" for id_ in ("9" * 30, "-1", "99", "1/pictures/x")),
        *("/api/inspections/1/frames/0/9", "/api/inspections/1/frames/9/0"),
        *("/api/inspections?since=0001-01-01", "/api/trends?until=9999-12-31", "/trends?span=x"),
    ],
)
def test_a_bad_address_is_refused(operator, path):
    assert operator.get(path).status_code in (404, 422)


def test_a_failed_download_is_a_page_for_a_browser_and_json_for_a_program(operator, stranger):
    path, browsing = "/api/export?since=0202-03-04", {"Upgrade-Insecure-Requests": "1"}
    detail = "since: the year should be between 1971 and 2999"
    assert operator.get(path).json() == {"detail": detail}
    assert f"<p>{detail}</p>" in operator.get(path, headers=browsing).text
    answer = stranger.get("/api/export", headers=browsing | {"Referer": "/history"})
    assert answer.headers["location"] == "/sign-in?next=%2Fhistory"


@pytest.mark.parametrize(
    "query", ["span=shift", "span=hour&until=2027-03-04", "at=2027-03-04T07:00"]
)
def test_trends_states_its_span(operator, query):
    assert re.search(r'id="span">[^<]*\d \w{3} \d{4}', operator.get(f"/trends?{query}").text)


def test_a_stale_page_overrules_nobody(quality):
    def decide(decision, reason="looked", **more):
        wish = {"decision": decision, "reason": reason, **more}
        return quality.post("/api/inspections/2/review", json=wish)

    assert decide("accept", " ").status_code == 409
    first = decide("accept").json()
    assert (first["released"], first["verdict"]) == (True, "NOK")
    assert decide("reject").status_code == 409
    assert not decide("reject", overrules=first["review"]["id"]).json()["released"]
    assert decide("accept", overrules=first["review"]["id"]).status_code == 409


def test_a_reviewer_is_told_of_the_part_s_other_attempts_and_of_an_error(quality):
    rejection = {"decision": "reject", "reason": MARKUP}
    quality.post("/api/inspections/4/review", json=rejection).raise_for_status()
    page = quality.get("/review/5").text
    for text in ("was NOK: scratch, 7.0 mm", "Rejected by quality: &lt;img", "did not see all"):
        assert text in page


def test_a_photograph_is_labelled_in_pixels(quality):
    def label(defect, *shapes):
        drawing = {"defect": defect, "shapes": shapes}
        return quality.put("/api/inspections/3/labels/top", json=drawing).status_code

    assert label("dent", SQUARE) == 409
    assert label(None, SQUARE | {"rings": [[(900, 900), (909, 900), (909, 909)]]}) == 409
    assert label(None, SQUARE | {"kind": "../x"}) == 422
    assert quality.get("/api/inspections/3/labels").json() == {"top": None}
    assert label("scratch", SQUARE) == 204
    (shape,) = quality.get("/api/inspections/3/labels").json()["top"]["shapes"]
    assert set(map(tuple, shape["rings"][0])) == set(SQUARE["rings"][0])


def test_a_rejected_message_is_sent_again_once(quality):
    assert "data-resend" in quality.get("/parts/1").text
    assert [quality.post("/api/messages/1/resend").status_code for _ in "12"] == [204, 409]
    assert quality.get("/api/inspections/1").json()["messages"][0]["state"] == "pending"


async def test_a_page_that_asks_for_nothing_is_sent_nothing(cell, operator):
    async with follow(cell, operator) as stalled, follow(cell, operator) as lively:
        assert len({await ask(lively) for _ in range(3)}) == 3
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stalled.recv(), 0.1)


def test_stops_that_change_nothing_cannot_fill_the_audit_trail(cell, stranger, operator):
    wait_for(operator, lambda state: state["state"] == "Stopped")
    before = len(audited(cell, "stop"))
    assert stranger.post("/api/commands/stop").status_code == 204
    assert len(audited(cell, "stop")) == before


def test_the_cell_outlives_its_station_and_starts_another(cell, operator, stranger):
    before = wait_for(operator, lambda state: state["state"] == "Stopped")
    tasks = Path(f"/proc/{cell.process.pid}/task").glob("*/children")
    (station,) = (int(child) for task in tasks for child in task.read_text().split())
    os.kill(station, signal.SIGKILL)
    cell.printed("station_failed")
    sign_in(stranger, "operator").raise_for_status()
    assert wait_for(stranger, bool)["turn"] == before["turn"]


def test_a_second_cell_on_the_same_pc_takes_another_port(cell, tmp_path):
    with running(tmp_path, "demo") as second:
        assert second.address.rpartition(":")[2] != cell.address.rpartition(":")[2]
        socket.create_connection(("127.0.0.1", int(second.address.rpartition(":")[2]))).close()


def test_the_cell_s_own_screen_looks_without_a_password_but_changes_nothing(cell):
    with replace(cell, address=cell.screen).client() as screen:
        assert wait_for(screen, bool)["tile"]["word"]
        assert [screen.get(path).status_code for path in ("/", "/api/audit")] == [200, 401]
        changes = [(method, at) for method, at in operations(screen) if method != "get"]
        answers = {f"{m} {at}": screen.request(m, at).status_code for m, at in changes}
        assert {name for name, status in answers.items() if status != 401} == OPEN_TO_ALL
        for path in ("/api/models/panel", "/api/recipes/panel/limits", "/api/jobs"):
            assert screen.get(path).status_code == 401
        for path in ("/setup", "/limits", "/models", "/access"):
            assert screen.get(path).headers["location"].startswith("/sign-in?next=")
        assert screen.get("/api/live", headers={"Host": "cell.example"}).status_code == 401
