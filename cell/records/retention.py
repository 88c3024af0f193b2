"""Disk usage, and removing raw frames by age and for room. Everything else is kept."""

import shutil
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from cell.configuration.production import FrameAges, RetentionSettings
from cell.inspection.judgement import Verdict
from cell.records import durable
from cell.records.database import LAST_ID, storable, to_microseconds
from cell.records.errors import StorageError, storage_errors
from cell.records.layout import FRAMES, is_labelled
from cell.records.reader import Records, Search

_OLD = "passed = :passed AND started_us < :before"
_NEXT_REMOVABLE = f"""
SELECT started_us, inspection_id, folder FROM kept_frames CROSS JOIN starts USING (inspection_id)
WHERE {_OLD} AND (started_us, inspection_id) > (:after_us, :after_id)
    AND inspection_id NOT IN (SELECT inspection_id FROM review_queue)
ORDER BY started_us, inspection_id LIMIT 1
"""
_COUNT_REMOVABLE = f"""
SELECT (SELECT count(*) FROM kept_frames WHERE {_OLD})
    - (SELECT count(*) FROM review_queue CROSS JOIN kept_frames USING (inspection_id) WHERE {_OLD})
"""
_HALF_REMOVED = """
SELECT inspection_id, folder FROM kept_frames
CROSS JOIN frame_removals USING (inspection_id) CROSS JOIN starts USING (inspection_id)
"""
_PARTS_MEASURED = 20

Spared = Callable[[Records], Container[int]]
"""Gives the inspections whose frames must stay, whatever their age."""


@dataclass(frozen=True)
class _Candidate:
    id: int
    folder: str
    passed: bool


class Retention:
    """For the holder of the folder's lock. Every step is durable, so it may stop after any."""

    def __init__(
        self,
        records: Records,
        settings: RetentionSettings,
        clock: Callable[[], datetime],
        room_for_parts: Callable[[], int],
        spared: Spared | None = None,
    ) -> None:
        self._records, self._spared = records, spared
        self._data_dir, self._database = records.data_dir, records.database
        self._settings, self._clock, self._room_for_parts = settings, clock, room_for_parts
        self._ages: dict[bool, FrameAges] = {True: settings.ok, False: settings.other}
        self.problem: str | None = None
        """Why the daemon's sweeps are stalled, while they are."""

    def sweep(self) -> Iterator[int]:
        """Gives the ID of each inspection once its frames are gone. Passed parts go first."""
        with self._database.reading() as sql:
            interrupted = sql.execute(_HALF_REMOVED).fetchall()
        for id_, folder in interrupted:
            self._delete(id_, folder)
            yield id_
        for passed, ages in self._ages.items():
            for candidate in self._older_than(passed, ages.max_days):
                if self._remove(candidate, "age"):
                    yield candidate.id
        if self._has_room():
            return
        for passed, ages in self._ages.items():
            for candidate in self._older_than(passed, ages.min_days):
                if self._has_room():
                    return
                if self._remove(candidate, "room"):
                    yield candidate.id

    def count_removable(self) -> int:
        """How many parts' frames could make room now. Labelled ones are counted too."""
        with self._database.reading() as sql:
            return sum(
                sql.execute(_COUNT_REMOVABLE, self._criteria(passed, ages.min_days)).fetchone()[0]
                for passed, ages in self._ages.items()
            )

    def _has_room(self) -> bool:
        return self._room_for_parts() >= self._settings.room_for_parts

    def _criteria(self, passed: bool, days: float) -> dict[str, int]:
        return {"passed": passed, "before": to_microseconds(self._clock() - timedelta(days=days))}

    def _older_than(self, passed: bool, days: float | None) -> Iterator[_Candidate]:
        if days is None:
            return
        values = self._criteria(passed, days) | {"after_us": -LAST_ID, "after_id": 0}
        # After the clock was read, so that it knows every inspection that is old enough.
        spared = self._spared(self._records) if self._spared else ()
        while True:
            with self._database.reading() as sql:
                row = sql.execute(_NEXT_REMOVABLE, values).fetchone()
            if row is None:
                return
            values["after_us"], values["after_id"], folder = row
            if row["inspection_id"] not in spared:
                yield _Candidate(row["inspection_id"], folder, passed)

    def _remove(self, candidate: _Candidate, reason: str) -> bool:
        path = self._data_dir / candidate.folder
        with storage_errors(f"look at {path}"):
            if is_labelled(path):
                return False
            if not (path / FRAMES).is_dir():
                reason = "missing"
        archived_to = None if reason == "missing" else self._archive(candidate.folder, reason)
        with self._database.transaction("record the removal of frames") as sql:
            # Archiving takes time, in which a person may have rejected or labelled the part.
            unchanged = "SELECT 1 FROM kept_frames WHERE inspection_id = ? AND passed = ?"
            still = sql.execute(unchanged, [candidate.id, candidate.passed]).fetchone()
            if not still or is_labelled(path):
                return False
            sql.execute(
                "INSERT INTO frame_removals VALUES (?, ?, ?, ?)",
                [candidate.id, to_microseconds(self._clock()), reason, archived_to],
            )
        self._delete(candidate.id, candidate.folder)
        return True

    def _archive(self, folder: str, reason: str) -> str | None:
        if (archive := self._settings.archive_dir) is None:
            return None
        with storage_errors(f"archive {folder} in {archive}"):
            _require_usable(archive, self._data_dir, to_make_room=reason == "room")
            durable.copy_tree(self._data_dir / folder, archive / folder)
        return storable(str(archive / folder))

    def _delete(self, id_: int, folder: str) -> None:
        frames = self._data_dir / folder / FRAMES
        with storage_errors(f"remove {frames}"):
            if frames.exists():
                shutil.rmtree(frames)
                durable.sync(frames.parent)
        with self._database.transaction("record the removal of frames") as sql:
            sql.execute("DELETE FROM kept_frames WHERE inspection_id = ?", [id_])


def _require_usable(archive: Path, data_dir: Path, *, to_make_room: bool) -> None:
    # Creating it would hide the frames under the mount point of a share that is down.
    if not archive.is_dir():
        raise StorageError(f"The archive {archive} is missing", "Mount or create that folder")
    if archive.resolve().is_relative_to(data_dir):
        raise StorageError(f"The archive {archive} is inside the data folder", "Choose another")
    if to_make_room and archive.stat().st_dev == data_dir.stat().st_dev:
        raise StorageError(
            f"The archive {archive} is on the data folder's disk, so it makes no room",
            "Mount its disk, or choose another",
        )


@dataclass(frozen=True)
class DiskUsage:
    """How fast the cell fills its disk while it works, measured on the latest parts."""

    bytes_per_part: float
    seconds_per_part: float


def measure_disk_usage(records: Records) -> DiskUsage | None:
    """None until a part has been judged whose frames are still here."""
    latest = records.search(Search(), newest_first=True, limit=_PARTS_MEASURED)
    whole = [r for r in latest if r.verdict is not Verdict.ERROR and not r.frames_removed_at]
    with storage_errors(f"measure the latest parts in {records.data_dir}"):
        sizes = [sum(file.stat().st_size for file in r.path.rglob("*.*")) for r in whole]
    if not any(sizes):
        return None
    # The median ignores breaks, and the cycle time stands in where the clock stepped back.
    gaps_s = [(b.started_at - a.started_at).total_seconds() for b, a in pairwise(whole)]
    cycle_s = median(record.cycle_s or 0 for record in whole)
    return DiskUsage(fmean(sizes), max(cycle_s, median(gaps_s or [0])))
