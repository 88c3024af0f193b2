"""`cell outbox`, and the messages of `cell demo`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cell.records.audit import read_audit
from cell.records.outbox import DeliveryState
from tests.support.example_daemons import make_panel_bundle, use_script
from tests.support.line_peers import Mes, free_port, item
from tests.support.program import invoke
from tests.support.stored_parts import make_bundle, make_recipe, open_store, rejected, run_part

DEMO = "demo --parts 1 --fast --json --models panel"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_panel_bundle(tmp_path / "panel")
    use_script(monkeypatch.setattr)


@pytest.fixture
def store():
    """Held open, as by a running daemon. Messages 1 and 3 are rejected, and 4 waits."""
    with open_store(Path("cell-data")) as store:
        setup = store.keep(make_recipe(), None, make_bundle(Path("bundle")))
        for verdict, part_id in [("OK", "A"), ("NOK", "A"), ("OK", "B\x1b[2J"), ("OK", "C")]:
            run_part(store, setup, verdict, part_id=part_id, destinations=["mes"])
        for sequence in (1, 3):
            store.outbox.note_attempt(sequence, DeliveryState.REJECTED, "unknown\nstation")
        store.outbox.note_attempt(2, DeliveryState.DELIVERED)
        yield store


def cell(line):
    return invoke(*line.split())


def listed(line="outbox"):
    objects = map(json.loads, cell(f"{line} --json").stdout.splitlines())
    return [(each["sequence"], each["state"]) for each in objects]


def test_undelivered_messages_are_listed_as_plain_text(store):
    result = cell("outbox")
    assert len(result.stdout.splitlines()) == 4
    assert r"B\x1b[2J" in result.stdout
    assert r"unknown\nstation" in result.stdout
    assert result.stderr == "mes: 1 pending, 2 rejected\n"
    assert listed() == [(1, "rejected"), (3, "rejected"), (4, "pending")]
    assert listed("outbox --rejected") == [(1, "rejected"), (3, "rejected")]


def test_an_old_ok_is_not_resent_after_that_parts_nok_unless_asked(store):
    result = cell("outbox --resend-all")
    assert (result.exit_code, "message 1 was followed by 2" in result.stderr) == (2, True)
    assert listed() == [(1, "rejected"), (3, "pending"), (4, "pending")]
    assert listed("outbox --resend 1 --outdated") == [(1, "pending")]
    audited = read_audit(store.records.database, action="message_resent")
    assert [entry.details["message"] for entry in audited] == [3, 1]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--resend 3 --resend 2", "message 2 is delivered"),
        ("--resend 9", "no message 9"),
        ("--data-dir lost --resend-all", "holds no records"),
    ],
)
def test_bad_input_changes_nothing(store, options, problem):
    result = cell(f"outbox {options}")
    assert (result.exit_code, problem in result.stderr) == (2, True)
    assert len(rejected(store.outbox, "mes")) == 2


def test_the_demos_own_mes_gets_its_telegrams_and_never_those_of_a_real_one(store):
    store.close()
    result = cell(DEMO)
    part_id = json.loads(result.stdout)["part_id"]
    (shown,) = (line for line in result.stderr.splitlines() if "MES received" in line)
    assert shown == f"MES received telegram 5: {part_id}  result 1  nioBits 0"
    assert listed() == [(1, "rejected"), (3, "rejected"), (4, "pending")]


def test_the_demo_waits_for_a_named_mes_and_keeps_what_it_cannot_deliver():
    first = cell(f"{DEMO} --set outbox.drain_s=0.2 --set mes.address=127.0.0.1:{free_port()}")
    assert (first.exit_code, listed()) == (0, [(1, "pending")])
    assert "messages_kept_for_next_start" in first.stderr
    mes = Mes(b"", b"garbled")
    with asyncio.Runner() as runner:
        runner.run(mes.plug())
        loop = runner.get_loop()
        with ThreadPoolExecutor() as beside:
            beside.submit(loop.run_forever)
            try:
                second = cell(f"{DEMO} --set mes.address={mes.address}")
            finally:
                loop.call_soon_threadsafe(loop.stop)
        runner.run(mes.unplug())
    a, b = (json.loads(result.stdout)["uid"] for result in (first, second))
    assert [item(telegram, "messageId") for telegram in mes.telegrams] == [a, a, a, b]
    assert ("MES received" in second.stderr, listed()) == (False, [])
