import json
import math
import shutil
import sqlite3
from dataclasses import replace
from datetime import timedelta

import pytest

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.inspection.capture import CannotInspect
from cell.inspection.judgement import RULES_VERSION
from cell.records.errors import StorageError
from cell.records.reader import Search
from cell.records.record import record_to_json
from tests.support.paths import ROOT
from tests.support.stored_parts import (
    begin,
    make_bundle,
    make_capture,
    make_judgement,
    make_recipe,
    open_store,
    review,
    run_part,
)


def test_a_record_holds_what_was_judged(store, setup, bundle):
    record = run_part(store, setup, "NOK", ["dent", "scratch"])
    line = json.loads(json.dumps(record_to_json(record), allow_nan=False))

    assert record.outcome.defects == make_judgement("NOK", ["dent", "scratch"]).defects
    assert [defect["kind"] for defect in line["defects"]] == ["dent", "scratch"]
    assert (line["id"], line["verdict"], line["views"], line["cycle_s"]) == (1, "NOK", 1, 1.5)
    assert line["simulated"] is True
    assert line["time"] == "2027-03-04T06:07:08.000009+01:00"
    assert line["part_id"] == "8370_2027_03_04_06_07_08_000000001"
    assert line["bundle_sha256"] == bundle.sha256
    assert line["pictures"] == {"top": f"{line['path']}/top.jpg"}
    assert record.pictures["top"].read_bytes() == b"jpeg"


@pytest.mark.parametrize(
    ("kind", "height_um"), [("bump", 41.5), ("crater", -12.0), ("stain", None)]
)
def test_a_measured_flaw_keeps_its_kind_and_signed_height(store, setup, kind, height_um):
    judgement = make_judgement("NOK", [kind])
    flaw = replace(judgement.defects[0], model="gauge", height_um=height_um)
    started = begin(store, setup)
    store.finish(started, replace(judgement, defects=(flaw,), tolerated=(flaw,)), 1)
    (record,) = store.records.search(Search(kind=kind))
    assert record.outcome.defects == record.outcome.tolerated == (flaw,)
    assert record_to_json(record)["rules_version"] == RULES_VERSION


def test_generated_ids_stay_unique_when_the_clock_steps_back_across_a_restart(store, setup, clock):
    first = run_part(store, setup, "NOK")
    store.close()
    with open_store(store.data_dir, clock) as again:
        second = run_part(again, setup)
    assert second.started_at == first.started_at
    assert second.part_id != first.part_id
    assert (second.verdict, second.attempt) == ("OK", 1)


@pytest.mark.parametrize(
    "part_id", ["../../x", "'; DROP TABLE inspections; --", "007", "a\0b", "Tür/№", "x" * 3000]
)
def test_a_part_id_is_only_text(store, setup, part_id):
    first = run_part(store, setup, part_id=part_id)
    second = run_part(store, setup, part_id=f" {part_id}\r\n")
    assert (first.part_id, second.part_id, second.attempt) == (part_id, part_id, 2)
    assert first.path == store.data_dir / "inspections/2027-03-04" / f"00000001-{first.uid[:8]}"


def test_undecodable_text_does_not_cost_the_outcome(store, setup):
    record = store.abort(begin(store, setup, "A\udcff"), "camera", "cannot read \udcfe.png", 1)
    assert (record.part_id, record.outcome.reason) == (r"A\udcff", r"cannot read \udcfe.png")


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([("OK", [], None)], "OK"),
        ([("NOK", ["dent"], None)], "REVIEW"),
        ([("NOK", ["dent"], "accept")], "REVIEW"),
        ([("NOK", ["dent"], None), ("OK", [], None), ("ERROR", [], None)], "REVIEW"),
        ([("REVIEW", [], None)], "REVIEW"),
        ([("REVIEW", [], "accept")], "OK"),
        ([("REVIEW", [], "accept reject")], "REVIEW"),
        ([("REVIEW", [], "reject accept")], "OK"),
        ([("OK", [], "reject")], "REVIEW"),
        ([("ERROR", [], None)], "OK"),
        ([("ERROR", ["dent"], None)], "REVIEW"),
    ],
)
def test_retesting_does_not_wash_a_part_clean(store, setup, history, expected):
    for verdict, kinds, decisions in history:
        earlier = run_part(store, setup, verdict, kinds, "P1")
        for decision in (decisions or "").split():
            review(store, earlier, decision)

    assert run_part(store, setup, part_id="P2").verdict == "OK"
    retest = run_part(store, setup, part_id="P1", destinations=["mes"])

    assert (retest.verdict, retest.judged, retest.attempt) == (expected, "OK", len(history) + 1)
    assert store.outbox.next_pending("mes").payload["verdict"] == expected


def test_the_retest_rule_softens_no_verdict(store, setup):
    verdicts = ["NOK", "NOK", "ERROR", "REVIEW"]
    assert [run_part(store, setup, v, part_id="P").verdict for v in verdicts] == verdicts


def test_the_first_outcome_stands(store, setup):
    started = begin(store, setup, destinations=["mes"])
    stopped = store.abort(started, "stop", "Stopped", 1)
    store.add_capture(started, make_capture())

    assert store.finish(started, make_judgement("NOK"), 2) == stopped
    assert store.abort(started, "door", "Door opened", 3) == stopped
    assert len(store.outbox.of_inspection(started.id)) == 1


