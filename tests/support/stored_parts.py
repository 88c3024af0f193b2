"""Small recipes, bundles, captures and judgements for the tests of records."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import numpy as np

from cell.configuration.recipe import Recipe
from cell.inspection.capture import Capture
from cell.inspection.judgement import Finding, Judgement, Verdict
from cell.records import database
from cell.records.outbox import DeliveryState
from cell.records.store import Store
from drivers.camera.interface import Frame, PixelFormat
from drivers.device import DeviceInfo, Provenance
from models.runtime import bundle as bundles
from models.runtime.manifest import Manifest

MORNING = datetime(2027, 3, 4, 6, 7, 8, 9, timezone(timedelta(hours=1)))


class Clock:
    def __init__(self):
        self.now = MORNING

    def __call__(self):
        return self.now


def open_store(data_dir, clock=None, **options):
    return Store(data_dir, clock or Clock(), **{"min_free_mb": 0} | options)


def make_bundle(folder, weights=b"weights"):
    """Passes verification, but cannot be run."""
    folder.mkdir(exist_ok=True)
    for name in (bundles.VIEW_GRAPH, bundles.FACE_GRAPH, bundles.KNOWN_ANSWER):
        (folder / name).write_bytes(weights)
    thresholds = {"pass_below": 0, "reject_from": 1}
    manifest = Manifest(
        architecture={},
        lights={"white": "white"},
        mm_per_px=None,
        kinds=["scratch"],
        models=[{"name": "white", "stride_px": 8, "outline_from": None, "thresholds": thresholds}],
        simulated_only=False,
    )
    bundles.write_manifest(folder, manifest)
    return bundles.Bundle.open(folder)


def make_recipe(name="plate", faces=("top",), **changes):
    sides = [
        {"name": face, "faces": [{"name": face}], "views": [{"name": face, "face": face}]}
        for face in faces
    ]
    lights = [{"name": "white", "kind": "white"}]
    return Recipe(**{"name": name, "models": "bundle", "lights": lights, "sides": sides} | changes)


def make_bottle_recipe():
    outline = {"corners_mm": [(0, 0), (40, 0), (40, 25), (0, 25)]}
    face = {"name": "top", "outline": outline, "edge_margin_mm": 0}
    return make_recipe(
        "bottle",
        sides=[{"name": "top", "faces": [face], "views": [{"name": "top", "face": "top"}]}],
        not_inspected=[
            {"name": "curved-1", "area_mm2": 99_000, "because": "by <eye>"},
            {"name": "underside", "area_mm2": 4000, "because": "on the table"},
        ],
    )


def make_capture(seed=0, face="top", pixels=None):
    if pixels is None:
        pixels = np.random.default_rng(seed).integers(0, 256, (24, 32, 3), np.uint8)
    return Capture(face, face, {"white": Frame(pixels, PixelFormat.RGB8, seed)}, None, None)


def make_judgement(verdict="OK", kinds=(), score=0.25):
    verdict = Verdict(verdict)
    defects = tuple(
        Finding("top", kind, 0.95, 1 / 3, 2.5, 7.0, "mm", None, None, "white", verdict, "too big")
        for kind in kinds
    )
    return Judgement(verdict, "as judged", score, defects, (), {"top": 0.0}, {}, {"top": b"jpeg"})


def begin(store, setup, part_id=None, destinations=()):
    return store.begin(
        setup,
        part_id=part_id,
        provenance=Provenance.SIMULATED,
        devices={"camera": DeviceInfo("pinhole", "1", Provenance.SIMULATED)},
        destinations=destinations,
    )


def run_part(store, setup, verdict="OK", kinds=(), part_id=None, destinations=()):
    started = begin(store, setup, part_id, destinations)
    store.add_capture(started, make_capture(started.id))
    return store.finish(started, make_judgement(verdict, kinds), 1.5)


def review(store, record, decision):
    return store.reviews.add(record.id, decision, "quality", "looked at it", overrule=True)


def rewrite_in_format(data_dir, version):
    """The same inspections, reviews and audit trail, in a database of an earlier format."""
    path = data_dir / database.FILE_NAME
    today = path.rename(path.with_name("today"))
    tables = "documents setups inspections starts captures outcomes defects reviews audit"
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript("".join(each.read_text() for each in database.MIGRATIONS[:version]))
        sql.execute(f"PRAGMA application_id = {int.from_bytes(b'CELL')}")
        sql.execute(f"PRAGMA user_version = {version}")
        sql.execute("ATTACH ? AS today", [str(today)])
        for table in tables.split():
            columns = ", ".join(row[1] for row in sql.execute(f"PRAGMA main.table_info({table})"))
            sql.execute(f"INSERT INTO main.{table} SELECT {columns} FROM today.{table}")
        sql.commit()
    today.unlink()


def alter(data_dir, script):
    """As somebody with an SQL shell would, who puts the triggers back afterwards."""
    with closing(sqlite3.connect(data_dir / database.FILE_NAME)) as sql:
        triggers = dict(sql.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger'"))
        drops = [f"DROP TRIGGER {name}" for name in triggers]
        sql.executescript(";".join(["BEGIN", *drops, script, *triggers.values(), "COMMIT"]))


def backlog(outbox):
    return {name: depth.pending for name, depth in outbox.depths().items() if depth.pending}


def rejected(outbox, destination):
    return list(outbox.each(destination, DeliveryState.REJECTED))
