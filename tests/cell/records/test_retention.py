import os
import shutil
from contextlib import ExitStack
from datetime import timedelta
from itertools import count

import pytest

from cell.configuration.production import RetentionSettings
from cell.records import durable
from cell.records.errors import StorageError
from cell.records.layout import LABELS
from cell.records.reader import Search
from cell.records.replay import StoredInspection
from cell.records.verification import inspection_problems
from tests.support import stored_parts as parts
from tests.support.stored_parts import backlog

PART_BYTES = 144e6
"""What the store allows for one photograph of unknown size."""
EXPIRING = {"ok": {"max_days": 0}, "other": {"max_days": 0}}


@pytest.fixture
def open_cell(tmp_path, clock, bundle):
    with ExitStack() as stores:

        def open_cell(name="data", **retention):
            store = parts.open_store(
                tmp_path / name, clock, retention=RetentionSettings(**retention)
            )
            return stores.enter_context(store), store.keep(parts.make_recipe(), None, bundle)

        yield open_cell


def disk_of(capacity_parts, store, monkeypatch):
    usage = shutil.disk_usage(store.data_dir)

    def disk_usage(_):
        kept = len(list(store.data_dir.glob("inspections/*/*/frames")))
        return usage._replace(free=(capacity_parts - kept) * PART_BYTES)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)


def test_by_default_nothing_goes_while_there_is_room(open_cell, clock, monkeypatch):
    store, setup = open_cell()
    disk_of(100, store, monkeypatch)
    parts.run_part(store, setup)
    clock.now += timedelta(days=9999)
    assert list(store.retention.sweep()) == []


def test_passed_and_other_frames_have_their_own_ages(open_cell, clock):
    store, setup = open_cell(ok={"max_days": 2}, other={"max_days": 10})
    records = [parts.run_part(store, setup, verdict) for verdict in ("NOK", "OK", "ERROR", "OK")]
    parts.review(store, records[3], "reject")
    swept = []
    for days in (1.9, 2.1, 9.9, 10.1):
        clock.now = parts.MORNING + timedelta(days=days)
        swept.append(list(store.retention.sweep()))
    assert swept == [[], [2], [], [1, 3, 4]]


def test_only_frames_go_and_not_those_that_people_need(open_cell, clock):
    store, setup = open_cell(**EXPIRING)
    waiting, labelled, plain = (
        parts.run_part(store, setup, v, destinations=["mes"]) for v in ("REVIEW", "NOK", "OK")
    )
    (labelled.path / LABELS).mkdir()
    under_way = parts.begin(store, setup)
    clock.now += timedelta(days=1)

    assert list(store.retention.sweep()) == [plain.id]
    after = store.records.get(plain.id)
    assert (after.outcome, after.frames_removed_at) == (plain.outcome, clock.now)
    assert [path.name for path in plain.path.iterdir()] == ["top.jpg"]
    assert backlog(store.outbox) == {"mes": 3}
    assert all((kept.path / "frames").exists() for kept in (waiting, labelled, under_way))
    with pytest.raises(StorageError, match="were removed on 2027-03-05"):
        list(StoredInspection.load(store.records, after).captures())

    parts.review(store, waiting, "accept")
    assert list(store.retention.sweep()) == [waiting.id]


def test_room_is_made_from_old_passes_first_and_never_from_young_frames(
    open_cell, clock, monkeypatch
):
    store, setup = open_cell(room_for_parts=3, other={"min_days": 5})
    for day, verdict in enumerate(["NOK", "OK", "OK", "NOK", "OK"]):
        clock.now = parts.MORNING + timedelta(days=2 * day)
        parts.run_part(store, setup, verdict)
    disk_of(7, store, monkeypatch)
    assert list(store.retention.sweep()) == [2]
    disk_of(2, store, monkeypatch)
    assert list(store.retention.sweep()) == [3, 1]
    with pytest.raises(StorageError, match="too full"):
        parts.begin(store, setup)


