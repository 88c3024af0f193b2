"""A paper's network serves a recipe as the default does."""

import pytest
import torch

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.inspector import PartInspector
from cell.inspection.judgement import Verdict
from cell.simulation.captures import captures_of
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from models.networks.network import Network
from models.runtime.manifest import Manifest
from models.training.export import export
from models.training.options import choose_architecture
from tests.support.paths import CONFIG


@pytest.mark.acceptance
@pytest.mark.parametrize(("model", "logit"), [("mv-unet", -9), ("cnn", -9), ("cnn", 9)])
def test_a_network_of_one_opinion_decides_a_plates_verdict(model, logit, tmp_path):
    recipe = load_document(CONFIG / "recipes/brushed-plate.yaml", Recipe)
    lights = {light.name: light.signature() for light in recipe.lights}
    architecture = choose_architecture(model, None, None)
    network = Network(architecture, list(lights), ["scratch"])
    last = network.view.heads[0][-1][-1] if model == "cnn" else network.face.head
    torch.nn.init.zeros_(last.weight)
    last.bias.data = torch.tensor([0.0, logit, 0.0] if model == "cnn" else [logit, 0.0])
    manifest = Manifest(
        architecture=architecture,
        tiling=network.tiling,
        lights=lights,
        mm_per_px=DEFAULT_MM_PER_PX,
        kinds=["scratch"],
        models=network.models,
        simulated_only=True,
    )
    calibration = load_document(CONFIG / "sim-calibration.yaml", Calibration)
    inspector = PartInspector(recipe, calibration, export(network, manifest, tmp_path))
    for capture in captures_of(Studio(0), make_part("brushed_plate", 0, False), recipe):
        inspector.add(capture)
    assert inspector.finish().verdict in (
        (Verdict.NOK, Verdict.REVIEW) if logit > 0 else (Verdict.OK,)
    )
