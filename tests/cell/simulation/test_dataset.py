from itertools import count

import cv2
import numpy as np
import pytest

from drivers.sim.parts import make_part
from models.data.entries import load
from models.data.layouts import read_layout
from tests.support.program import invoke

DEFECTIVE_PLATE = 3000001


def simulate(folder, *options):
    fixed = ["--type", "brushed-plate", "--parts", 1, "--seed", DEFECTIVE_PLATE]
    return invoke("simulate", folder, *fixed, *options)


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    result = simulate(folder, "--extra-flaws", 16, "--set", "lights.0.name=all")
    assert result.exit_code == 0, result.output
    return folder


def test_masks_lie_on_the_scratches_that_the_views_show(plates):
    entries = read_layout(plates).entries
    assert [(entry.defect, entry.split) for entry in entries] == [("scratch", "train")] * 2
    assert entries[0].part == entries[1].part
    for entry in entries:
        labelled = load(entry)
        assert labelled.simulated
        mask, views = labelled.masks["scratch"], labelled.sample.views
        assert cv2.connectedComponents(mask.astype(np.uint8))[0] > 4
        contrast = np.zeros(mask.shape)
        for view in views:
            grey = view.images["all"][..., 1]
            lines = cv2.absdiff(grey, cv2.medianBlur(grey, 9))
            size = mask.shape[::-1]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            contrast += cv2.warpPerspective(lines, view.view_from_grid, size, flags=flags)
        beside = [np.roll(mask, step, axis) for step in (-2, 2) for axis in (0, 1)]
        assert contrast[mask].mean() > max(contrast[each].mean() for each in beside)


def test_a_recipe_that_fits_no_part_is_refused(tmp_path):
    result = simulate(tmp_path, "--set", "placement.light.exposure_us=10")
    assert result.exit_code == 2
    assert "Wrote" not in result.stderr


@pytest.mark.acceptance
def test_a_part_that_cannot_be_inspected_is_left_out(tmp_path):
    # So many scratches hide a stretch of the first plate's outline.
    result = simulate(tmp_path, "--seed", 3000062, "--parts", 2, "--extra-flaws", 16)
    assert result.exit_code == 0, result.output
    assert "could not inspect it: part 3000062" in result.stderr
    assert {entry.part for entry in read_layout(tmp_path).entries} == {"brushed_plate-3000063"}


def test_a_part_never_changes_its_split(plates):
    before = (plates / "index.csv").read_bytes()
    result = simulate(plates, "--split", "test")
    assert result.exit_code == 2
    assert "in its train split" in result.stderr
    assert (plates / "index.csv").read_bytes() == before


def test_an_index_from_elsewhere_is_left_alone(tmp_path):
    text = "image,label,operator\na.png,good,night shift\n"
    (tmp_path / "index.csv").write_text(text)
    result = simulate(tmp_path)
    assert result.exit_code == 2
    assert "not written by cell simulate" in result.stderr
    assert (tmp_path / "index.csv").read_text() == text


def test_all_relief_can_be_labelled_as_a_dent(tmp_path):
    seed = next(n for n in count() if "bump" in make_part("painted_panel", n).truth)
    result = invoke("simulate", tmp_path, "--parts", 1, "--seed", seed, "--relief-as-dent")
    assert result.exit_code == 0, result.output
    (entry,) = read_layout(tmp_path).entries
    masks = load(entry).masks
    assert set(masks) == {"dent", "scratch", "lack_of_paint"}
    assert entry.defect in masks
    assert masks["dent"].any()
