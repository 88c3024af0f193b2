import csv
import json
import os
import pwd
import shlex
import threading
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from threadpoolctl import threadpool_info

from cell.evaluation import offline
from cell.evaluation.priority import NICENESS
from tests.cell.cli.test_inspect import run_part, use_red_spotter
from tests.support import stored_parts as parts
from tests.support.program import invoke

SHIFTS = """
recipes: [recipe.yaml]
camera: {driver: simulated}
keyboard: true
storage: {data_dir: cell-data}
production:
  shifts:
    - {name: early, start: 06:00, end: 14:00}
    - {name: night, start: 22:00, end: 6:00}
"""


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Held as by a running daemon, with parts at 06:07, 15:07, 00:07 and 09:07."""
    monkeypatch.chdir(tmp_path)
    use_red_spotter(monkeypatch)
    clock, bundle = parts.Clock(), parts.make_bundle(tmp_path / "bundle")
    with parts.open_store(Path("cell-data"), clock) as store, pytest.MonkeyPatch.context() as env:
        env.setenv("TZ", "CET-1")
        time.tzset()
        for kind, part_id in [("bad", "P"), ("good", "P"), ("good", "=Tür"), ("bad", "Q")]:
            run_part(store, bundle, kind, part_id=part_id, stop=part_id == "Q")
            clock.now += timedelta(hours=9)
        yield store
    time.tzset()


def cell(command, status=0):
    result = invoke(*shlex.split(command))
    assert result.exit_code == status, result.output
    return result


def lines(command, *keys, status=0):
    found = map(json.loads, cell(f"{command} --json", status).stdout.splitlines())
    return [tuple(line.get(key) for key in keys) for line in found]


def save_recipe(**changes):
    recipe = parts.make_recipe(**changes).model_dump(mode="json", exclude_defaults=True)
    Path("recipe.yaml").write_text(yaml.safe_dump(recipe))


def test_a_review_shows_in_the_queue_the_results_and_the_audit_trail():
    assert lines("review", "id") == [(2,)]
    cell("review 2 --accept 'reworked \x1b[2J'")
    account = pwd.getpwuid(os.getuid()).pw_name
    assert lines("review", "id") == []
    assert f"accepted by {account}" in cell("results").stdout
    assert lines("audit --last 1", "actor", "action") == [(account, "review")]
    assert "\x1b" not in cell("audit --action REVIEW").stdout
    refusal = cell("review 2 --reject no", 2).stderr
    assert ("already accepted" in refusal, "add --overrule" in refusal) == (True, True)
    cell("review 2 --reject no --overrule")


def test_a_part_s_serial_number_is_not_taken_for_an_inspection_s(store):
    run_part(store, parts.make_bundle(Path("bundle")), "good", part_id="2")
    assert "Give its inspection: 5" in cell("review 2 --accept dust", 2).stderr
    assert "is of part 'P', not of '2'" in cell("review 2 --part 2 --accept dust", 2).stderr
    assert lines("review", "id") == [(2,)]
    assert "inspection 2, of part P." in cell("review 2 --part P --accept dust").stderr


@pytest.mark.parametrize("command", ["results", "export", "yield"])
def test_a_name_that_is_not_in_the_records_gets_a_warning(command, store):
    recipe = store.records.get(1).recipe
    assert f"Did you mean {recipe}?" in cell(f"{command} --recipe {recipe}s").stderr
    assert "warning" not in cell(f"{command} --recipe {recipe.upper()}").stderr


def test_a_kind_is_found_as_the_pages_spell_it(store):
    setup = store.keep(parts.make_recipe(), None, parts.make_bundle(Path("bundle")))
    record = parts.run_part(store, setup, "NOK", ["lack_of_paint"], "R")
    assert lines("results --kind 'Lack of paint'", "id") == [(record.id,)]
    assert "Did you mean lack_of_paint?" in cell("results --kind lack-of-pain").stderr


def test_verify_reads_the_runs_of_known_parts_too():
    with parts.open_store(Path("cell-data/trials")) as trials:
        record = run_part(trials, parts.make_bundle(Path("bundle")), "good")
    assert lines("verify", "inspections", "problems") == [(5, 0)]
    record.pictures["top"].unlink()
    assert "top.jpg is missing" in cell("verify", 2).stdout


def test_yield_by_shift_leaves_out_no_part():
    Path("cell.yaml").write_text(SHIFTS)
    command = "yield --config cell.yaml --since 2027-03-04 --until 2027-03-05"
    assert lines(command, "shift", "since", "first_passes", "first_pass_yield") == [
        ("early", "2027-03-04T06:00:00+01:00", 1, 0),
        (None, "2027-03-04T14:00:00+01:00", 0, None),
        ("night", "2027-03-04T22:00:00+01:00", 1, 1),
        ("early", "2027-03-05T06:00:00+01:00", 0, None),
    ]
    assert "100.00%" in cell(command).stdout
    assert lines("yield --until 2027-03-05", "first_pass_yield") == [(0,), (1,)]


def test_exports_take_the_search_options():
    cell("export --out parts.CSV --verdict ok")
    with Path("parts.CSV").open(encoding="utf-8-sig", newline="") as file:
        assert [row["part_id"] for row in csv.DictReader(file)] == ["'=Tür"]
    assert [part["id"] for part in json.loads(cell("export --format json --part P").stdout)] == [
        1,
        2,
    ]


def test_a_report_covers_every_attempt():
    cell("report --id 1")
    (file,) = Path().glob("part-P-*.html")
    assert "Attempt 2 of 2" in file.read_text()


def test_backup_verify_and_restore(store):
    assert lines("backup saved", "inspections", "problems") == [(4, 0)]
    store.records.get(1).pictures["top"].unlink()
    assert "top.jpg is missing" in cell("verify", 2).stdout
    cell("verify --last 3")
    cell("restore saved --data-dir new")
    assert lines("verify --data-dir new", "inspections", "problems") == [(4, 0)]


def test_replay_lists_only_the_verdicts_that_flip():
    parts.make_bundle(Path("blind"), b"blind")
    keys = "id", "stored_verdict", "verdict"
    assert lines("replay", *keys) == []
    assert len(lines("replay --all", *keys)) == 3
    assert lines("replay --models blind", *keys) == [(1, "NOK", "OK")]
    summary = cell("replay --models blind").stderr
    for fact in (
        "1 of 3 verdicts",
        "1 NOK -> OK: would now be released",
        "1 that were interrupted",
    ):
        assert fact in summary

    save_recipe(models="blind")
    assert lines("replay --recipe recipe.yaml", *keys) == [(1, "NOK", "OK")]
    assert lines("replay --recipe recipe.yaml --stored-models", *keys) == []


def test_a_shadow_follows_the_cell_at_low_priority_and_skips_what_it_cannot_keep_up_with(
    store, monkeypatch
):
    bundle, inspector, seen = parts.make_bundle(Path("bundle")), offline.PartInspector, set()
    arrivals = [["bad"], [], ["bad", "good", "bad"]]

    def noting_priority(*args):
        threads = {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
        seen.add((os.getpriority(os.PRIO_PROCESS, threading.get_native_id()), *threads))
        return inspector(*args)

    def produce(_):
        if not arrivals:
            raise KeyboardInterrupt
        for kind in arrivals.pop(0):
            run_part(store, bundle, kind)

    parts.make_bundle(Path("blind"), b"blind")
    monkeypatch.setattr(offline, "PartInspector", noting_priority)
    monkeypatch.setattr(offline, "time", SimpleNamespace(sleep=produce))
    assert lines("replay --models blind --shadow", "id", "verdict") == [(1, "OK")]
    done = cell("replay --models blind --follow --last 2 --json")
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == [5, 8]
    assert "2 of 4 verdicts would flip" in done.stderr
    assert "1 that were skipped" in done.stderr
    assert seen == {(min(19, os.nice(0) + NICENESS), 1)}


def test_replay_judges_by_the_candidate_and_leaves_out_the_views_that_it_drops(store):
    record = run_part(store, parts.make_bundle(Path("bundle")), "good", "bad")
    save_recipe(faces=["top"])
    assert lines("replay --recipe recipe.yaml", "id", "verdict") == [(record.id, "OK")]


def test_replay_never_calls_a_part_unchanged_that_it_could_not_judge(store):
    next(store.records.get(1).path.glob("frames/*.png")).unlink()
    assert "1 that could not be replayed" in cell("replay", 2).stderr
    save_recipe(lights=[{"name": "white", "kind": "white", "exposure_us": 99}])
    assert "need new frames" in cell("replay --recipe recipe.yaml", 2).stderr


def test_the_benchmark_fills_a_sound_database():
    assert len(lines("bench records --inspections 1000 --folder .", "cpu_ms")) == 11
    command = "--data-dir made-up-1000"
    assert len(lines(f"results {command} --part 8370_2027_03_04_06_07_08_000000499", "id")) == 2
    assert lines(f"yield {command} --since 2027-03-04 --until 2027-03-04", "ok") == [(777,)]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("review 2", "either --accept"),
        ("review 2 --accept a --reject b", "either --accept"),
        ("review 2 --accept ''", "reason must have"),
        ("review 9 --reject no", "No inspection 9"),
        ("review P --accept a", "is a part's ID. Give its inspection: 1 or 2"),
        ("review 0_2 --accept a", "not an inspection's ID"),
        ("report 1", "write --id 1"),
        ("export --out parts.ods", "neither .xlsx, .csv nor .json"),
        ("export --out absent/parts.csv", "cannot write"),
        ("export --out cell-data/records.sqlite3 --format csv", "inside the data folder"),
        ("report nobody", "no verdict on part 'nobody'"),
        ("report --id 99999999999999999999", "no verdict on inspection"),
        ("yield --since 9999-01-01", "years 1970"),
        ("yield --config absent.yaml", "absent.yaml"),
        ("replay --part nobody", "no stored part could be compared"),
        ("replay --models absent", "absent"),
        ("backup bundle", "not empty"),
        ("backup bundle/view.onnx", "Cannot back up"),
        ("restore absent --data-dir new", "not a complete backup"),
        *((f"{c} --data-dir absent", "holds no records") for c in ("audit", "verify", "backup b")),
    ],
)
def test_bad_input_is_named(command, message):
    assert message in cell(command, 2).stderr
