"""Which points one view is trusted with, and how few views are chosen."""

import numpy as np
import pytest

from cell.commissioning.planning.candidates import CandidateViews
from cell.commissioning.planning.cutting.surfaces import cut_into_faces
from cell.commissioning.planning.nodes import Points, nodes_of, samples_of
from cell.commissioning.planning.refining import Refiner
from cell.commissioning.planning.sight import DIRECTIONS_SEEN, HeadSight, bearings
from cell.commissioning.planning.tally import Tally
from cell.geometry.mesh import rectangle
from cell.geometry.transforms import inverse, planar
from cell.geometry.view_map import Viewpoint, lcd_margin_mm
from tests.cell.commissioning.planning.cells import PANEL, scene_of

SCENE = scene_of(rectangle(150, 60, 20))
SIGHT = HeadSight(SCENE, PANEL)


def on_a_fillet(turns_rad, along_mm, radius_mm=10):
    """Its crest is the y axis."""
    sine, cosine, alike = np.sin(turns_rad), np.cos(turns_rad), np.ones(len(turns_rad))
    normals = np.c_[sine, 0 * alike, cosine]
    points_mm = radius_mm * (normals - (0, 0, 1)) + np.outer(along_mm, (0, 1, 0))
    bends = np.stack([np.c_[cosine, 0 * alike, -sine] / radius_mm, 0 * normals], axis=1)
    rules = (alike, 0 * alike, 0.5 * alike, alike > 0, 2 * alike, alike > 0, 0 * alike)
    return Points(points_mm, normals, alike / radius_mm, bends, *rules)


@pytest.mark.parametrize("bearing_deg", [0, 40, 90])
def test_on_a_fillet_three_more_pixels_are_kept_from_the_lcds_edge(bearing_deg):
    random, optics = np.random.default_rng(0), SCENE.optics
    turns_rad, along_mm = random.uniform(-0.7, 0.7, 4000), random.uniform(-120, 120, 4000)
    points, pose = on_a_fillet(turns_rad, along_mm), planar(bearing_deg) @ optics.spot_from_camera
    pixel_mm = SIGHT.pixel_mm(pose, 2, points)
    trusted = np.isfinite(pixel_mm)
    assert trusted.sum() > 200

    viewpoint = Viewpoint(optics.matrix, inverse(pose), inverse(pose @ optics.camera_from_lcd))
    here, beside = (
        viewpoint.mirrored(each.points_mm, each.normals)[0][trusted]
        for each in (points, on_a_fillet(turns_rad + 1e-4, along_mm))
    )
    per_px = np.abs(beside - here) / 1e-3 * pixel_mm[trusted, None]
    inside_mm = np.minimum(here, optics.lcd_size_mm - here)
    assert (inside_mm > lcd_margin_mm(per_px) + 3 * per_px).all()


@pytest.mark.parametrize(("apart_deg", "can_count"), [(59.9, False), (60.2, True)])
def test_two_views_can_count_as_two_directions_from_60_degrees(apart_deg, can_count):
    point, firsts_deg = on_a_fillet(np.zeros(1), np.zeros(1)), np.arange(-0.05, 180, 0.25)
    one, other = (
        1 << bearings(planar(each) @ SCENE.optics.spot_from_camera, point)
        for each in (firsts_deg, firsts_deg + apart_deg)
    )
    assert (DIRECTIONS_SEEN[2, one | other] == 2).any() == can_count


def test_views_move_to_close_the_gap_that_a_dropped_one_leaves():
    (top,) = (each.face for each in cut_into_faces([SCENE.mesh], 1.5) if each.face)
    top = top.model_copy(update={"finish": "gloss", "min_views": 1})
    home = SCENE.robot.posture(PANEL.load_pose)
    candidates = CandidateViews(SIGHT, samples_of(nodes_of(SCENE, [top])), 1.2, home)
    tally, count = Tally(candidates), len(candidates.samples)
    whole_mm2 = tally.would_add_mm2(np.arange(count))[:, 0].sum()
    tally.add(min(candidates.views, key=lambda view: abs(len(view.seen) - 0.7 * count)))
    assert tally.lacking.mean() > 0.2

    assert Refiner(candidates, tally).close_gap(np.zeros(count), whole_mm2 - 3 * tally.price_mm2)
    (moved,) = tally.views
    assert len(moved.seen) == count
    assert SCENE.reachable(moved.table_from_camera[None], home).all()
