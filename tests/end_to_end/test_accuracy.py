"""The default models against their targets. docs/figures.md holds what these measure."""

import json
import math
from collections import Counter

import pytest

from cell.inspection.inspector import PartInspector
from cell.simulation.captures import captures_of
from cell.simulation.demo.models import HEADS
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.training.heads import assemble_bundle
from tests.support.examples import CALIBRATION, PANEL
from tests.support.program import cell, trial_folder

pytestmark = pytest.mark.acceptance

PANEL_SEEDS = range(3_000_000, 3_000_600)


def trained_and_evaluated(data, *options):
    folder = trial_folder(data.name + "".join(options))
    bundle = folder / "bundle"
    if not bundle.exists():
        cell("train", data, "--out", bundle, *options)
    (figures,) = cell("evaluate", data, "--models", bundle, "--report", folder / "report.html")
    print(json.dumps(figures))
    return figures


def test_magnetic_tile(public_data):
    figures = trained_and_evaluated(public_data / "magnetic-tile")
    assert figures["image_auroc"] >= 0.97
    assert figures["misses"]["rate"] <= 0.05
    assert figures["good_passed"]["rate"] >= 0.8


def test_magnetic_tile_from_good_parts_alone(public_data):
    figures = trained_and_evaluated(public_data / "magnetic-tile", "--good-only")
    assert figures["image_auroc"] >= 0.9
    assert figures["good_passed"]["rate"] >= 0.85


def test_steel_scratches(public_data):
    assert trained_and_evaluated(public_data / "steel-scratches")["components"]["f1"] >= 0.9


def judge_panel(seed, detector):
    """Its verdict, and whether each out-of-limit flaw is reported at its place as its kind."""
    part = make_part("painted_panel", seed, defective=seed % 2 == 1)
    inspector = PartInspector(PANEL, CALIBRATION, detector)
    for capture in captures_of(Studio(seed), part, PANEL):
        inspector.add(capture)
    judgement = inspector.finish()
    named = [
        any(
            found.kind == flaw.kind
            and math.hypot(found.x - flaw.x_mm, found.y - flaw.y_mm) < flaw.size_mm / 2 + 1.5
            for found in judgement.defects
        )
        for flaw in part.flaws
        if flaw.out_of_limit
    ]
    return {"verdict": judgement.verdict, "named": named}


def test_six_hundred_simulated_panels():
    folder = trial_folder("six-hundred-panels")
    assemble_bundle(HEADS, folder / "bundle", None)
    detector = Detector(Bundle.open(folder / "bundle"))
    panels = []
    for seed in PANEL_SEEDS:
        done = folder / f"{seed}.json"
        if not done.exists():
            done.write_text(json.dumps(judge_panel(seed, detector)))
        panels.append(json.loads(done.read_text()))
    bad = Counter(panel["verdict"] for panel in panels if panel["named"])
    good = Counter(panel["verdict"] for panel in panels if not panel["named"])
    named = [right for panel in panels for right in panel["named"]]
    print(f"Defective: {dict(bad)}. Good: {dict(good)}. Named: {sum(named)} of {len(named)}.")
    assert bad.total() == good.total()
    assert bad["OK"] == 0
    assert good["OK"] >= 0.98 * good.total()
    assert sum(named) >= 0.95 * len(named)
