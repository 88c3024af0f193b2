from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from models.data.images import read_rgb
from models.evidence import UNSEEN_LOGIT
from models.networks import tblock
from models.networks.tblock import with_validity
from models.runtime import encoding, scoring
from models.runtime.bundle import FACE_GRAPH, VIEW_GRAPH, Bundle
from models.runtime.detector import Detector, OnnxGraph
from models.runtime.known_answer import disagreement, flatten
from models.runtime.merging import MeanAndMaximum
from models.runtime.photographs import measure_quality, quality_problem, quality_range
from models.runtime.warping import FeatureScale
from models.sample import Sample, View
from models.training.export import probe
from models.windows import Window, facing_forward, shown_by
from tests.models.indexes import read_index

LIGHTS = ["white", "fringes"]


@pytest.fixture(scope="module")
def detector(untrained_bundle):
    return Detector(Bundle.open(untrained_bundle), threads=1)


def graphs_of(detector):
    files = (detector.bundle.folder / name for name in (VIEW_GRAPH, FACE_GRAPH))
    return [OnnxGraph(file, 1, ["CPUExecutionProvider"]) for file in files]


def difference(first, second):
    return disagreement(flatten(first), flatten(second))


def straight_view(shape):
    view = probe(LIGHTS, 1, shape, shape).views[0]
    return View(view.images, np.ones(shape, bool), np.eye(3))


