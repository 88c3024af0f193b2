import errno
import os
import shutil
from datetime import timedelta
from itertools import count

import numpy as np
import pytest

from cell.configuration.production import RetentionSettings
from cell.records import durable, verification
from cell.records.audit import read_audit
from cell.records.backup import back_up, restore
from cell.records.errors import StorageError
from cell.records.labels import FaceLabels, read_labels, remove_labels, write_labels
from cell.records.layout import LABELS
from cell.records.reader import Records, Search
from cell.records.record import record_to_message
from tests.support import stored_parts as parts
from tests.support.stored_parts import backlog


@pytest.fixture
def store(tmp_path, clock):
    retention = RetentionSettings(ok={"max_days": 1})
    with parts.open_store(tmp_path / "data", clock, retention=retention) as store:
        yield store


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "back up?#"


def save(store, backup, **options):
    return back_up(store.data_dir, backup, parts.MORNING, **options)


def problems(folder):
    with Records.open(folder) as records:
        found = [*verification.database_problems(records), *verification.setup_problems(records)]
        for id_ in verification.finished_ids(records):
            found += verification.inspection_problems(records, id_)
        return found


def history(folder):
    with Records.open(folder) as records:
        return [(record_to_message(r), r.review) for r in records.search(Search())]


def frames_in(folder):
    return sorted(int(path.parent.name[:8]) for path in folder.glob("inspections/*/*/frames"))


def test_a_restored_cell_remembers_everything(store, setup, backup, tmp_path, clock):
    rejected = parts.run_part(store, setup, "NOK", ["dent"], "P", ["mes"])
    parts.review(store, rejected, "reject")
    (store.data_dir / "accounts").write_text("ann")
    (store.data_dir / "accounts").chmod(0o600)
    store.add_capture(parts.begin(store, setup), parts.make_capture())

    assert save(store, backup).problems == []
    assert restore(backup, tmp_path / "new", clock).problems == []
    assert history(tmp_path / "new")[:1] == history(store.data_dir)
    assert (tmp_path / "new/accounts").stat().st_mode & 0o777 == 0o600
    with parts.open_store(tmp_path / "new") as restored:
        assert restored.records.get(2).verdict == "ERROR"
        assert backlog(restored.outbox) == {"mes": 2}
        assert parts.run_part(restored, setup, part_id="P").verdict == "REVIEW"
        assert list(read_audit(restored.records.database, action="restored"))
    assert problems(tmp_path / "new") == []


def test_a_repeat_copies_what_is_new_and_follows_retention(store, setup, backup, clock):
    parts.run_part(store, setup)
    labelled, _ = (parts.run_part(store, setup, "NOK") for _ in range(2))
    save(store, backup)
    write_labels(labelled.path, "top", FaceLabels("dent", {"dent": np.eye(3) > 0}, None, "a test"))
    clock.now += timedelta(days=2)
    parts.run_part(store, setup)
    list(store.retention.sweep())

    copied = save(store, backup)
    assert (copied.inspections, copied.updated, frames_in(backup)) == (4, 2, [2, 3, 4])
    assert problems(backup) == []
    next(backup.glob(f"**/{LABELS}/*.png")).unlink()
    (problem,) = problems(backup)
    assert "top.json are unusable" in problem


def test_a_removed_label_leaves_the_backup_and_a_lost_one_stays(store, setup, backup):
    removed, lost = (parts.run_part(store, setup, "NOK") for _ in range(2))
    for record in (removed, lost):
        write_labels(record.path, "top", FaceLabels(None, {"dent": np.eye(3) > 0}, None, "ann"))
    save(store, backup)
    remove_labels(removed.path, "top")
    assert problems(store.data_dir) == []
    (lost.path / LABELS / "top.json").unlink()
    save(store, backup)
    with Records.open(backup) as copy:
        assert not (copy.get(removed.id).path / LABELS).exists()
        assert read_labels(copy.get(lost.id).path, "top").author == "ann"


def test_the_cell_and_its_retention_go_on_during_a_backup(store, setup, backup, clock, monkeypatch):
    parts.run_part(store, setup)
    copy_tree = durable.copy_tree

    def busy_cell(*args, **kwargs):
        clock.now += timedelta(days=2)
        parts.run_part(store, setup)
        list(store.retention.sweep())
        return copy_tree(*args, **kwargs)

    monkeypatch.setattr(durable, "copy_tree", busy_cell)
    copied = save(store, backup)
    assert (copied.inspections, copied.problems, problems(backup)) == (1, [], [])


def test_without_frames_only_those_that_people_need_are_copied(store, setup, backup):
    records = [parts.run_part(store, setup, verdict) for verdict in ("OK", "REVIEW", "NOK")]
    (records[2].path / LABELS).mkdir()
    save(store, backup, frames=False)
    assert (frames_in(backup), problems(backup)) == ([2, 3], [])
    assert history(backup) == history(store.data_dir)
    assert store.records.get(1).frames_removed_at is None
    with pytest.raises(StorageError, match="was begun as"):
        save(store, backup)


