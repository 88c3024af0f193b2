"""One ray for each pixel must give what 64 do."""

from dataclasses import replace

import numpy as np
import pytest

from drivers.sim.optics.footprint import scratch_share, share_below
from drivers.sim.optics.sight import cast
from drivers.sim.surface.flaws import MissingPaint, Scratch
from tests.drivers.sim.shoots import around, clean_part, trace


@pytest.fixture(scope="module")
def view():
    return trace(clean_part())


def share_of_64_rays(view, window, inside, rng):
    """Each ray is at a random place in its own 64th of the pixel."""
    rows, columns = np.mgrid[window]
    share = np.zeros(rows.shape)
    for down, right in np.ndindex(8, 8):
        rays = view.scene.sight.lens.ray(
            columns - 0.5 + (right + rng.random(rows.shape)) / 8,
            rows - 0.5 + (down + rng.random(rows.shape)) / 8,
        )
        hits = cast(view.scene.face_from_camera, rays)
        share += inside(hits.x_mm, hits.y_mm) / 64
    return share


def assert_alike(share, expected, most_rms=0.035):
    """The 64 rays are themselves off by about 0.02 of a pixel."""
    touched = (share > 0.01) | (expected > 0)
    assert share.sum() == pytest.approx(expected.sum(), rel=0.04)
    assert np.sqrt(np.mean((share - expected)[touched] ** 2)) < most_rms


@pytest.mark.parametrize("width_mm", [0.05, 0.15, 0.5])
@pytest.mark.parametrize("angle_deg", [0, 20, 45, 90, 160])
def test_scratches(view, width_mm, angle_deg):
    scratch = Scratch(
        size_mm=30,
        width_mm=width_mm,
        angle_rad=np.radians(angle_deg),
        turn_rad=0.3,
        x_mm=30,
        y_mm=85,
    )
    window = around(view, scratch)
    hits = view.scene.sight.pixels.within(window)
    share, _ = scratch_share(scratch, hits.x_mm, hits.y_mm)
    rng = np.random.default_rng(0)
    assert_alike(share, share_of_64_rays(view, window, lambda x, y: scratch.mask(x, y, 0), rng))


@pytest.mark.parametrize("size_mm", [1.25, 2, 5])
def test_missing_paint(view, size_mm):
    rng = np.random.default_rng(1)
    patch = replace(MissingPaint.shaped(rng, size_mm), x_mm=60, y_mm=20)
    window = around(view, patch)
    hits = view.scene.sight.pixels.within(window)
    [share] = share_below(-patch.depth_inside_mm(hits.x_mm, hits.y_mm), 0)
    assert_alike(share, share_of_64_rays(view, window, lambda x, y: patch.mask(x, y, 0), rng), 0.05)