def test_ok_needs_every_view_on_disk(store, bundle):
    two_sides = store.keep(make_recipe(faces=["top", "bottom"]), None, bundle)
    record = run_part(store, two_sides)
    assert (record.verdict, record.outcome.error_code) == ("ERROR", "frames_not_stored")


def test_a_number_that_is_not_finite_is_never_ok(store, setup):
    uncovered = replace(make_judgement(), uncovered_mm2={"top": math.inf})
    for judgement in (make_judgement(score=math.nan), uncovered):
        started = begin(store, setup)
        store.add_capture(started, make_capture())
        record = store.finish(started, judgement, 1)
        assert (record.verdict, record.outcome.error_code) == ("ERROR", "not_finite")


def test_a_number_that_is_not_finite_washes_no_defect_away(store, setup):
    spoilt = make_judgement("NOK", ["dent"], score=math.nan)
    assert store.finish(begin(store, setup, "P-1"), spoilt, 1).verdict == "ERROR"
    assert run_part(store, setup, part_id="P-1").verdict == "REVIEW"


def test_unusable_frames_are_stored_with_their_cause(store, setup):
    error = CannotInspect("dark", "The frame is dark", "Check the LCD")
    outcome = store.finish(begin(store, setup), error, 1).outcome
    assert (outcome.verdict, outcome.error_code, outcome.interrupted) == ("ERROR", "dark", False)
    assert outcome.reason == "The frame is dark. Check the LCD"


def test_the_next_daemon_ends_an_unfinished_part_and_reports_it(store, setup, clock):
    started = begin(store, setup, "P1", ["mes", "mqtt"])
    store.close()
    clock.now += timedelta(hours=1)
    with open_store(store.data_dir, clock) as again:
        (record,) = again.recovered
        messages = again.outbox.of_inspection(started.id)
    assert (record.verdict, record.part_id, record.cycle_s) == ("ERROR", "P1", None)
    assert [(m.destination, m.id, m.payload["verdict"]) for m in messages] == [
        ("mes", record.uid, "ERROR"),
        ("mqtt", record.uid, "ERROR"),
    ]
    with open_store(store.data_dir) as third:
        assert third.recovered == []


def test_the_next_part_ends_one_left_open(store, setup):
    abandoned = begin(store, setup)
    begin(store, setup)
    assert store.records.get(abandoned.id).outcome.error_code == "outcome_not_stored"


def test_two_daemons_cannot_share_a_folder(store, setup):
    started = begin(store, setup)
    with pytest.raises(StorageError, match=r"in use by another daemon \(process \d+\)"):
        open_store(store.data_dir)
    assert store.records.unfinished() == [started.id]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE inspections SET verdict = 'OK'",
        "UPDATE outcomes SET reason = ''",
        "UPDATE reviews SET decision = 'reject'",
        "UPDATE audit SET actor = 'nobody'",
        *(f"DELETE FROM {t}" for t in ("inspections", "outcomes", "reviews", "audit", "outbox")),
    ],
)
def test_history_cannot_be_rewritten(store, setup, statement):
    review(store, run_part(store, setup, "NOK", destinations=["mes"]), "accept")
    with (
        store.records.database.reading() as sql,
        pytest.raises(sqlite3.IntegrityError, match=r"final|append-only|kept"),
    ):
        sql.execute(statement)


def test_hashes_follow_content_and_not_location(store, setup, bundle, tmp_path):
    assert store.keep(make_recipe(models="/elsewhere"), None, bundle) == setup
    retrained = store.keep(make_recipe(), None, make_bundle(bundle.folder, b"better"))
    assert retrained.recipe_sha256 == setup.recipe_sha256
    assert (setup.recipe.models / "view.onnx").read_bytes() == b"weights"
    assert (retrained.recipe.models / "view.onnx").read_bytes() == b"better"


def test_a_bundle_that_changes_under_the_copy_is_not_kept(store, bundle):
    make_bundle(bundle.folder, b"half written")
    with pytest.raises(StorageError, match="changed while"):
        store.keep(make_recipe(), None, bundle)
    assert list((store.data_dir / "bundles").iterdir()) == []


def test_a_damaged_copy_of_a_bundle_is_made_anew(store, setup, bundle):
    (setup.recipe.models / "view.onnx").write_bytes(b"rot")
    store.keep(make_recipe(), None, bundle)
    assert (setup.recipe.models / "view.onnx").read_bytes() == b"weights"


def test_a_part_is_refused_before_the_disk_is_full(tmp_path, bundle, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with open_store(tmp_path / "data", min_free_mb=100) as store:
        setup = store.keep(make_recipe(), None, bundle)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=400e6))
        assert store.room_for_parts(setup) == 2
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=101e6))
        with pytest.raises(StorageError, match="too full"):
            begin(store, setup)
        assert store.records.unfinished() == []


@pytest.mark.parametrize("name", ["painted-panel", "brushed-plate"])
def test_the_example_documents_are_kept_exactly(store, bundle, name):
    config = ROOT / "config"
    recipe = load_document(config / f"recipes/{name}.yaml", Recipe)
    calibration = load_document(config / "sim-calibration.yaml", Calibration)
    kept = store.keep(recipe, calibration, bundle)
    assert kept.calibration == calibration
    assert kept.recipe.model_copy(update={"models": recipe.models}) == recipe