def test_damage_is_reported_and_replaces_no_sound_copy(store, setup, backup):
    old = parts.run_part(store, setup)
    save(store, backup)
    new = parts.run_part(store, setup)
    for record in (old, new):
        next(record.path.glob("frames/*.png")).write_bytes(b"rot")
    (problem,) = save(store, backup).problems
    assert new.path.name in problem
    assert problems(backup) == [problem]


def test_a_backup_cut_short_anywhere_leaves_a_sound_one(store, setup, backup, monkeypatch):
    parts.run_part(store, setup)
    save(store, backup)
    fsync = os.fsync
    for failing in count():
        parts.run_part(store, setup)
        calls = count()

        def fill_up(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fill_up)
            try:
                save(store, backup)
                break
            except StorageError:
                assert problems(backup) == []
        assert save(store, backup).problems == []
    assert failing >= 8
    assert history(backup) == history(store.data_dir)


def test_a_restore_cut_short_starts_no_cell_and_can_be_repeated(
    store, setup, backup, tmp_path, clock, monkeypatch
):
    parts.run_part(store, setup)
    save(store, backup)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", lambda *_: os.close(-1))
        with pytest.raises(StorageError, match="Cannot restore"):
            restore(backup, tmp_path / "new", clock)
    with pytest.raises(StorageError, match="missing or empty"):
        parts.open_store(tmp_path / "new")
    assert restore(backup, tmp_path / "new", clock).problems == []


def test_no_records_are_ever_overwritten(store, setup, backup, bundle, tmp_path, clock):
    parts.run_part(store, setup)
    save(store, tmp_path / "older")
    restore(tmp_path / "older", tmp_path / "restored", clock)
    parts.run_part(store, setup, "NOK")
    save(store, backup)
    before = history(backup)
    with parts.open_store(tmp_path / "other") as other:
        for _ in range(3):
            parts.run_part(other, other.keep(parts.make_recipe(), None, bundle))
    for attempt, message in [
        (lambda: save(other, backup), "holds records that this data folder lacks"),
        (lambda: back_up(tmp_path / "restored", backup, clock()), "holds records that"),
        (lambda: save(other, store.data_dir), "not empty"),
        (lambda: save(store, store.data_dir / "backup"), "overlap"),
        (lambda: restore(backup, tmp_path / "restored", clock), "not empty"),
        (lambda: restore(store.data_dir, tmp_path / "new", clock), "not a complete backup"),
        (lambda: parts.open_store(backup), "is a backup"),
    ]:
        with pytest.raises(StorageError, match=message):
            attempt()
    assert history(backup) == history(store.data_dir) == before


def test_verifying_names_every_damaged_or_missing_file(store, setup):
    parts.run_part(store, setup)
    files = [path for path in store.data_dir.glob("[bi]*/**/*") if path.is_file()]
    assert (len(files), problems(store.data_dir)) == (7, [])
    for file in files:
        content = file.read_bytes()
        for damage in (lambda f: f.write_bytes(b"x" + f.read_bytes()[1:]), os.unlink):
            damage(file)
            (problem,) = problems(store.data_dir)
            assert str(file.parent) in problem
        file.write_bytes(content)


def test_verifying_finds_lost_rows(store, setup):
    for _ in range(3):
        parts.run_part(store, setup)
    with store.records.database.reading() as sql:
        sql.executescript(
            "PRAGMA foreign_keys = OFF; DROP TRIGGER inspections_stay;"
            "DELETE FROM inspections WHERE id = 2"
        )
    found = problems(store.data_dir)
    assert "Inspection 2 is missing from the database" in found
    assert "The database is damaged: rows of outcomes refer to missing inspections" in found


def test_a_damaged_database_replaces_no_sound_backup(store, setup, backup):
    parts.run_part(store, setup, "NOK", ["dent"])
    save(store, backup)
    with store.records.database.reading() as sql:
        (page,) = sql.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'defects'"
        ).fetchone()
    store.close()
    with (store.data_dir / "records.sqlite3").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"rot" * 100)
    assert "The database is damaged" in problems(store.data_dir)[0]
    with pytest.raises(StorageError, match=r"damaged|malformed"):
        save(store, backup)
    assert problems(backup) == []


def test_the_runs_of_known_parts_are_a_snapshot_too(store, backup, tmp_path, clock):
    """Copied as files, an earlier write-ahead log would undo the later database beside it."""
    bundle = parts.make_bundle(tmp_path / "bundle")
    with parts.open_store(store.data_dir / "trials") as trials:
        setup = trials.keep(parts.make_recipe(), None, bundle)
        parts.run_part(trials, setup)
        save(store, backup)
        parts.run_part(trials, setup, "NOK", ["dent"])
    assert save(store, backup).problems == []
    assert restore(backup, tmp_path / "spare", clock).problems == []
    with Records.open(tmp_path / "spare/trials") as records:
        assert [record.verdict for record in records.search(Search())] == ["OK", "NOK"]
