"""A scripted model, so that every figure can be worked out from the pictures."""

import json

import numpy as np
import pytest

from cell.inspection.pixels import resample
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.runtime.bundle import write_manifest
from models.runtime.detector import Detector
from tests.support import stored_parts as parts
from tests.support.program import invoke
from tests.support.scripted_scoring import ScriptedFace

KINDS = ["scratch", "dent"]


@pytest.fixture
def scripted(monkeypatch):
    """Red is a scratch and green a dent: REVIEW from 50 levels above blue, and NOK from 100."""

    def start(self, bundle, threads=None):
        self.bundle = bundle

    def judge(view, grid_shape):
        rgb = resample(view.images["white"], view.view_from_grid, grid_shape).astype(np.float32)
        excess = np.moveaxis(rgb[..., :2] - rgb[..., 2:], 2, 0)
        logits = excess.max(axis=0) / 10 - 5
        return FaceEvidence(KINDS, [ScoreMap("colour", logits, excess, 1, Thresholds(0, 5), 0)])

    def problem(self, rgb):
        return "too dark" if rgb.mean() < 20 else None

    monkeypatch.setattr(Detector, "__init__", start)
    monkeypatch.setattr(Detector, "begin_face", lambda self, shape: ScriptedFace(shape, judge))
    monkeypatch.setattr(Detector, "photograph_problem", problem)


@pytest.fixture
def make_bundle(tmp_path, scripted):
    def make(**changes):
        manifest = parts.make_bundle(tmp_path / "bundle").manifest
        write_manifest(tmp_path / "bundle", manifest.model_copy(update={"kinds": KINDS} | changes))

    make()
    return make


@pytest.fixture
def evaluate(tmp_path, monkeypatch, make_bundle):
    monkeypatch.chdir(tmp_path)

    def run(data, *options, status=0):
        arguments = ["evaluate", str(data), "--models", "bundle", "--jobs", "1", "--json"]
        result = invoke(*arguments, *options)
        assert result.exit_code == status, result.stderr
        return result.stderr if status else json.loads(result.stdout)

    return run
