import errno
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from cell.records import database, lock
from cell.records.audit import append_audit, read_audit
from cell.records.errors import StorageError
from cell.records.reader import Records, Search
from cell.records.replay import StoredInspection
from cell.records.verification import database_problems
from tests.support.paths import ROOT
from tests.support.stored_parts import (
    MORNING,
    backlog,
    begin,
    make_capture,
    make_judgement,
    make_recipe,
    open_store,
    run_part,
)


def contents(path):
    return sorted(name.name for name in path.iterdir()) if path.is_dir() else path.read_bytes()


def files_of(data_dir):
    return {path: contents(path) for path in data_dir.rglob("*") if path.is_file()}


def test_every_file_and_name_is_synced_before_each_commit(store, bundle, monkeypatch):
    """A power cut keeps only what each file or folder held when it was last synced."""
    on_disk, fsync = {store.data_dir.stat().st_ino: contents(store.data_dir)}, os.fsync
    lost_at_commit = []

    def note_sync(descriptor):
        fsync(descriptor)
        on_disk[os.fstat(descriptor).st_ino] = contents(Path(f"/proc/self/fd/{descriptor}"))

    def cut_power_at_commit(statement):
        if statement == "COMMIT":
            paths = [store.data_dir, *store.data_dir.glob("[bi]*"), *store.data_dir.glob("*/**/*")]
            lost_at_commit.append(
                [p for p in paths if on_disk.get(p.stat().st_ino, []) != contents(p)]
            )

    monkeypatch.setattr(os, "fsync", note_sync)
    with store.records.database.reading() as sql:
        assert sql.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
        assert sql.execute("PRAGMA synchronous").fetchone()[0] == 2
        sql.set_trace_callback(cut_power_at_commit)
    record = run_part(store, store.keep(make_recipe(), None, bundle))

    assert lost_at_commit == [[], [], [], []]
    assert len(files_of(record.path)) == 3
    assert all(path.stat().st_ino in on_disk for path in files_of(record.path))


@pytest.mark.parametrize("kills", [60, pytest.param(1000, marks=pytest.mark.acceptance)])
def test_kill_9_at_any_moment_leaves_one_outcome_per_part(tmp_path, kills):
    trial = [sys.executable, "-m", "tests.cell.records.crash_trial", tmp_path, str(kills)]
    subprocess.run(trial, check=True, cwd=ROOT)
    promised = dict(line.split() for line in (tmp_path / "journal").read_text().splitlines())

    with open_store(tmp_path / "data") as store:
        records = {record.id: record for record in store.records.search(Search())}
        assert list(records) == list(range(1, len(records) + 1))
        assert store.records.unfinished() == []
        for id_, verdict in promised.items():
            assert verdict in {"started", records[int(id_)].verdict}
        for record in records.values():
            messages = store.outbox.of_inspection(record.id)
            assert [(m.destination, m.id, m.payload["verdict"]) for m in messages] == [
                (destination, record.uid, record.verdict) for destination in ("mes", "mqtt")
            ]
            captures = list(StoredInspection.load(store.records, record).captures())
            if record.verdict != "ERROR":
                taken = make_capture(record.id).frames["white"].pixels
                assert np.array_equal(captures[0].frames["white"].pixels, taken)
                assert record.pictures["top"].read_bytes() == b"jpeg"
        with store.records.database.reading() as sql:
            assert sql.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
    verdicts = Counter(record.verdict for record in records.values())
    assert min(verdicts["OK"], verdicts["NOK"], verdicts["ERROR"]) >= 3


def test_a_disk_that_fails_at_any_sync_stores_no_verdict_and_keeps_the_rest(
    store, setup, monkeypatch
):
    earlier = run_part(store, setup, "NOK", ["dent"])
    earlier_files, fsync = files_of(earlier.path), os.fsync
    problems = []
    for failing in count():
        calls = count()

        def fill_up(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fill_up)
        try:
            passed = run_part(store, setup, destinations=["mes"])
            break
        except StorageError as error:
            problems.append(str(error))

    first, *failed, last = store.records.search(Search())
    assert (first, last, files_of(earlier.path)) == (earlier, passed, earlier_files)
    assert len(problems) >= 9
    assert all("No space left on device. Free some space" in problem for problem in problems)
    assert {record.verdict for record in failed} == {"ERROR"}
    assert backlog(store.outbox) == {"mes": len(failed) + 1}


