"""Rows that change after they were stored are named, release nothing and clear no retest."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from cell.qualification.ledger import Checked, Ledger
from cell.records import backup as backups
from cell.records import chain, database, durable
from cell.records.audit import read_audit
from cell.records.errors import StorageError
from cell.records.export import as_csv
from cell.records.labels import FaceLabels, read_labels, write_labels
from cell.records.reader import Records, Search
from cell.records.reviews import ReviewRefused
from cell.records.verification import database_problems
from cell.web.part_report import part_report
from cell.web.routes.inspections import details_of
from tests.cell.records.test_backup import problems
from tests.support import stored_parts as parts
from tests.support.program import invoke
from tests.support.stored_parts import MORNING, alter

DENT = FaceLabels("dent", {"dent": np.eye(3) > 0}, None, "a test")
GOOD = FaceLabels(None, {}, None, "a test")
WIPE = ";".join(
    [
        "DELETE FROM inspections WHERE id = {0}",
        *(
            f"DELETE FROM {table} WHERE inspection_id = {{0}}"
            for table in ("starts", "captures", "outcomes", "defects", "kept_frames", "outbox")
        ),
    ]
)


@pytest.fixture
def data(store, setup):
    """Part A failed, B passed and was then rejected by a person, and C passed and then failed."""
    failed = parts.run_part(store, setup, "NOK", ["dent"], "A", ["mes"])
    write_labels(failed.path, "top", DENT)
    parts.review(store, parts.run_part(store, setup, part_id="B"), "reject")
    parts.run_part(store, setup, part_id="C")
    parts.run_part(store, setup, "NOK", ["dent"], "C")
    assert problems(store.data_dir) == []
    return store.data_dir


def verified(data, *options):
    done = invoke("verify", "--data-dir", data, "--json", *options)
    *found, counts = map(json.loads, done.stdout.splitlines())
    assert done.exit_code == (2 if found else 0)
    return [each["problem"] for each in found], counts.get("head")


@pytest.mark.parametrize(
    ("table", "named"),
    [
        *((table, "Inspection 1 ") for table in ("inspections", "starts", "outcomes")),
        *((table, "Inspection 1 ") for table in ("captures", "defects", "setups")),
        ("reviews", "Review 1 "),
        ("labels", "Labelling 1 "),
        ("audit", "Audit entry 1 "),
        ("chain", "link 1"),
    ],
)
def test_a_change_to_any_column_is_named(data, table, named):
    """So a column that a later migration adds must be chained too."""
    changes = {"TEXT": "'x'", "BLOB": "x'00'", "INTEGER": "99", "REAL": "0.125"}
    allowed = {"verdict": "'ERROR'", "decision": "'accept'"}
    with closing(sqlite3.connect(":memory:")) as sql, Records.open(data) as records:
        with records.database.reading() as stored:
            stored.backup(sql)
        for (name,) in sql.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'trigger'"
        ).fetchall():
            sql.execute(f"DROP TRIGGER {name}")
        columns = sql.execute(f"PRAGMA table_info({table})").fetchall()
        key = "inspection_id" if table in ("starts", "outcomes", "captures", "defects") else "id"
        for _, column, kind, *_ in columns:
            if (table, column) != ("setups", "recipe"):  # Inspections have their own copy.
                value = allowed.get(column, changes[kind])
                sql.execute(f"UPDATE {table} SET {column} = {value} WHERE {key} = 1")
                assert any(named in each for each in chain.all_alterations(sql)), column
                sql.rollback()
        assert list(chain.all_alterations(sql)) == []


@pytest.mark.parametrize(
    ("part_id", "change", "named"),
    [
        ("A", "UPDATE inspections SET verdict = 'OK' WHERE id = 1", "Inspection 1 was altered"),
        (
            "A",
            "UPDATE inspections SET verdict = 'OK' WHERE id = 1; DELETE FROM defects "
            "WHERE inspection_id = 1; UPDATE outcomes SET judged = 'OK' WHERE inspection_id = 1",
            "Inspection 1 was altered",
        ),
        (
            "A",
            "INSERT INTO reviews VALUES (NULL, 1, 0, 'quality', 'accept', 'fine')",
            "Review 2 is not in the chain",
        ),
        ("B", "UPDATE reviews SET decision = 'accept'", "Review 1 was altered"),
        ("B", "UPDATE reviews SET inspection_id = 1", "Review 1 was altered"),
        ("B", "DELETE FROM reviews", "Review 1 was removed"),
        ("C", "UPDATE inspections SET part_id = 'D' WHERE id = 4", "Inspection 4 was altered"),
        ("C", WIPE.format(4), "Inspection 4 was removed"),
    ],
)
def test_a_hidden_rejection_releases_nothing(store, setup, data, part_id, change, named):
    under_way = parts.begin(store, setup, part_id)
    store.add_capture(under_way, parts.make_capture())
    alter(data, change)
    assert [each for each in verified(data, "--last=0")[0] if each.startswith(named)]

    attempts = list(store.records.search(Search(part_id)))
    report = part_report(store.records, attempts, MORNING)
    assert ("Released" in report, named in report) == (False, True)
    details = details_of(store.records, attempts[-1])
    assert (details.released, named in details.alterations[0]) == (False, True)

    retest = store.finish(under_way, parts.make_judgement(), 1)
    assert (retest.verdict, named in retest.outcome.reason) == ("ERROR", True)
    with pytest.raises(StorageError, match=named):
        parts.begin(store, setup, part_id)
    with pytest.raises(ReviewRefused, match=named):
        parts.review(store, retest, "accept")
    assert parts.run_part(store, setup, part_id="another").verdict == "OK"


def test_listings_mark_what_was_altered(store, data):
    alter(data, "UPDATE inspections SET verdict = 'OK' WHERE id = 1")
    alter(data, "UPDATE reviews SET reason = ''; UPDATE audit SET actor = 'x' WHERE id = 2")
    for command, marked in (("results", [1, 2]), ("audit", [2])):
        lines = invoke(command, "--data-dir", data).stdout.splitlines()
        assert [int(line.split()[0]) for line in lines if "ALTERED" in line] == marked
        found = map(json.loads, invoke(command, "--data-dir", data, "--json").stdout.splitlines())
        assert [each["id"] for each in found if each["altered"]] == marked
    rows = csv.DictReader(as_csv(store.records.search(Search())))
    assert [row["altered"] for row in rows] == ["True", "True", "False", "False"]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE audit SET details_json = json_set(details_json, '$.passed', json('true'))",
        "UPDATE audit SET action = 'reset'",
        "DELETE FROM audit",
    ],
)
def test_a_failed_reference_check_cannot_be_hidden(store, change):
    ledger = Ledger(store.records)
    failure = {"passed": False, "problems": ["missed"], "runs": [], "reference_parts": {}}
    ledger.append(Checked(recipe="plate", fingerprint={}, camera="real", **failure), "a", MORNING)
    alter(store.data_dir, change)
    with pytest.raises(StorageError, match="Audit entry 1 was"):
        ledger.history("plate")


def test_a_removed_row_stays_missed_however_much_is_stored_after_it(store, setup, data):
    last = list(read_audit(store.records.database))[-1].id
    alter(data, f"{WIPE.format(4)}; DELETE FROM reviews; DELETE FROM audit WHERE id = {last}")
    before = list(database_problems(store.records))
    parts.review(store, parts.run_part(store, setup), "accept")
    assert (len(before), list(database_problems(store.records))) == (3, before)


def test_a_tail_that_is_cut_off_with_its_links_leaves_a_gap(store, setup, data):
    alter(data, f"{WIPE.format(4)}; DELETE FROM chain WHERE subject = 'outcome' AND row_id = 4")
    assert problems(data) == ["The chain has lost link 10"]
    parts.run_part(store, setup)
    assert problems(data) == ["The chain has lost link 10"]


def test_only_a_head_kept_elsewhere_shows_a_chain_that_was_made_anew(store, setup, data, tmp_path):
    _, head = verified(data)
    parts.run_part(store, setup)
    backups.back_up(data, tmp_path / "backup", MORNING)
    found, later_head = verified(data, "--head", head)
    assert (found, later_head != head) == ([], True)

    alter(data, "UPDATE reviews SET decision = 'accept'; DELETE FROM chain")
    alter(data, "DELETE FROM sqlite_sequence WHERE name = 'chain'")
    with store.records.database.transaction("forge") as sql:
        chain.link_all(sql)
    assert verified(data)[0] == []
    (problem,) = verified(data, "--head", head)[0]
    assert f"lacks the head {head}" in problem
    with pytest.raises(StorageError, match="holds records that this data folder lacks"):
        backups.back_up(data, tmp_path / "backup", MORNING)
    assert "64 characters" in invoke("verify", "--data-dir", data, "--head=abc").stderr


def test_an_altered_database_replaces_no_backup(data, tmp_path):
    backups.back_up(data, tmp_path / "backup", MORNING)
    alter(data, "UPDATE reviews SET decision = 'accept'")
    with pytest.raises(StorageError, match="Review 1 was altered"):
        backups.back_up(data, tmp_path / "backup", MORNING)
    assert problems(tmp_path / "backup") == []
    alter(tmp_path / "backup", "DELETE FROM reviews")
    (problem,) = backups.restore(tmp_path / "backup", tmp_path / "new", parts.Clock()).problems
    assert "Review 1 was removed" in problem


@pytest.mark.parametrize(
    "change",
    [
        lambda top: top.write_text(json.dumps(json.loads(top.read_text()) | {"defect": None})),
        lambda top: (mask := next(top.parent.glob("*.png"))).write_bytes(mask.read_bytes() + b"x"),
        lambda top: shutil.rmtree(top.parent),
        lambda top: shutil.copy(top, top.with_name("back.json")),
    ],
)
def test_labels_that_were_not_saved_by_the_cell_are_named(store, data, change):
    labels = store.records.get(1).path / "labels"
    change(labels / "top.json")
    (problem,) = problems(data)
    assert problem.startswith(f"The labels in {labels}")


def test_a_backup_has_the_labels_of_its_moment(store, data, tmp_path, monkeypatch):
    backup = tmp_path / "backup"
    first, second = store.records.load([1, 2])

    def after_more_labelling(*arguments, **options):
        patch.undo()
        for record in (first, second):
            write_labels(record.path, "top", GOOD)
        return durable.copy_tree(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(durable, "copy_tree", after_more_labelling)
        assert backups.back_up(data, backup, MORNING).problems == []
    assert read_labels(backup / first.path.relative_to(data), "top").defect == "dent"
    assert not (backup / second.path.relative_to(data) / "labels").exists()
    assert backups.back_up(data, backup, MORNING).problems == problems(backup) == []
    assert read_labels(backup / first.path.relative_to(data), "top") == GOOD


def test_the_upgrade_chains_what_was_stored_but_vouches_for_no_contradiction(store, data):
    store.close()
    parts.rewrite_in_format(data, 4)
    alter(data, "UPDATE inspections SET verdict = 'OK' WHERE id = 4")
    contradicted = ["Inspection 4 was altered after it was stored"]
    assert verified(data) == (contradicted, None)
    assert invoke("migrate", "--data-dir", data).exit_code == 0
    assert verified(data)[0] == contradicted

    alter(data, "UPDATE outcomes SET score = 9 WHERE inspection_id = 1; DELETE FROM reviews")
    alter(data, "DELETE FROM audit WHERE id = 1")
    next(data.glob("inspections/*/*/labels/top.json")).unlink()
    named = ["Inspection 1 ", "Inspection 4 ", "Review 1 ", "Audit entry 1 ", "The labels in"]
    assert all(map(str.startswith, found := verified(data)[0], named))
    assert len(found) == len(named)


def test_an_upgrade_that_fails_while_chaining_changes_nothing(store, data, monkeypatch):
    store.close()
    parts.rewrite_in_format(data, 4)
    with monkeypatch.context() as patch:
        patch.setattr(chain, "head", lambda sql: sql.execute("SELECT * FROM absent"))
        with pytest.raises(StorageError, match="absent"):
            parts.open_store(data)
    with closing(sqlite3.connect(data / database.FILE_NAME)) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (4,)
    parts.open_store(data).close()
    assert problems(data) == []


def test_a_part_takes_as_many_steps_however_long_the_chain_is(store, setup, data):
    def steps_of_a_part(part_id):
        steps = []
        with store.records.database.reading() as sql:
            sql.set_progress_handler(lambda: steps.append(1), 1)
            parts.run_part(store, setup, "NOK", ["dent"], part_id, ["mes"])
            sql.set_progress_handler(None, 1)
        return len(steps)

    counts = [steps_of_a_part(f"D{number:02}") for number in range(20)]
    assert counts[-1] <= counts[2]
