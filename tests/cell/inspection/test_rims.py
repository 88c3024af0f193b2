"""A flat view whose first column mirrors the LCD 7 mm from its edge, at 1 mm to a pixel."""

from types import SimpleNamespace

import numpy as np
import pytest

from cell.inspection.rims import spoilt_rim

SHAPE = (100, 200)
DOWN, ACROSS = np.indices(SHAPE, np.float32)
CROP = SimpleNamespace(
    on_face=np.ones(SHAPE, bool),
    surface=SimpleNamespace(
        is_plane=True,
        screen=((7 + ACROSS) / 476, (80 + DOWN) / 268),
        viewpoint=SimpleNamespace(lcd_size_mm=(476, 268)),
    ),
)


def spoilt_by(dull):
    gloss_lost = np.zeros(SHAPE, np.float32)
    gloss_lost[dull] = 0.8
    return spoilt_rim(CROP, gloss_lost, np.zeros(SHAPE, bool))


def test_a_reflection_that_has_left_the_lcd_is_dropped_and_little_else():
    spoilt = spoilt_by(dull := np.s_[40:50, :6])
    assert spoilt[dull].all()
    assert spoilt.sum() < 2 * spoilt[dull].size


@pytest.mark.parametrize(
    "dull", [np.s_[40:50, 8:14], np.s_[:6, 100:110]], ids=["clear of the rim", "far from the edge"]
)
def test_any_other_dull_patch_is_left_to_be_judged(dull):
    assert not spoilt_by(dull).any()


def test_a_scratch_that_runs_in_from_the_rim_keeps_its_inner_part():
    assert not spoilt_by(np.s_[50, :80])[:, 20:].any()