def test_a_verdict_whose_messages_do_not_fit_is_not_stored(store, setup):
    started = begin(store, setup, destinations=[f"station{n}" for n in range(50)])
    store.add_capture(started, make_capture())
    with store.records.database.reading() as sql:
        sql.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StorageError, match=r"store a verdict.* full\. Free some space"):
            store.finish(started, make_judgement(), 1)
        assert (store.records.get(started.id), backlog(store.outbox)) == (None, {})
        sql.execute("PRAGMA max_page_count = 1000")
    assert store.finish(started, make_judgement(), 1).verdict == "OK"
    assert len(backlog(store.outbox)) == 50


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript(script)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b"rubbish" * 999), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192]), "malformed"),
        (lambda path: path.write_bytes(b""), "missing or empty"),
        (Path.unlink, "missing or empty"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format 99.*newer version"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "not a cell's database"),
    ],
)
def test_a_database_that_cannot_be_trusted_is_refused_untouched(store, setup, damage, message):
    run_part(store, setup)
    store.close()
    damage(store.data_dir / database.FILE_NAME)
    before = files_of(store.data_dir)
    # Twice, since a refusal must let go of the lock.
    for _ in range(2):
        with pytest.raises(StorageError, match=message):
            open_store(store.data_dir)
    assert files_of(store.data_dir) == before
    with pytest.raises(StorageError, match=message):
        Records.open(store.data_dir)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE outcomes SET findings_json = '{'",
        "UPDATE outcomes SET findings_json = replace(findings_json, 'kind', 'kine')",
        "UPDATE outcomes SET judged = 'N0K'",
        "DELETE FROM starts",
    ],
)
def test_a_damaged_row_is_reported_and_not_skipped(store, setup, damage):
    run_part(store, setup, "NOK", ["dent"])
    run_sql(store.data_dir / database.FILE_NAME, f"DROP TRIGGER outcomes_are_final; {damage}")
    with pytest.raises(StorageError, match=r"a record is (damaged|incomplete).*backup"):
        list(store.records.search(Search()))


def test_a_migration_applies_whole_or_not_at_all(store, setup, tmp_path, monkeypatch):
    record = run_part(store, setup)
    store.close()
    migration = tmp_path / "9999_notes.sql"
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, migration])

    migration.write_text("CREATE TABLE notes (text); SELECT * FROM absent;")
    with pytest.raises(StorageError, match="absent"):
        open_store(store.data_dir)
    # A reader upgrades a copy, and would find `notes` there if half of the migration had stayed.
    with pytest.raises(StorageError, match="absent"):
        Records.open(store.data_dir)
    migration.write_text("CREATE TABLE notes (text);")
    open_store(store.data_dir).close()
    with Records.open(store.data_dir) as records:
        assert records.get(record.id) == record


def test_an_older_backup_overwrites_no_newer_frames(store, setup):
    store.close()
    path = store.data_dir / database.FILE_NAME
    backup = path.read_bytes()
    with open_store(store.data_dir) as later:
        forgotten = run_part(later, setup)
    path.write_bytes(backup)
    with open_store(store.data_dir) as restored:
        newest = run_part(restored, setup)
    assert newest.id == forgotten.id
    assert newest.path != forgotten.path
    with pytest.raises(StorageError, match="no stored verdict"):
        StoredInspection.open(forgotten.path)


def test_a_data_folder_that_is_a_file_is_named_and_left_alone(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    with pytest.raises(StorageError, match="notes is not a folder"):
        open_store(file)
    assert file.read_text() == "mine"


def test_nobody_writes_during_the_checkpoint_that_follows_a_commit(store, monkeypatch):
    """SQLite has freed its own write lock by then, and a commit at that instant can be lost."""
    refusals = []

    class Checkpointing(sqlite3.Connection):
        def commit(self):
            super().commit()
            with pytest.raises(StorageError, match="locked") as refusal:
                store.audit("daemon", "reset")
            refusals.append(refusal)

    monkeypatch.setattr(lock, "TURN_WAIT_S", 0)
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Checkpointing))
    with Records.open(store.data_dir, writable=True) as station:
        with station.database.transaction("sign in"):
            pass
        assert refusals
        store.audit("daemon", "reset")


def test_writers_on_connections_of_their_own_wait_in_turn_and_make_one_chain(store):
    def write(actor):
        with Records.open(store.data_dir, writable=True) as records:
            with records.database.reading() as sql:
                sql.execute("PRAGMA wal_autocheckpoint = 1")
            for _ in range(10):
                with records.database.transaction("sign in") as sql:
                    append_audit(sql, MORNING, actor, "signed_in", {})
                assert list(database_problems(records)) == []

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
    assert len(list(read_audit(store.records.database))) == 30
