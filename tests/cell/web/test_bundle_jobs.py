"""The jobs that train, called in this process, on two views of simulated parts."""

import shutil
import zipfile
from pathlib import Path

import pytest

from cell.cli.demo import demo_models
from cell.commissioning.bundle_library import BundleLibrary
from cell.commissioning.collection.good_parts import station_good_parts
from cell.commissioning.planting import training
from cell.daemon.configuration import load_configuration
from cell.daemon.storage import open_store
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_shape
from cell.records.labels import FaceLabels, write_labels
from cell.records.purpose import GOOD_PARTS, Purpose
from cell.simulation.captures import captures_of
from cell.web.jobs import bundles
from cell.web.jobs.process import Progress
from drivers.sim.parts import flaw_masks, make_part
from drivers.sim.studio import Studio
from models.data.layouts import read_layout
from models.runtime.bundle import REFERENCE
from tests.cell.web.test_models_page import quadrant_settings
from tests.support.example_daemons import EXAMPLES
from tests.support.program import invoke
from tests.support.stored_parts import begin, make_judgement, review

pytestmark = pytest.mark.acceptance

CONFIG = EXAMPLES / "simulated-cell.yaml"
REVIEWED = {"=A1": (9, "dent"), "B": (75, "dent"), "undrawn": (49, "dent")}
REVIEWED |= {"C": (2, None), "D": (8, None)}
"""By part ID: its seed, and a defect that lies in the views."""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Four good parts, an active bundle with their reference, and reviewed parts."""
    folder = tmp_path_factory.mktemp("plant")
    settings = [*quadrant_settings(folder), f"inference.models={folder / 'active'}"]
    options = [f"--models={demo_models(None)}", f"--keep={folder / 'data' / GOOD_PARTS}"]
    options += [f"--out={folder / 'active'}", "--count=4", "--minutes=0", f"--config={CONFIG}"]
    done = invoke("learn", "panel", *options, *(f"--set={each}" for each in settings))
    assert done.exit_code == 0, done.output
    configuration = load_configuration(CONFIG, settings)
    (recipe,), studio = configuration.recipes.values(), Studio(0)
    shape = grid_shape(recipe.faces()[0], DEFAULT_MM_PER_PX)
    with open_store(configuration.settings, folder / "data", Purpose.PRODUCTION) as store:
        setup = configuration.keep(store, recipe.name)
        for part_id, (seed, defect) in REVIEWED.items():
            part, started = (
                make_part("painted_panel", seed, bool(defect)),
                begin(store, setup, part_id),
            )
            for capture in captures_of(studio, part, recipe):
                store.add_capture(started, capture)
            record = store.finish(started, make_judgement("REVIEW"), 1)
            if part_id == "undrawn":
                review(store, record, "reject")
                continue
            masks = flaw_masks(part, 0, (-150, 110), shape, DEFAULT_MM_PER_PX)
            write_labels(record.path, "front", FaceLabels(defect, masks, DEFAULT_MM_PER_PX, "test"))
    return configuration.for_other_process().with_stored_recipe("panel")


@pytest.fixture
def progress(tmp_path):
    (made := Progress(tmp_path)).scratch.mkdir()
    return made


def made_by(plant, result):
    return BundleLibrary(plant, plant.recipes["panel"]).find(result["bundle_sha256"])


def test_an_export_teaches_another_pc_whose_bundle_is_then_uploaded(plant, progress, monkeypatch):
    recipe = plant.recipes["panel"]
    exported = bundles.export(plant, recipe, "data.zip", progress)
    assert any("nobody drew their defects (1): undrawn" in each for each in exported["warnings"])
    with zipfile.ZipFile(progress.folder / exported["download"]) as archive:
        archive.extractall(progress.folder / "elsewhere")
    monkeypatch.chdir(progress.folder / "elsewhere")
    labelled = [(each.part, each.defect) for each in read_layout(Path("labelled")).entries]
    assert labelled == [("=a1", "dent"), ("b", "dent"), ("c", None), ("d", None)]
    assert '"=' not in Path("labelled/index.csv").read_text()

    command = next(line for line in Path("README.txt").read_text().splitlines() if "learn" in line)
    done = invoke(*command.split()[1:], "--minutes=0")
    assert (done.exit_code, "from 4 parts" in done.stdout) == (0, True), done.output
    Path(shutil.make_archive("bundle", "zip", ".", "bundle")).rename(progress.given)
    uploaded = made_by(plant, bundles.verify_upload(plant, recipe, "ann", progress))
    assert (uploaded.origin.how, REFERENCE in uploaded.manifest.files) == ("uploaded", True)


def test_training_from_reviews_keeps_the_active_reference(plant, progress):
    recipe = plant.recipes["panel"]
    trained = made_by(plant, bundles.train(plant, recipe, 0.3, "ann", progress))
    active = plant.open_bundle(recipe).manifest
    assert trained.manifest.files[REFERENCE] == active.files[REFERENCE]
    assert trained.manifest.reference_parts == active.reference_parts
    assert set(trained.manifest.provenance.parts) == set(REVIEWED)
    assert trained.manifest.validation.defective_parts == 1
    assert plant.open_bundle(recipe, trained.folder).sha256 == trained.sha256


def test_learning_with_reviews_trains_and_reports(plant, progress, monkeypatch):
    monkeypatch.setattr(training, "FEWEST_STEPS", 1)  # What it finds is measured elsewhere.
    recipe = plant.recipes["panel"]
    parts = [each.record.part_id for each in station_good_parts(plant, recipe)]
    start = plant.open_bundle(recipe).folder
    learned = made_by(plant, bundles.learn(plant, recipe, parts, start, 2, True, "ann", progress))
    assert {*parts, "=A1"} <= set(learned.manifest.provenance.parts), learned.origin.warnings
    assert "not from real ones" in learned.report.read_text()
    assert any(name.startswith("scratch") for name in learned.origin.detection)
    assert not [each for each in learned.origin.warnings if "--" in each]
