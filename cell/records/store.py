"""The daemon's side of the records: one durable outcome for every part that starts."""

import json
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from cell.configuration.calibration import Calibration
from cell.configuration.production import RetentionSettings
from cell.configuration.recipe import Recipe
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.judgement import RULES_VERSION, Judgement, Suspicion, Verdict
from cell.records import chain, durable, lock
from cell.records.audit import append_audit, write_audit
from cell.records.capture_files import write_capture
from cell.records.database import (
    FILE_NAME,
    LAST_ID,
    Database,
    has_database,
    storable,
    to_microseconds,
)
from cell.records.errors import FREE_SPACE, RESTORE, StorageError, storage_errors
from cell.records.layout import BACKUP_MARKER, FRAMES, INSPECTIONS, inspection_folder
from cell.records.outbox import Outbox, enqueue
from cell.records.picture_files import write_pictures
from cell.records.reader import Records, finding_of
from cell.records.record import Outcome, Record, record_to_message
from cell.records.retention import Retention, Spared, measure_disk_usage
from cell.records.reviews import Reviews
from cell.records.setups import (
    NO_BUNDLE,
    Setup,
    keep_bundle,
    keep_setup,
    load_setup,
    setup_changes,
    unused_bundles,
)
from drivers.device import DeviceInfo, Provenance
from models.runtime.bundle import Bundle

_UNCALIBRATED_FRAME_PX = 24_000_000
"""Without a calibration the frames' size is unknown, so room is left for a large photograph."""

# Earlier attempts that forbid an OK on a retest: any NOK; one that a person rejected; and a
# REVIEW, or an ERROR with defects or unjudged frames, on which nobody has decided.
_HOLDING_ATTEMPT = """
SELECT i.id FROM inspections i INDEXED BY inspections_by_part
JOIN outcomes o ON o.inspection_id = i.id
LEFT JOIN reviews r ON r.id = (SELECT max(id) FROM reviews WHERE inspection_id = i.id)
WHERE part_id = :part_id AND (
    verdict = 'NOK' OR decision = 'reject' OR decision IS NULL AND (
        verdict = 'REVIEW'
        OR verdict = 'ERROR' AND (json_array_length(findings_json, '$.defects') > 0
            OR json_extract(findings_json, '$.unjudged'))))
ORDER BY attempt LIMIT 1
"""


@dataclass(frozen=True)
class Started:
    """An inspection that has begun, and has no outcome yet."""

    id: int
    part_id: str
    attempt: int
    started_at: datetime
    path: Path
    setup: Setup
    found: Suspicion = field(default_factory=Suspicion)
    """So far. An ERROR keeps it, so that a retest cannot clear the part."""


