from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from models.training.crops import CropPlan, cut
from models.training.examples import prepare
from models.training.sampling import CropResult, Sampler
from tests.models.indexes import read_index


@pytest.fixture(params=["views", "photographs"])
def examples(request, tmp_path, make_views, make_photographs):
    make = {"views": make_views, "photographs": make_photographs}[request.param]
    return prepare(read_index(make(tmp_path / "data", count=4)), tmp_path, lambda _: None)


def test_augmented_homographies_still_map_each_flaw_onto_its_label(examples):
    def centroid(weights):
        return np.average(np.indices(weights.shape).reshape(2, -1), 1, weights.ravel())

    example = examples[1]
    # Only a photograph is resampled, which moves an outline by less than a pixel.
    slack = 0.5 * example.is_photograph
    for seed in range(30):
        centre = example.flaws[0].places[0] + seed % 5
        crop = cut(example, CropPlan(1, tuple(centre), 40, "flaw", seed))
        area = crop.labels.sum() * abs(np.linalg.det(crop.grid_from_tile))
        assert area == pytest.approx(example.labels().sum(), rel=0.7 * slack)
        y, x = centroid(crop.labels)
        on_grid = crop.grid_from_tile @ [x, y, 1]
        np.testing.assert_allclose(on_grid[1::-1], centroid(example.labels()), atol=slack)
        for view, homography in zip(crop.views, crop.view_from_tile, strict=True):
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            warped = cv2.warpPerspective(view[..., -2].copy(), homography, (40, 40), flags=flags)
            np.testing.assert_allclose(centroid(warped > 0.75 * warped.max()), (y, x), atol=0.5)


@pytest.mark.parametrize("streaked", [False, True])
def test_a_grain_that_every_photograph_shares_is_never_turned(tmp_path, make_photographs, streaked):
    entries = read_index(make_photographs(tmp_path / "data", count=4))
    for entry in entries if streaked else []:
        pixels = np.array(Image.open(entry.image))
        Image.fromarray(pixels[:1].repeat(len(pixels), axis=0)).save(entry.image)
    example = prepare(entries, tmp_path, lambda _: None)[0]
    crops = [cut(example, CropPlan(0, (20, 20), 32, "anywhere", seed)) for seed in range(12)]
    assert any(abs(crop.grid_from_tile[0, 1]) > 0.5 for crop in crops) != streaked


def test_a_synthetic_flaw_lies_under_its_label_in_every_view(examples):
    # Neither softened nor re-exposed, two crops of one seed differ by the flaw alone.
    example = replace(examples[0], lights=dict.fromkeys(examples[0].lights, "phase_shift"))
    checked = 0
    for seed in range(40):
        sound, painted = (
            cut(example, CropPlan(0, (24, 20), 48, purpose, seed), softened_share=0)
            for purpose in ("anywhere", "synthetic")
        )
        assert not sound.labels.any()
        # A seam runs off the tile, and changes all that lies beyond it.
        if painted.labels.sum() != painted.labels[1:-1, 1:-1].sum():
            continue
        near = cv2.dilate(painted.labels.clip(max=1), np.ones((9, 9), np.uint8))
        for before, after, homography in zip(
            sound.views, painted.views, painted.view_from_tile, strict=True
        ):
            changed = (before != after).any(axis=-1)
            assert changed.any()
            in_view = cv2.warpPerspective(near * 255, homography, (48, 48))
            assert in_view[changed].all()
            checked += 1
    assert checked >= 5


def test_synthetic_flaws_gather_on_a_parts_edge(tmp_path, make_photographs):
    entries = read_index(make_photographs(tmp_path / "data", count=4))
    pixels = np.full((400, 400, 3), 160, np.uint8)
    pixels[:, 245:] = 20
    Image.fromarray(pixels).save(entries[0].image)
    example = prepare(entries[:1], tmp_path, lambda _: None)[0]
    on_edge = 0
    for seed in range(200):
        crop = cut(example, CropPlan(0, (200, 200), 128, "synthetic", seed))
        if 0 < np.count_nonzero(crop.labels) < 300:
            y, x = np.argwhere(crop.labels).mean(axis=0)
            on_edge += abs((crop.grid_from_tile @ [x, y, 1])[0] - 245) < 6
    assert on_edge >= 10


def test_a_false_alarm_is_shown_again(examples):
    sampler = Sampler(examples, 10, [0])
    batches = iter(sampler)
    plans = next(batches)
    assert [plan.purpose for plan in plans].count("flaw") == 4
    assert "lookalike" not in [plan.purpose for plan in plans]
    sampler.learn(plans[0], CropResult(alarm=3, place=(900, 700), wrong=True))
    sampler.learn(plans[1], CropResult(alarm=-9, place=(5, 5), wrong=False))
    [again] = [plan for plan in next(batches) if plan.purpose == "lookalike"]
    assert again.example == plans[0].example
    np.testing.assert_allclose(again.centre, (900, 700), atol=again.side_px / 3)


def test_a_set_is_mastered_only_after_many_right_answers(examples):
    sampler = Sampler(examples, 10, [0])
    plan = next(iter(sampler))[0]
    for count, wrong, mastered in [(50, False, False), (950, False, True), (60, True, False)]:
        for _ in range(count):
            sampler.learn(plan, CropResult(alarm=-9, place=(5, 5), wrong=wrong))
        assert sampler.mastered() == mastered
