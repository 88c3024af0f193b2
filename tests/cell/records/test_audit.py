from datetime import timedelta

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.records import audit
from tests.support.paths import ROOT
from tests.support.stored_parts import MORNING, make_bundle, make_recipe, run_part


def test_each_change_of_setup_says_what_changed(store, setup, bundle, tmp_path):
    path = ROOT / "config/sim-calibration.yaml"
    calibration, retrained = load_document(path, Calibration), make_bundle(tmp_path / "b", b"new")
    edited = make_recipe(lights=[{"name": "white", "kind": "white", "exposure_us": 500}])
    setups = [
        setup,
        setup,
        store.keep(make_recipe("door"), None, bundle),
        setup,
        store.keep(edited, None, bundle),
        store.keep(edited, None, retrained),
        store.keep(edited, calibration, retrained),
    ]
    for used in setups:
        run_part(store, used)

    entries = list(audit.read_audit(store.records.database))
    assert [(e.details["first_inspection"], e.action) for e in entries] == [
        *[(1, "recipe_changed"), (1, "models_changed")],
        *[(3, "recipe_selected"), (3, "recipe_changed"), (3, "models_changed")],
        (4, "recipe_selected"),
        (5, "recipe_changed"),
        (6, "models_changed"),
        (7, "calibration_changed"),
    ]
    assert entries[6].details["values"] == {"lights.0.exposure_us": [8000, 500]}
    assert (entries[7].details["from"], entries[7].details["to"]) == (
        bundle.sha256,
        retrained.sha256,
    )


def test_filters_hold_across_pages(store, clock, monkeypatch):
    monkeypatch.setattr(audit, "PAGE_ROWS", 2)
    for hour in range(7):
        clock.now = MORNING + timedelta(hours=hour)
        store.audit("panel" if hour % 3 else "ann", "reset" if hour != 4 else "log_in")

    def ids(**filters):
        return [entry.id for entry in audit.read_audit(store.records.database, **filters)]

    assert ids(newest_first=True) == [7, 6, 5, 4, 3, 2, 1]
    assert ids(actor="panel", action="reset") == [2, 3, 6]
    assert ids(since=MORNING + timedelta(hours=1), until=clock.now, after_id=2) == [3, 4, 5, 6]
