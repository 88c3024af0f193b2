"""The papers' augmentation, losses and networks, through `cell train`."""

import math

import cv2
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from models.data.entries import load
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from models.training.crops import CropPlan
from models.training.examples import prepare
from models.training.papers import assess_pixels, assess_tiles, cut_tile, cut_views
from tests.models.indexes import read_index
from tests.support.program import invoke


@pytest.fixture(scope="module")
def views(make_views, tmp_path_factory):
    return make_views(tmp_path_factory.mktemp("views"), views=3)


@pytest.fixture(scope="module")
def dented(views, tmp_path_factory):
    entries = [entry for entry in read_index(views) if entry.defect]
    return prepare(entries, tmp_path_factory.mktemp("cache"), lambda _: None)


@pytest.fixture
def cell_train(tmp_path):
    def run(data, model, *arguments, backbone="resnet18"):
        torch.manual_seed(0)
        save_file(timm.create_model(backbone).state_dict(), tmp_path / "model.safetensors")
        command = ["train", data, "--out", tmp_path / "bundle", "--trunk-weights", tmp_path]
        return invoke(*command, "--model", model, *arguments)

    return run


def plan_on_flaw(example, seed, side_px):
    return CropPlan(0, tuple(example.flaws[0].places[0].tolist()), side_px, "flaw", seed)


def centre_of(mask):
    return np.argwhere(mask).mean(axis=0)[::-1]


def test_augmented_views_still_show_the_flaw_where_their_homographies_say(dented):
    errors_px, turns = [], set()
    for seed in range(60):
        example = dented[seed % len(dented)]
        crop = cut_views(example, plan_on_flaw(example, seed, 64), most_views=8)
        assert crop.labels.sum() == example.labels().sum()
        for piece, view_from_tile in zip(crop.views, crop.view_from_tile, strict=True):
            size = piece.shape[:2]
            labelled = cv2.warpPerspective(crop.labels * 255, view_from_tile, size) > 127
            inside = cv2.erode(piece[..., -1], np.ones((15, 15), np.uint8), borderValue=0) > 0
            if labelled.any() and inside[labelled].all():
                bright = (piece[..., 3] > 165) & inside
                errors_px.append(np.linalg.norm(centre_of(bright) - centre_of(labelled)))
                turns.add(round(view_from_tile[0, 0], 3))
    assert len(errors_px) > 50
    assert len(turns) > 30
    assert max(errors_px) < 0.6


def test_background_removal_errs_both_ways_and_decoded_lights_keep_their_levels(dented):
    example = dented[0]
    true_area = np.mean([example.view(index)[..., -1].sum() for index in range(3)])
    shares, levels = [], []
    for seed in range(40):
        (piece,) = cut_views(example, plan_on_flaw(example, seed, 128), most_views=1).views
        valid = piece[..., -1] > 0
        shares.append(valid.sum() / true_area)
        levels.append(np.median(piece[valid], axis=0)[[0, 3]])
    assert min(shares) < 0.85
    assert max(shares) > 1.15
    white, fringes = np.ptp(levels, axis=0)
    assert white > 25
    assert fringes <= 2


def test_a_classifiers_tile_is_labelled_by_what_it_shows(dented):
    areas = []
    for seed in range(24):
        example = dented[seed % len(dented)]
        crop = cut_tile(example, plan_on_flaw(example, seed, 450))
        (piece,) = crop.views
        assert piece.shape[:2] == crop.labels.shape == (450, 450)
        bright = piece[..., 3] > 165
        assert bright.any() == crop.labels.any()
        if bright.any():
            assert np.linalg.norm(centre_of(bright) - centre_of(crop.labels)) < 2
            areas.append(crop.labels.sum() / example.labels().sum())
    assert max(areas) > 2 * min(areas)


def test_the_losses_are_plain_cross_entropy_of_what_is_seen():
    seen = torch.tensor([True, True, True, False]).view(1, 1, 1, 4)
    labels = torch.tensor([1, 0, 0, 1]).view(1, 1, 1, 4)
    chances = torch.tensor([0.8, 0.1, 0.5, 0.01]).view(1, 1, 1, 4)
    output = torch.cat([chances.logit(), torch.zeros_like(chances)], dim=1)
    expected = -math.log(0.8 * 0.9 * 0.5) / 3
    assert assess_pixels([], [output], seen, labels).loss.item() == pytest.approx(expected)
    tile = output[..., :1].expand(1, 2, 1, 4)
    assert assess_tiles([], [tile], seen, labels).loss.item() == pytest.approx(-math.log(0.8))
    hidden = labels * ~seen
    assert assess_tiles([], [tile], seen, hidden).loss.item() == pytest.approx(-math.log(0.2))


def test_a_papers_network_trains_on_one_light_and_scores_a_sample_that_has_more(
    views, cell_train, tmp_path
):
    result = cell_train(views, "late-fusion", "--light", "fringes", "--steps", 2)
    assert result.exit_code == 0, result.output
    bundle = Bundle.open(tmp_path / "bundle")
    assert bundle.manifest.lights == {"fringes": "phase_shift"}
    assert bundle.manifest.architecture.trunk == "tuned"
    (scores,) = Detector(bundle, threads=1).score(load(read_index(views)[0]).sample).maps
    assert (scores.model, scores.logits.shape) == ("late_fusion", (48, 56))


def test_a_light_that_the_data_lacks_is_named(views, cell_train):
    result = cell_train(views, "unet", "--light", "lamps")
    assert result.exit_code == 2
    assert "no light lamps; it has white, fringes" in result.stderr


def test_a_segmenter_needs_masks(make_photographs, cell_train, tmp_path):
    result = cell_train(make_photographs(tmp_path / "data", masks=False), "fpn")
    assert result.exit_code == 2
    assert "fpn learns from masks" in result.stderr


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "model", ["unet", "fpn", "deeplabv3plus", "late-fusion", "mv-unet", "mv-unet-grid"]
)
def test_each_segmenter_learns_to_find_dents(model, views, cell_train, tmp_path):
    result = cell_train(views, model, "--steps", 120)
    assert result.exit_code == 0, result.output
    detector = Detector(Bundle.open(tmp_path / "bundle"), threads=1)
    for entry in read_index(views):
        labelled = load(entry)
        (scores,) = detector.score(labelled.sample).maps
        assert (scores.logits.max() >= scores.thresholds.pass_below) == bool(entry.defect)
        if entry.defect:
            peak = np.unravel_index(scores.logits.argmax(), scores.logits.shape)
            # FPN and DeepLabV3+ answer for every fourth pixel.
            assert np.linalg.norm(np.argwhere(labelled.masks["dent"]) - peak, axis=1).min() <= 2


@pytest.mark.acceptance
@pytest.mark.parametrize("masks", [True, False])
def test_the_cnn_takes_photographs_with_or_without_masks(
    masks, make_photographs, cell_train, tmp_path
):
    data = make_photographs(tmp_path / "data", masks=masks)
    result = cell_train(data, "cnn", "--steps", 3)
    assert result.exit_code == 0, result.output
    assert Bundle.open(tmp_path / "bundle").manifest.tiling.window_px == (450, 450)
