from itertools import combinations

import numpy as np
import pytest
import shapely

from cell.inspection.callouts import Capsule, place_tags
from cell.inspection.coverage import patches_of
from cell.inspection.flaws import Flaw
from cell.inspection.picture import draw_findings
from drivers.sim.surface.finishes import PAINTS
from models.data.images import encode_jpeg, read_rgb
from tests.support.stored_parts import make_judgement

FRAME = (500, 320)


@pytest.mark.parametrize("seed", range(10))
def test_a_tag_covers_no_ring_and_no_other_tag_and_stays_in_the_picture(seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform((0, 0), FRAME, (6, 2))
    ends = starts + rng.normal(0, 30, (6, 2)) * (rng.random((6, 1)) < 0.4)
    rings = [Capsule(tuple(a), tuple(b), 20) for a, b in zip(starts, ends, strict=True)]
    tags = place_tags(rings, [[(120, 28), (28, 28)]] * 6, FRAME)
    boxes = [shapely.box(*tag.box) for tag in tags]
    assert all(shapely.box(0, 0, *FRAME).covers(box) for box in boxes)
    assert not any(a.intersects(b) for a, b in combinations(boxes, 2))
    assert min(box.distance(ring.spine()) for box in boxes for ring in rings) >= 20 - 1e-9


def test_a_tag_is_shortened_or_left_out_rather_than_hide_a_flaw():
    ring = Capsule((40, 40), (40, 40), 30)
    sizes = [[(120, 28), (28, 28)]]
    assert place_tags([ring], sizes, (130, 80))[0].wording == 1
    assert place_tags([ring], sizes, (80, 80)) == [None]


@pytest.mark.parametrize("seed", range(10))
def test_a_capsule_holds_all_of_a_flaw_and_little_else(seed):
    rng = np.random.default_rng(seed)
    points = (
        rng.uniform(-1, 1, (50, 2)) * (rng.uniform(1, 40), 1) @ np.linalg.qr(rng.random((2, 2)))[0]
    )
    capsule = Capsule.around(points)
    assert shapely.distance(capsule.spine(), shapely.points(points)).max() <= capsule.radius
    assert capsule.radius < 2.5


def test_every_uncovered_cell_is_in_a_patch_however_many_there_are():
    uncovered = np.zeros((300, 400), bool)
    uncovered[::40, ::40] = uncovered[100:110, 100:130] = True
    patches = patches_of(uncovered)
    rims = [shapely.MultiPoint(rim).convex_hull for patch in patches for rim in patch]
    assert len(patches) == 12
    assert shapely.intersects_xy(shapely.union_all(rims), np.argwhere(uncovered)[:, ::-1]).all()
    assert np.ptp(np.vstack(patches[0]), axis=0)[0] > 30


@pytest.mark.parametrize("paint", PAINTS)
def test_a_reject_stands_out_from_any_paint_and_hides_no_neighbour(paint):
    colour = np.uint8(255 * np.array(PAINTS[paint]) ** 0.45)
    picture = np.full((300, 400, 3), colour)
    (dent,), (speck,) = make_judgement("NOK", ["dent"]).defects, make_judgement("OK", ["x"]).defects
    core = np.ones((6, 6), bool)
    findings = [
        (finding, Flaw(np.s_[147:153, left : left + 6], core, core, True, np.empty(0), {}))
        for finding, left in ((dent, 97), (dent, 115), (speck, 297))
    ]
    jpeg = draw_findings(encode_jpeg(picture), np.zeros((300, 400), bool), findings)
    change = np.abs(read_rgb("top.jpg", jpeg).astype(int) - colour).max(axis=2)
    assert max(change[flaw.window].max() for _, flaw in findings) < 30
    assert (change[:, :240] > 100).sum() > 4 * (change[:, 240:] > 40).sum() > 0
