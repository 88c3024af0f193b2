"""Importing Keras classifiers: all that can be checked without TensorFlow."""

import io
import json
import math
import warnings
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from models.importing.bundling import write_imported
from models.importing.conventions import Classes, ClassesError
from models.importing.vetting import require_plain_model
from models.networks.papers.classifiers import spread_over_tile
from models.runtime.bundle import BundleError
from models.training.export import torch_graph
from tests.support.paths import ROOT
from tests.support.program import invoke

PANEL_RECIPE = ROOT / "config/recipes/painted-panel.yaml"
DENSE = {"module": "keras.layers", "class_name": "Dense", "registered_name": None, "config": {}}


def archive(path, layer, **more):
    inner = {"module": "keras", "class_name": "Sequential", "config": {"layers": [DENSE, layer]}}
    model = {"module": "keras", "class_name": "Sequential", "config": {"layers": [inner]}} | more
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("config.json", json.dumps(model))
        file.writestr("metadata.json", '{"keras_version": "3.16.0"}')
    return path


class Brightness(torch.nn.Module):
    """Stands in for a Keras model: the logit is a tenth of the tile's mean level above 150."""

    def __init__(self, offset):
        super().__init__()
        self.offset = offset

    def forward(self, images, valid):
        logit = (images.float().mean().view(1, 1) - 150) / 10 + self.offset
        return (spread_over_tile(torch.cat([logit, 0 * logit], dim=1), valid),)


class Foreign:
    window_px = (40, 40)

    def __init__(self, offset=0.0, converted_offset=0.0):
        self._original, self._converted = Brightness(offset), Brightness(converted_offset)

    def __call__(self, inputs):
        return torch_graph(self._original)(inputs)

    def to_onnx(self):
        inputs = torch.zeros(1, 1, 40, 40, 3, dtype=torch.uint8), torch.ones(1, 40, 40) > 0
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(self._converted, inputs, file, dynamo=False)
        return file.getvalue()


def test_a_plain_model_passes_however_it_was_trained(tmp_path):
    custom_loss = {"loss": {"module": "mine", "class_name": "function", "config": "focal"}}
    assert (
        require_plain_model(archive(tmp_path / "m.keras", DENSE, compile_config=custom_loss))
        == "3.16.0"
    )


@pytest.mark.parametrize(
    "layer",
    [
        DENSE | {"class_name": "Lambda"},
        DENSE | {"class_name": "TFSMLayer"},
        DENSE | {"module": "keras_mine.layers"},
        DENSE | {"registered_name": "Mine>Dense"},
        DENSE | {"config": {"activation": {"class_name": "function", "config": "mine"}}},
        DENSE | {"inbound_nodes": [{"kwargs": {"f": {"class_name": "__lambda__"}}}]},
    ],
)
def test_anything_but_plain_layers_is_refused_however_deep(layer, tmp_path):
    with pytest.raises(BundleError, match="could run code"):
        require_plain_model(archive(tmp_path / "model.keras", layer))


def test_files_that_are_not_models_are_named(tmp_path):
    whole = archive(tmp_path / "whole.keras", DENSE).read_bytes()
    for name, content, complaint in [
        ("cut.keras", whole[:60], "no readable model"),
        ("zip.h5", whole, "not a .keras or .h5"),
        ("old.keras", b"\x89HDF\r\n\x1a\n", "name it .h5"),
        ("absent.keras", None, "No such file"),
    ]:
        if content:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(BundleError, match=f"{name}.*{complaint}"):
            require_plain_model(tmp_path / name)


def test_classes_are_read_as_people_type_them():
    assert Classes.parse("NOK, OK") == Classes(1, ("defect",))
    assert Classes.parse("dent,good,Scratch") == Classes(1, ("dent", "scratch"))
    for text in ("", "ok", "dent,scratch", "ok,good,dent", "ok,,dent", "ok,dent,Dent"):
        with pytest.raises(ClassesError):
            Classes.parse(text)


def test_an_imported_bundle_judges_a_photograph_by_its_worst_tile(tmp_path):
    write_imported(Foreign(), {"white": "white"}, ["defect"], None, tmp_path / "bundle")
    texture = np.tile([[-20, 20], [20, -20]], (10, 20)).repeat(2, 0).repeat(2, 1)
    for name, right_level in (("ok", 140), ("review", 160), ("nok", 180)):
        levels = np.repeat([100, right_level], 40) + texture
        Image.fromarray(levels.astype(np.uint8)).save(tmp_path / f"{name}.png")
    Image.new("L", (80, 40)).save(tmp_path / "error.png")
    files = [str(tmp_path / f"{name}.png") for name in ("ok", "review", "nok", "error")]
    result = invoke("inspect", *files, "--models", tmp_path / "bundle", "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["verdict"] for row in rows] == ["OK", "REVIEW", "NOK", "ERROR"]
    assert [row["score"] for row in rows[:3]] == pytest.approx([-1, 1, 3], abs=1e-3)


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [(Foreign(2, 2.02), "scores differ by"), (Foreign(math.nan), "not numbers")],
)
def test_a_conversion_that_changes_the_scores_leaves_no_bundle(graph, complaint, tmp_path):
    with pytest.raises(BundleError, match=complaint):
        write_imported(graph, {"white": "white"}, ["defect"], None, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_a_recipe_needs_a_model_for_each_light(tmp_path):
    options = ["--out", tmp_path / "bundle", "--classes", "nok,ok", "--recipe", PANEL_RECIPE]
    result = invoke("import-keras", "white.keras", *options)
    assert result.exit_code == 2
    assert "one model for each light (white, fringes), not 1" in result.stderr
