"""Every paper's network keeps the contract of a bundle, and merges views as its paper says."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from models.evidence import UNSEEN_LOGIT
from models.networks.network import Network
from models.networks.papers.mv_unet import reference_frame
from models.networks.tblock import Tile
from models.runtime.bundle import BundleError
from models.runtime.manifest import Manifest
from models.sample import Sample, View
from models.training.export import export, probe, torch_scorer
from models.training.options import choose_architecture
from models.windows import overlapping_windows

LIGHTS = {"white": "white", "fringes": "phase_shift"}
slow = pytest.mark.acceptance


def build(name, lights=LIGHTS):
    architecture = choose_architecture(name, None, None)
    torch.manual_seed(0)
    network = Network(architecture, list(lights), ["dent", "scratch"]).eval()
    # With the default weights a signal fades from layer to layer, which would hide faults.
    for layer in network.face.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    if name == "inception-v3":
        # Its untrained layers would otherwise grow a signal a billionfold.
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.reset_parameters()
    manifest = Manifest(
        architecture=architecture,
        tiling=network.tiling,
        lights=lights,
        mm_per_px=0.25,
        kinds=["dent", "scratch"],
        models=network.models,
        simulated_only=True,
    )
    return network, manifest


def shifted_view(seed, shape, left=0):
    random = np.random.default_rng(seed)
    images = {light: random.integers(0, 256, (*shape, 3), np.uint8) for light in LIGHTS}
    return View(images, np.ones(shape, bool), np.array([[1, 0, -left], [0, 1, 0], [0, 0, 1.0]]))


def logits(scorer, views, grid_shape):
    return scorer.score(Sample(views, grid_shape, 0.25)).maps[0].logits


@pytest.mark.parametrize(
    "name",
    [
        "mv-unet",
        "deeplabv3plus",
        *(
            pytest.param(name, marks=slow)
            for name in ("unet", "fpn", "late-fusion", "mv-unet-grid", "cnn", "resnet50")
        ),
        pytest.param("inception-v3", marks=slow),
    ],
)
def test_the_exported_graphs_score_as_torch_does_at_a_size_never_traced(name, tmp_path):
    network, manifest = build(name)
    detector = export(network, manifest, tmp_path)
    sample = probe(list(LIGHTS), 2, (70, 101), (83, 60))
    expected = torch_scorer(network, manifest).score(sample)
    for ours, theirs in zip(detector.score(sample).maps, expected.maps, strict=True):
        assert (theirs.logits > UNSEEN_LOGIT).any()
        np.testing.assert_allclose(ours.logits, theirs.logits, rtol=2e-3, atol=2e-3)


def test_mono_view_asks_the_first_view_that_sees_a_place_and_late_fusion_asks_all():
    left, right = shifted_view(1, (30, 40)), shifted_view(2, (30, 40), left=20)
    mono, late = (torch_scorer(*build(name)) for name in ("unet", "late-fusion"))
    first, second = (logits(mono, [view], (30, 70)) for view in (left, right))
    assert np.abs(first - second)[:, 20:40].mean() > 0.05
    expected = np.hstack([first[:, :40], second[:, 40:]])
    np.testing.assert_allclose(logits(mono, [left, right], (30, 70)), expected, atol=1e-3)
    expected[:, 20:40] = (first + second)[:, 20:40] / 2
    np.testing.assert_allclose(logits(late, [left, right], (30, 70)), expected, atol=1e-3)
    assert (expected[:, 60:] == UNSEEN_LOGIT).all()


def test_mv_unet_judges_what_its_reference_view_does_not_see():
    scorer = torch_scorer(*build("mv-unet"))
    reference = shifted_view(1, (30, 40))
    one, other = (
        logits(scorer, [reference, shifted_view(seed, (30, 60), left=30)], (30, 90))
        for seed in (2, 3)
    )
    assert (one > UNSEEN_LOGIT).all()
    assert (one != other)[:, 50:].all()


@pytest.mark.parametrize("seed", range(20))
def test_the_reference_frame_holds_the_whole_tile_and_keeps_every_homography(seed):
    random = np.random.default_rng(seed)
    # Odd seeds give a first view that is mirrored, edge-on or behind the camera.
    wildness = 12 if seed % 2 else 1
    spread = np.array([[0.1, 0.1, 9], [0.1, 0.1, 9], [5e-4, 5e-4, 0]])
    homographies = np.eye(3) + random.normal(0, [wildness * spread, spread])
    tile = Tile(torch.tensor(homographies[None]).float(), torch.arange(64.0), torch.arange(96.0))
    frame, frame_from_tile = reference_frame(tile, 32)

    def moved(matrix, points):
        projected = np.asarray(matrix, float) @ points
        return projected / projected[2]

    corners = np.array([[0, 95, 0, 95], [0, 0, 63, 63], [1, 1, 1, 1]])
    in_frame = moved(frame_from_tile[0], corners)
    assert (in_frame[:2] >= 0).all()
    assert (in_frame[:2].max(axis=1) <= [len(frame.xs) - 1, len(frame.ys) - 1]).all()
    assert max(len(frame.xs), len(frame.ys)) <= 2 * 96 + 32
    np.testing.assert_allclose(
        moved(frame.view_from_tile[0, 1], in_frame), moved(homographies[1], corners), atol=0.01
    )
    if wildness == 1:
        to_reference = frame.view_from_tile[0, 0].numpy()
        np.testing.assert_allclose(to_reference[:, :2], np.eye(3)[:, :2], atol=1e-3)


def test_a_camera_frame_is_cut_into_the_papers_four_tiles():
    windows = overlapping_windows((608, 808), (450, 450))
    assert [(w.top, w.left) for w in windows] == [(0, 0), (0, 358), (158, 0), (158, 358)]
    assert len(overlapping_windows((450, 30), (450, 450))) == 1
    covered = np.zeros((1000, 451), bool)
    for window in overlapping_windows(covered.shape, (450, 450)):
        covered[window.slices()] = True
    assert covered.all()


def test_a_place_is_as_bad_as_the_worst_tile_that_shows_it():
    network, manifest = build("cnn", {"white": "white"})
    scorer = torch_scorer(network, manifest)
    view = shifted_view(0, (450, 600))
    view.images["white"][:, :150] = 255
    alone = [
        logits(
            scorer,
            [View({"white": image}, np.ones((450, 450), bool), np.eye(3))],
            (450, 450),
        )
        for image in (view.images["white"][:, :450], view.images["white"][:, 150:])
    ]
    left, right = (tile[200, 200] for tile in alone)
    assert abs(left - right) > 1e-3
    across = logits(scorer, [view], (450, 600))[200, [75, 300, 525]]
    np.testing.assert_allclose(across, [left, max(left, right), right], atol=1e-4)


def test_equal_lights_excite_a_pretrained_encoder_as_one_photograph_would(tmp_path):
    published = timm.create_model("resnet18", features_only=True).eval()
    save_file(published.state_dict(), tmp_path / "model.safetensors")
    trunk = build("unet")[0].view.trunk
    trunk.load_pretrained(tmp_path)
    image = torch.randn(1, 3, 32, 32)
    with torch.no_grad():
        for ours, theirs in zip(trunk(image.repeat(1, 2, 1, 1)), published(image), strict=True):
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("choices", "complaint"),
    [
        (("yolo", None, None), "choose from default, unet, fpn"),
        (("keras", None, None), "unknown model"),
        (("unet", "resnet50.a1_in1k", None), "resnet18.a1_in1k or resnet34"),
        (("resnet50", "resnet18.a1_in1k", None), "takes the backbone resnet50"),
        (("cnn", None, "tuned"), "from scratch"),
    ],
)
def test_choices_that_do_not_fit_the_model_are_refused(choices, complaint):
    with pytest.raises(BundleError, match=complaint):
        choose_architecture(*choices)