@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (8, 8), (33, 41), (64, 40)])
def test_every_valid_pixel_is_judged_by_every_model(detector, shape):
    evidence = detector.score(Sample([straight_view(shape)], shape, 0.25))
    names = [scores.model for scores in evidence.maps]
    assert names == ["mv_unet", "classifier:white", "classifier:fringes"]
    for scores in evidence.maps:
        cells = tuple(-(-length // scores.stride_px) for length in shape)
        assert scores.logits.shape == cells
        assert scores.kind_logits.shape == (2, *cells)
        assert scores.logits.min() > UNSEEN_LOGIT / 2


def test_unseen_places_get_no_vote(detector):
    view = straight_view((40, 40))
    view.valid[8:16, 8:16] = False
    for scores in detector.score(Sample([view], (40, 1200), 0.25)).maps:
        unseen = ~np.pad(view.valid, ((0, 0), (0, 1160)))[:: scores.stride_px, :: scores.stride_px]
        np.testing.assert_array_equal(scores.logits == UNSEEN_LOGIT, unseen)
    assert all(
        (m.logits == UNSEEN_LOGIT).all() for m in detector.begin_face((20, 20)).evidence().maps
    )


def test_tiles_leave_no_seams(detector, monkeypatch):
    sample = probe(LIGHTS, 2, (60, 430), (50, 440))
    whole = detector.score(sample)
    monkeypatch.setattr(encoding, "VIEW_TILE_PX", 96)
    monkeypatch.setattr(scoring, "FACE_TILE_PX", 80)
    assert difference(detector.score(sample), whole) < 2e-3


@pytest.mark.parametrize("seed", range(4))
def test_working_ahead_changes_no_score_whatever_the_earlier_part(detector, monkeypatch, seed):
    monkeypatch.setattr(scoring, "FACE_TILE_PX", 96)
    random = np.random.default_rng(seed)
    views = [
        replace(
            straight_view((40, 60)), view_from_grid=np.array([[1, 0, -x], [0, 1, 0], [0, 0, 1]])
        )
        for x in random.uniform(0, 400, 4)
    ]
    face = detector.begin_face((40, 460))
    for view in views:
        face.add(view)
        face.work_ahead({tile: random.integers(5) for tile in face.last_views})
    assert difference(face.evidence(), detector.score(Sample(views, (40, 460), 0.25))) == 0


def test_a_part_like_the_last_has_each_tile_scored_once_and_most_before_its_end(
    detector, monkeypatch
):
    monkeypatch.setattr(scoring, "FACE_TILE_PX", 96)
    views = [
        replace(
            straight_view((40, 60)), view_from_grid=np.array([[1, 0, -x], [0, 1, 0], [0, 0, 1]])
        )
        for x in range(0, 900, 50)
    ]
    earlier = detector.begin_face((40, 960))
    for view in views:
        earlier.add(view)
    calls, (view_graph, face_graph) = [], graphs_of(detector)
    counting = scoring.Scorer(
        detector.bundle.manifest, view_graph, lambda inputs: calls.append(1) or face_graph(inputs)
    )
    face = counting.begin_face((40, 960))
    for view in views[:-1]:
        face.add(view)
        face.work_ahead(earlier.last_views)
    assert len(calls) >= 7
    face.add(views[-1])
    face.evidence()
    assert len(calls) == 10


@pytest.mark.parametrize("seed", range(6))
def test_merging_agrees_with_training_at_any_angle_and_behind_the_camera(seed):
    random = np.random.default_rng(seed)
    tile, stride = Window(0, 0, 64, 96), int(random.choice([1, 2, 4, 8]))
    valid = cv2.blur(random.random((3, 48, 64)).T, (9, 9)).T > 0.48
    planes = with_validity(
        torch.rand(3, 8, 48 // stride, 64 // stride), torch.tensor(valid[:, None]).float(), stride
    )
    homographies = []
    for _ in planes:
        turn = cv2.getRotationMatrix2D((40, 30), random.uniform(0, 360), random.uniform(0.4, 2))
        slanted = np.vstack([turn, [*random.normal(0, 0.012 * (seed % 2), 2), 1]])
        homographies.append(facing_forward(slanted, (48, 64)))
    scales = [FeatureScale.of(view.numpy(), stride) for view in planes]
    merged = MeanAndMaximum(scales[0], tile)
    for scale, matrix in zip(scales, homographies, strict=True):
        merged.add(scale, matrix, shown_by(matrix, (48, 64), (64, 96), 16))
    pixels = (torch.arange(64.0), torch.arange(96.0))
    its_tile = tblock.Tile(torch.tensor(np.array([homographies])).float(), *pixels)
    expected = tblock.merge(tblock.warp(planes[None], stride, its_tile, stride))[0]
    assert expected.max() > 0.5
    np.testing.assert_allclose(merged.planes(tile), expected, atol=2e-3)


def test_scores_ignore_view_order_invalid_pixels_and_homography_scale(detector):
    sample = probe(LIGHTS, 3, (50, 60), (55, 55))
    changed = [
        View(
            {
                light: np.where(view.valid[..., None], image, np.uint8(255))
                for light, image in view.images.items()
            },
            view.valid,
            -7 * view.view_from_grid,
        )
        for view in reversed(sample.views)
    ]
    assert difference(detector.score(replace(sample, views=changed)), detector.score(sample)) < 1e-3


def test_a_classifier_reports_its_worst_view(detector):
    first = straight_view((40, 48))
    second = replace(first, images={light: 255 - image for light, image in first.images.items()})
    alone = [detector.score(Sample([view], (40, 48), 0.25)).maps[1] for view in (first, second)]
    together = detector.score(Sample([first, second], (40, 48), 0.25)).maps[1]
    np.testing.assert_allclose(together.logits, np.maximum(*(m.logits for m in alone)), atol=1e-4)


def test_a_nan_feature_reaches_every_map(detector):
    sound_graph, face_graph = graphs_of(detector)

    def faulty_graph(inputs):
        features = sound_graph(inputs)
        features[-1][0, 1, 0, 0] = np.nan
        return features

    faulty = scoring.Scorer(detector.bundle.manifest, faulty_graph, face_graph)
    evidence = faulty.score(probe(LIGHTS, 2, (30, 30), (30, 30)))
    assert all(np.isnan(scores.logits).all() for scores in evidence.maps)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": {"white": np.zeros((9, 9, 3), np.uint8)}}, "light named fringes"),
        ({"valid": np.ones((9, 10), bool)}, "size of its valid mask"),
        ({"view_from_grid": np.full((3, 3), np.nan)}, "not invertible"),
        ({"view_from_grid": np.zeros((3, 3))}, "not invertible"),
    ],
)
def test_a_malformed_view_is_refused(detector, change, message):
    with pytest.raises(ValueError, match=message):
        detector.begin_face((9, 9)).add(replace(straight_view((9, 9)), **change))


def test_models_of_a_cell_refuse_photographs(detector):
    assert "not on plain photographs" in detector.photograph_problem(np.zeros((9, 9, 3), np.uint8))


def test_poor_photographs_are_named(public_data):

    entries = [e for e in read_index(public_data / "painted-plates") if e.split == "train"]
    trained = quality_range([measure_quality(read_rgb(entry.image)) for entry in entries[::4]])
    for entry in entries[1::12]:
        rgb = read_rgb(entry.image)

        def problem(image):
            return quality_problem(measure_quality(image), trained)

        assert problem(rgb) is None
        assert "dark" in problem(rgb // 3)
        assert "saturated" in problem(cv2.convertScaleAbs(rgb, alpha=2))
        assert "blurred" in problem(cv2.GaussianBlur(rgb, (0, 0), 3))
        assert "blank" in problem(np.full_like(rgb, 150))
        noise = np.random.default_rng(0).normal(150, 3, rgb.shape).astype(np.uint8)
        assert "noisy or empty" in problem(noise)
        assert "partly black" in problem(np.pad(rgb, ((0, 150), (0, 0), (0, 0))))
