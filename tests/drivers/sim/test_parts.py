import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from drivers.sim.parts import flaw_masks, make_part
from drivers.sim.surface.finishes import PAINTS
from drivers.sim.surface.flaws import Dent, MissingPaint, Relief, Scratch
from drivers.sim.surface.wider import defective_relief
from tests.drivers.sim.shoots import RECIPES, clean_part

SEEDS = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def panels():
    return [make_part("painted_panel", seed) for seed in range(400)]


def is_wider(flaw):
    """Not one of the small, nearly round bowls."""
    small_bowl = isinstance(flaw, Dent) and flaw.gentle and flaw.size_mm <= 15
    return isinstance(flaw, Relief) and not (small_bowl and flaw.roundness >= 0.8)


def test_a_seed_fixes_the_part():
    assert make_part("painted_panel", 5) == make_part("painted_panel", 5)
    assert make_part("painted_panel", 5) != make_part("painted_panel", 6)


def test_an_unknown_part_type_is_named():
    with pytest.raises(ValueError, match=r"'bumper'.*painted_panel"):
        make_part("bumper", 0)


def test_half_are_defective_and_a_third_of_the_rest_carry_tolerable_flaws(panels):
    good = [part for part in panels if not part.truth]
    assert len(good) / len(panels) == pytest.approx(1 / 2, abs=0.07)
    assert np.mean([bool(part.flaws) for part in good]) == pytest.approx(1 / 3, abs=0.09)
    assert {part.colour for part in panels} == set(PAINTS)


@pytest.mark.parametrize(
    ("kind", "measure", "limit_name", "least", "most"),
    [
        ("dent", "depth_um", "dent_depth_um", 10, 200),
        ("scratch", "size_mm", "scratch_length_mm", 3, 60),
        ("lack_of_paint", "size_mm", "lack_of_paint_width_mm", 0.4, 5),
    ],
)
def test_sizes_span_their_range_and_keep_clear_of_the_recipes_limit(
    panels, kind, measure, limit_name, least, most
):
    limit = getattr(RECIPES["painted_panel"].faces()[0].limits, limit_name)
    flaws = [f for part in panels for f in part.flaws if f.kind == kind and not is_wider(f)]
    sizes = np.array([getattr(flaw, measure) for flaw in flaws])
    assert least <= sizes.min() < 1.1 * least
    assert 0.9 * most < sizes.max() <= most
    assert np.abs(sizes / limit - 1).min() >= 0.25
    assert [flaw.out_of_limit for flaw in flaws] == list(sizes > limit)
    log_uniform_median = np.sqrt(1.25 * limit * most)
    assert np.median(sizes[sizes > limit]) == pytest.approx(log_uniform_median, rel=0.25)


def test_relief_of_every_kind_keeps_clear_of_the_limit_and_the_floor(panels):
    reliefs = [flaw for part in panels for flaw in part.flaws if isinstance(flaw, Relief)]
    defects = [each for each in reliefs if each.out_of_limit]
    tolerable = [each for each in reliefs if not each.out_of_limit]
    assert {each.kind for each in defects} == {"dent", "bump", "inclusion", "crater", "run"}
    assert {each.kind for each in tolerable} == {"dent", "bump"}
    rng = np.random.default_rng(0)
    defects += [defective_relief(rng) for _ in range(2000)]
    assert 55 < max(each.width_mm for each in defects) <= 60
    assert 1800 < max(each.depth_um for each in defects) <= 2000
    assert all(each.depth_um >= 1.25 * max(25, 3 * each.width_mm) for each in defects)
    assert all(each.depth_um <= 0.75 * 25 for each in tolerable)
    assert 0.1 < np.mean([any(map(is_wider, part.flaws)) for part in panels]) < 0.25


@pytest.mark.parametrize("part_type", RECIPES)
def test_flaws_lie_apart_in_the_area_that_the_recipe_inspects(part_type):
    areas = [face.inspected() for face in RECIPES[part_type].faces()]
    sides = set()
    for seed in range(60):
        assert not make_part(part_type, seed, defective=False).truth
        part = make_part(part_type, seed, defective=True)
        assert part.truth
        for flaw in part.flaws:
            assert areas[flaw.side].contains(flaw.footprint())
            others = [o.footprint() for o in part.flaws if o is not flaw and o.side == flaw.side]
            assert all(shapely.distance(flaw.footprint(), others) > 5)
            sides.add(flaw.side)
    assert sides == set(range(len(areas)))


@pytest.mark.parametrize("part_type", RECIPES)
def test_the_recipes_outlines_are_the_parts(part_type):
    for face, side in zip(RECIPES[part_type].faces(), make_part(part_type, 0).sides, strict=False):
        assert face.surface().symmetric_difference(side.outline.material()).area < 1e-6


def mask_of(flaw, mm_per_px):
    count = int(80 / mm_per_px)
    return flaw_masks(clean_part(flaw), 0, (-40, 40), (count, count), mm_per_px)[flaw.kind]


def test_masks_put_x_to_the_right_and_y_upwards():
    rows, columns = np.nonzero(mask_of(Dent(size_mm=10, depth_um=50, x_mm=20, y_mm=30), 0.25))
    assert (columns.mean(), rows.mean()) == (240, 40)
    assert np.ptp(columns) * 0.25 == pytest.approx(8, abs=0.5)


def test_masks_leave_out_the_other_side_and_what_is_off_the_grid():
    assert not mask_of(Dent(size_mm=10, depth_um=50, side=1), 0.25).any()
    assert not mask_of(Dent(size_mm=10, depth_um=50, x_mm=100), 0.25).any()


@given(SEEDS, st.floats(3, 60), st.floats(0, 6.3), st.sampled_from([0.25, 0.5]))
def test_a_scratchs_mask_is_unbroken_and_as_long_as_the_scratch(seed, length_mm, angle, pitch_mm):
    turn_rad = np.random.default_rng(seed).uniform(0.01, 0.5)
    scratch = Scratch(size_mm=length_mm, width_mm=0.05, angle_rad=angle, turn_rad=turn_rad)
    mask = mask_of(scratch, pitch_mm).astype(np.uint8)
    assert cv2.connectedComponents(mask)[0] == 2
    _, radius_px = cv2.minEnclosingCircle(cv2.findNonZero(mask))
    assert 2 * radius_px * pitch_mm == pytest.approx(length_mm, abs=2 * pitch_mm + 0.01 * length_mm)
    assert mask.sum() >= 1.8 * (length_mm / pitch_mm - 1)


@pytest.mark.parametrize("seed", range(5))
def test_missing_paint_has_the_area_of_a_circle_of_its_size(seed):
    mask = mask_of(MissingPaint.shaped(np.random.default_rng(seed), 4), 0.05)
    assert mask.sum() * 0.05**2 == pytest.approx(np.pi * 2**2, rel=0.01)
