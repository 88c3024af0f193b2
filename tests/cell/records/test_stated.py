"""Wherever a stored verdict goes, it says what was not inspected, and which way relief stands."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from cell.inspection.judgement import Verdict
from cell.records.export import as_csv
from cell.records.reader import Records
from cell.web.part_report import part_report
from tests.support import stored_parts as parts
from tests.support.program import invoke

CURVE = "curved-1 (99,000 mm²): by <eye>"


@pytest.fixture
def passed(store, bundle):
    """A bottle whose cap is 1% of it, with a bump that is within its limit."""
    setup = store.keep(parts.make_bottle_recipe(), None, bundle)
    started = parts.begin(store, setup, "B-1", destinations=["mqtt"])
    for capture in (replace(parts.make_capture(), view=None), parts.make_capture()):
        store.add_capture(started, capture)
    (bump,) = parts.make_judgement("OK", ["bump"]).defects
    judged = replace(parts.make_judgement(), tolerated=(replace(bump, height_um=12.0),))
    record = store.finish(started, judged, 1)
    assert record.verdict is Verdict.OK
    return record


def test_the_report_says_in_its_headline_how_little_was_inspected(store, passed):
    page = part_report(store.records, [passed], parts.MORNING)
    assert "Passed by the cell.\n  <b>The recipe inspects 1% of" in page
    for fact in ("curved-1", "99,000.0 mm²", "by &lt;eye&gt;", "limits: bump, 7.0 mm, 12 µm high"):
        assert fact in page


def test_messages_carry_share_and_exclusions_and_so_do_reviews(store, passed):
    parts.review(store, passed, "reject")
    result, review = (each.payload for each in store.outbox.of_inspection(passed.id))
    for payload in (result, review):
        assert payload["inspected_share"] == 0.01
        reasons = [(each["name"], each["because"]) for each in payload["exclusions"]]
        assert reasons == [("curved-1", "by <eye>"), ("underside", "on the table")]


def test_the_listing_gives_the_share_and_then_the_exclusions(store, passed):
    listed = invoke("results", "--data-dir", store.data_dir)
    assert "1%  simulated; Within limits: bump, 7.0 mm, 12 µm high" in listed.stdout
    assert CURVE in listed.stderr


def test_the_export_adds_its_columns_after_those_that_readers_know(passed):
    dent = replace(passed.outcome.tolerated[0], height_um=-30.0, depth_um=30.0)
    failed = replace(passed, outcome=replace(passed.outcome, defects=(dent,)))
    headings, row = csv.reader(io.StringIO("".join(as_csv([failed]))))
    added = ["defect_height_um", "inspected_share", "exclusions", "altered"]
    first = headings.index("bundle_sha256") + 1
    assert headings[first : first + 4] == added
    assert all(heading.startswith("paint_") for heading in headings[first + 4 : -2])
    assert headings[-2:] == ["local_time", "review_local_time"]
    assert (row[first : first + 2], row[first + 2].startswith(CURVE)) == (["-30.0", "0.01"], True)


def test_a_damaged_recipe_leaves_the_verdict_readable_and_the_share_unknown(store, passed):
    with closing(sqlite3.connect(store.data_dir / "records.sqlite3")) as sql, sql:
        triggers = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?"
        for (name,) in sql.execute(triggers, ["documents"]).fetchall():
            sql.execute(f"DROP TRIGGER {name}")
        sql.execute("UPDATE documents SET json = replace(json, '99000', '9')")
    with Records.open(store.data_dir) as records:
        record = records.get(passed.id)
    assert (record.verdict, record.inspected.share) == (Verdict.OK, None)


def test_judging_a_stored_part_again_states_them_too(passed):
    as_json, as_text = (invoke("inspect", passed.path, *more) for more in (["--json"], []))
    assert (json.loads(as_json.stdout)["inspected_share"], CURVE in as_text.stderr) == (0.01, True)