class Store:
    """Blocking, and safe from any thread. Whatever fails raises StorageError."""

    def __init__(
        self,
        data_dir: Path,
        clock: Callable[[], datetime],
        *,
        min_free_mb: float = 500,
        part_id_prefix: str = "8370",
        retention: RetentionSettings | None = None,
        spared: Spared | None = None,
    ) -> None:
        """`clock` gives the local time with its UTC offset."""
        self._clock = clock
        self._min_free_mb = min_free_mb
        self._part_id_prefix = part_id_prefix
        self._in_use: list[Setup] = []
        self._bundles_turn = threading.Lock()
        with ExitStack() as opened, storage_errors(f"open the data folder {data_dir}"):
            self.data_dir = data_dir.resolve()
            if self.data_dir.is_file():
                raise StorageError(f"{data_dir} is not a folder", "Name a folder for the records")
            durable.make_folder(self.data_dir)
            self._refuse_backup()
            opened.enter_context(lock.exclusive(self.data_dir))
            self._refuse_lost_database()
            self._database = Database(self.data_dir, writable=True, owner=True)
            opened.callback(self._database.close)
            durable.sync(self.data_dir)
            self.records = Records(self.data_dir, self._database)
            self.outbox = Outbox(self._database, clock)
            self.reviews = Reviews(self.records, clock)
            self.retention = Retention(
                self.records,
                retention or RetentionSettings(),
                clock,
                self._least_room_for_parts,
                spared,
            )
            self.recovered = self._abort_unfinished(
                "daemon_died", "The daemon ended before this part had a verdict. Inspect it again"
            )
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def keep(self, recipe: Recipe, calibration: Calibration | None, bundle: Bundle | None) -> Setup:
        """Stores all three by hash. Inspect with the result, so that what runs is what is kept."""
        with self._bundles_turn:
            if bundle:
                with storage_errors(f"copy the bundle {bundle.folder} into {self.data_dir}"):
                    keep_bundle(self.data_dir, bundle)
            with self._database.transaction("store the recipe") as sql:
                setup_id = keep_setup(
                    sql, recipe, calibration, bundle.sha256 if bundle else NO_BUNDLE
                )
                setup = load_setup(sql, self.data_dir, setup_id)
            self._in_use.append(setup)
        return setup

    def release_bundles(self) -> None:
        """Deletes the kept bundles that no record refers to and this store has not been given."""
        with self._bundles_turn, storage_errors(f"release a bundle in {self.data_dir}"):
            with self._database.reading() as sql:
                unused = unused_bundles(sql, self.data_dir)
            for folder in set(unused) - {setup.recipe.models for setup in self._in_use}:
                self.audit("daemon", "bundle_released", bundle_sha256=folder.name)
                shutil.rmtree(folder)

    def room_for_parts(self, setup: Setup) -> int:
        """How many more fit above the reserve, even if their frames do not compress."""
        return int(self._spare_bytes() // most_part_bytes(setup.recipe, setup.calibration))

    def disk_time_left_s(self) -> float | None:
        """At the latest parts' pace, counting what retention may remove. None before any part."""
        if (usage := measure_disk_usage(self.records)) is None:
            return None
        parts = self._spare_bytes() / usage.bytes_per_part + self.retention.count_removable()
        return parts * usage.seconds_per_part

    def begin(
        self,
        setup: Setup,
        *,
        part_id: str | None,
        provenance: Provenance,
        devices: Mapping[str, DeviceInfo],
        destinations: Iterable[str] = (),
        source: str | None = None,
    ) -> Started:
        """Call before any motion. Without a part ID, one is generated."""
        self._abort_unfinished(
            "outcome_not_stored", "This part's verdict could not be stored. Inspect it again"
        )
        if not self.room_for_parts(setup):
            raise StorageError(
                f"The disk of {self.data_dir} is too full to record another part and keep "
                f"{self._min_free_mb:g} MB free",
                FREE_SPACE,
            )
        part_id = storable((part_id or "").strip())
        for problem in self.records.alterations(part_id):
            raise StorageError(problem, f"Stop the daemon. {RESTORE}")
        now, uid = self._clock(), str(uuid.uuid4())
        with self._database.transaction("record the start of a part") as sql:
            id_ = chain.next_id(sql, chain.OUTCOME)
            # The count, not the time, is what makes a generated ID unique.
            part_id = part_id or f"{self._part_id_prefix}_{now:%Y_%m_%d_%H_%M_%S}_{id_:09d}"
            (attempt,) = sql.execute(
                "SELECT count(*) + 1 FROM inspections WHERE part_id = ?", [part_id]
            ).fetchone()
            for action, details in setup_changes(sql, setup.id):
                append_audit(sql, now, "daemon", action, details | {"first_inspection": id_})
            folder = inspection_folder(id_, uid, now)
            sql.execute(
                "INSERT INTO inspections VALUES (?, ?, NULL, ?, ?, ?, ?)",
                [id_, to_microseconds(now), setup.recipe.name, provenance, attempt, part_id],
            )
            sql.execute(
                "INSERT INTO starts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    id_,
                    uid,
                    int((now.utcoffset() or timedelta()).total_seconds()),
                    str(folder),
                    source and storable(source),
                    setup.id,
                    json.dumps({name: asdict(device) for name, device in devices.items()}),
                    json.dumps(sorted(set(destinations))),
                    RULES_VERSION,
                ],
            )
            (self.data_dir / folder / FRAMES).mkdir(parents=True)
            # All of them: a start that failed may have left one made but not synced.
            for parent in (folder / FRAMES).parents:
                durable.sync(self.data_dir / parent)
        return Started(id_, part_id, attempt, now, self.data_dir / folder, setup)

    def add_capture(self, started: Started, capture: Capture) -> None:
        """Call in the order that the inspector gets them, and before it does."""
        with self._database.transaction("store a view's frames") as sql:
            if self.records.get(started.id) is not None:
                return
            (position,) = sql.execute(
                "SELECT count(*) FROM captures WHERE inspection_id = ?", [started.id]
            ).fetchone()
            file, sha256 = write_capture(started.path / FRAMES, position, capture)
            sql.execute(
                "INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?)",
                [started.id, position, capture.side, capture.view, file, sha256],
            )

    def note_defects(self, started: Started) -> None:
        """Keeps the defects found so far, for the ERROR that the part gets if the daemon dies."""
        with self._database.transaction("store a part's defects") as sql:
            sql.execute(
                "REPLACE INTO defects_so_far "
                "SELECT id, ? FROM inspections WHERE id = ? AND verdict IS NULL",
                [json.dumps([asdict(defect) for defect in started.found.defects]), started.id],
            )

    def finish(self, started: Started, result: Judgement | CannotInspect, cycle_s: float) -> Record:
        """Stores what the frames showed. Show the returned verdict, which may be stricter."""
        outcome = Outcome.of(result, started.found)
        if started.setup.bundle_sha256 == NO_BUNDLE and outcome.verdict is not Verdict.ERROR:
            outcome = Outcome(Verdict.REVIEW, "Collected, not judged")
        if outcome.verdict is Verdict.OK and not self._has_every_capture(started):
            outcome = Outcome.interruption(
                "frames_not_stored", "Not all of this part's frames were stored. Inspect it again"
            )
        pictured = result if isinstance(result, Judgement) else None
        return self._conclude(started.id, outcome, cycle_s, pictured)

    def abort(self, started: Started, code: str, reason: str, cycle_s: float) -> Record:
        """Stores ERROR for a stop or a fault, unless the part already has its outcome."""
        outcome = Outcome.interruption(code, reason, started.found)
        return self._conclude(started.id, outcome, cycle_s, None)

    def audit(self, actor: str, action: str, **details: object) -> None:
        write_audit(self._database, self._clock(), actor, action, details)

    def _spare_bytes(self) -> float:
        with storage_errors(f"measure the free space in {self.data_dir}"):
            return max(0, shutil.disk_usage(self.data_dir).free - self._min_free_mb * 1e6)

    def _least_room_for_parts(self) -> int:
        return min(map(self.room_for_parts, self._in_use), default=LAST_ID)

    def _refuse_backup(self) -> None:
        if (self.data_dir / BACKUP_MARKER).exists():
            raise StorageError(f"{self.data_dir} is a backup", "Copy it with `cell restore`")

    def _refuse_lost_database(self) -> None:
        """Starting afresh would forget which parts failed, and which messages are owed."""
        path = self.data_dir / FILE_NAME
        if (self.data_dir / INSPECTIONS).exists() and not has_database(self.data_dir):
            raise StorageError(
                f"{path} is missing or empty, but inspections lie beside it", RESTORE
            )

    def _abort_unfinished(self, code: str, reason: str) -> list[Record]:
        return [
            self._conclude(id_, Outcome.interruption(code, reason, self._noted(id_)), None, None)
            for id_ in self.records.unfinished()
        ]

    def _noted(self, id_: int) -> Suspicion:
        """Nobody knows what the frames showed after the last note, or which were never stored."""
        with self._database.reading() as sql:
            query = "SELECT defects_json FROM defects_so_far WHERE inspection_id = ?"
            row = sql.execute(query, [id_]).fetchone()
            defects = tuple(map(finding_of, json.loads(row[0]))) if row else ()
        return Suspicion(defects, unjudged=True)

    def _has_every_capture(self, started: Started) -> bool:
        sides = started.setup.recipe.sides
        needed: set[tuple[str, str | None]] = {(s.name, v.name) for s in sides for v in s.views}
        needed |= {(side.name, None) for side in sides if side.has_geometry}
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT side, view FROM captures WHERE inspection_id = ?", [started.id]
            )
            return needed <= set(map(tuple, rows))

    def _conclude(
        self, id_: int, judged: Outcome, cycle_s: float | None, pictured: Judgement | None
    ) -> Record:
        with self._database.transaction("store a verdict") as sql:
            if (first := self.records.get(id_)) is not None:
                return first
            start = sql.execute(
                "SELECT * FROM inspections JOIN starts ON inspection_id = id WHERE id = ?", [id_]
            ).fetchone()
            if judged.verdict is Verdict.OK:
                # Again, since the retest rule is about to trust the earlier attempts.
                for problem in self.records.alterations(start["part_id"])[:1]:
                    judged = Outcome.interruption("storage", f"{problem}. {RESTORE}")
            holding = sql.execute(_HOLDING_ATTEMPT, {"part_id": start["part_id"]}).fetchone()
            held_by = holding and holding["id"]
            outcome = judged.after_retest_rule(held_by, self.records.outcome_of(held_by))
            now = self._clock()
            findings = {
                "defects": [asdict(finding) for finding in outcome.defects],
                "tolerated": [asdict(finding) for finding in outcome.tolerated],
                "unjudged": outcome.unjudged,
                "uncovered_mm2": outcome.uncovered_mm2,
                **asdict(outcome.explanation),
                "conditions": outcome.conditions,
                "paint": outcome.paint_json(),
            }
            folder, provenance = self.data_dir / start["folder"], Provenance(start["provenance"])
            sql.execute("UPDATE inspections SET verdict = ? WHERE id = ?", [outcome.verdict, id_])
            sql.execute(
                "INSERT INTO outcomes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    id_,
                    to_microseconds(now),
                    cycle_s,
                    judged.verdict,
                    held_by,
                    outcome.interrupted,
                    outcome.error_code,
                    outcome.score,
                    storable(outcome.reason),
                    json.dumps(findings),
                    json.dumps(write_pictures(folder, pictured, provenance)),
                ],
            )
            sql.executemany(
                "INSERT INTO defects SELECT ?, id, ?, started_us, verdict, recipe, ?, ?, ? "
                "FROM inspections WHERE id = ?",
                [(d.kind, n, d.face, d.x, d.y, id_) for n, d in enumerate(outcome.defects)],
            )
            chain.link(sql, chain.OUTCOME, id_)
            record = self.records.get(id_)
            assert record is not None
            destinations = json.loads(start["destinations_json"])
            enqueue(sql, destinations, record.uid, "result", record_to_message(record), id_, now)
            return record


def most_part_bytes(recipe: Recipe, calibration: Calibration | None) -> int:
    camera = calibration.camera if calibration else None
    frame_px = camera.width_px * camera.height_px if camera else _UNCALIBRATED_FRAME_PX
    frames = len(recipe.sides)
    frames += sum(len(recipe.shots(view)) for side in recipe.sides for view in side.views)
    return 3 * frame_px * frames