def test_archived_frames_can_still_be_read(open_cell, clock, tmp_path):
    store, setup = open_cell(**EXPIRING, archive_dir=tmp_path / "archive")
    parts.run_part(store, setup)
    clock.now += timedelta(days=1)
    with pytest.raises(StorageError, match="Mount or create"):
        list(store.retention.sweep())
    (tmp_path / "archive").mkdir()
    assert list(store.retention.sweep()) == [1]

    record = store.records.get(1)
    (capture,) = StoredInspection.load(store.records, record).captures()
    assert (capture.frames["white"].pixels == parts.make_capture(1).frames["white"].pixels).all()
    next(record.archived_to.glob("frames/*.png")).unlink()
    assert inspection_problems(store.records, 1) == []
    assert len(inspection_problems(store.records, 1, archived=True)) == 1


def test_an_archive_on_the_same_disk_is_not_filled_to_make_room(
    open_cell, clock, monkeypatch, tmp_path
):
    store, setup = open_cell(archive_dir=tmp_path)
    parts.run_part(store, setup)
    clock.now += timedelta(days=2)
    disk_of(2, store, monkeypatch)
    with pytest.raises(StorageError, match="makes no room"):
        list(store.retention.sweep())


def test_a_part_labelled_while_it_is_archived_keeps_its_frames(
    open_cell, clock, monkeypatch, tmp_path
):
    store, setup = open_cell(**EXPIRING, archive_dir=tmp_path)
    record = parts.run_part(store, setup)
    clock.now += timedelta(days=1)
    monkeypatch.setattr(durable, "copy_tree", lambda *_: (record.path / LABELS).mkdir())
    assert list(store.retention.sweep()) == []


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_loses_no_frame_and_the_next_sweep_finishes(
    open_cell, clock, monkeypatch, tmp_path
):
    store, setup = open_cell(**EXPIRING, archive_dir=tmp_path)
    for last_step in count():
        record = parts.run_part(store, setup)
        clock.now += timedelta(days=1)
        steps = count()

        def crashing(function, steps=steps, last_step=last_step):
            def step(*args, **kwargs):
                if next(steps) == last_step:
                    raise Crash
                return function(*args, **kwargs)

            return step

        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, crashing(getattr(os, name)))
            try:
                list(store.retention.sweep())
                break
            except Crash:
                pass
        assert inspection_problems(store.records, record.id, archived=True) == []
        assert list(store.retention.sweep()) == [record.id]
        assert inspection_problems(store.records, record.id, archived=True) == []
    assert last_step >= 12
    assert all(record.archived_to for record in store.records.search(Search()))
    assert not list(store.data_dir.glob("inspections/*/*/frames"))


def test_a_bundle_is_released_only_if_nothing_refers_to_it(open_cell, clock, tmp_path):
    store, configured = open_cell(**EXPIRING)
    used, never_used = (
        store.keep(parts.make_recipe(), None, parts.make_bundle(tmp_path / name, name.encode()))
        for name in ("used", "never")
    )
    store.keep(parts.make_recipe("door"), None, parts.make_bundle(tmp_path / "used", b"used"))
    parts.run_part(store, used)
    store.close()
    store, _ = open_cell(**EXPIRING)
    clock.now += timedelta(days=1)
    list(store.retention.sweep())
    store.release_bundles()
    kept = [setup.recipe.models.exists() for setup in (configured, used, never_used)]
    assert kept == [True, True, False]


def test_time_left_follows_the_pace_and_counts_what_may_be_removed(open_cell, clock, monkeypatch):
    store, setup = open_cell()
    assert store.disk_time_left_s() is None
    for gap_s in (0, 20, 20, 5000, 20):
        clock.now += timedelta(seconds=gap_s)
        record = parts.run_part(store, setup)
    part_bytes = sum(path.stat().st_size for path in record.path.rglob("*") if path.is_file())
    usage = shutil.disk_usage(store.data_dir)._replace(free=10 * part_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert store.disk_time_left_s() == pytest.approx(10 * 20, rel=0.01)
    clock.now += timedelta(days=2)
    assert store.disk_time_left_s() == pytest.approx(15 * 20, rel=0.01)
