"""Blur and marks that belong to the lens or the LCD are named, and the part's own never are."""

import math
import re
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import cv2
import numpy as np
import pytest

from cell.inspection.capture import CannotInspect
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from drivers.sim.optics.blemishes import Blot, LcdPatch, Smear
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.finishes import PAINTS, SurfaceFinish
from drivers.sim.surface.flaws import Dent, DullPatch, MissingPaint, Scratch, Stain
from tests.support.examples import CALIBRATION, PANEL, PLATE

# Each lies near the middle of the frame in both of its views.
MIDDLES = [{"x_mm": x, "y_mm": y} for x, y in [(72, -52), (72, 58), (-72, 58), (-72, -58)]]
HIDDEN_DENT = Dent(size_mm=3, depth_um=35, **MIDDLES[0])
DEAD_COLUMNS, DEAD_ROW = LcdPatch((0.45, 0.454), (-1, 2)), LcdPatch((-1, 2), (0.3, 0.301))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.acceptance)


def recipe_for(colour):
    return PLATE if colour == "steel" else PANEL


def part_of(colour, peel_mrad=0.4, flaws=(), seed=2):
    part = make_part("brushed_plate" if colour == "steel" else "painted_panel", seed, False, colour)
    finishes = [replace(side.finish, orange_peel_mrad=peel_mrad) for side in part.sides]
    sides = [replace(side, finish=each) for side, each in zip(part.sides, finishes, strict=True)]
    return replace(part, sides=tuple(sides), flaws=tuple(flaws))


@lru_cache(maxsize=2)
def shoot(part, blemish=None, recipe=None):
    """The first side's placement and views."""
    rig, recipe = Rig().as_built(part.seed), recipe or recipe_for(part.colour)
    studio = Studio(part.seed, rig.blemished(blemish) if blemish else rig)
    return list(islice(captures_of(studio, part, recipe), 1 + len(recipe.sides[0].views)))


def refusal(recipe, captures):
    """Whatever is raised comes from a view, and so before its face is judged."""
    preprocessor = Preprocessor(recipe, CALIBRATION, 0.25)
    try:
        for capture in captures:
            preprocessor.add(capture)
    except CannotInspect as error:
        return error
    return None


def place_of(error):
    found = re.search(r"column (\d+), row (\d+)|(\d+)% across, (\d+)% down", error.problem)
    return [int(number) for number in found.groups() if number]


def blurred_afterwards(capture, radius_px, blur_px):
    """Noise, mosaic and all."""

    def spoil(frame):
        rows, columns = np.indices(frame.pixels.shape)
        behind = np.hypot(columns - 404, rows - 304) < radius_px
        soft = cv2.GaussianBlur(frame.pixels, (0, 0), blur_px)
        return replace(frame, pixels=np.where(behind, soft, frame.pixels))

    return replace(capture, frames={name: spoil(each) for name, each in capture.frames.items()})


@pytest.mark.parametrize(
    ("colour", "peel_mrad", "smear"),
    [
        ("steel", 0, Smear(blur_px=3.5)),
        slow("steel", 0, Smear(520, 380, 35, 3.5)),
        slow("white", 0.4, Smear(blur_px=3.5)),
        slow("white", 0.4, Smear(blur_px=6, share=0.5)),
        slow("white", 0.4, Smear(700, 120, 50, 4)),
        slow("black", 0.4, Smear(520, 380, 35, 3.5)),
        slow("red", 1, Smear(radius_px=16, blur_px=4)),
        slow("silver", 3, Smear(radius_px=60, blur_px=1.5)),
        slow("white", 0, Smear(blur_px=3.5)),
        slow("black", 0, Smear(520, 380, 35, 3.5)),
    ],
)
def test_a_smear_is_named_with_its_place(colour, peel_mrad, smear):
    part = part_of(colour, peel_mrad, [HIDDEN_DENT] * (colour != "steel"))
    error = refusal(recipe_for(colour), shoot(part, smear))
    assert error.code == "lens_smeared"
    assert math.dist(place_of(error), (smear.column_px, smear.row_px)) < smear.radius_px


@pytest.mark.parametrize("blur_px", [3.5, slow(6)])
def test_blur_in_the_middle_of_finished_frames_cannot_hide_a_dent(blur_px):
    captures = shoot(part_of("white", flaws=[HIDDEN_DENT]))
    error = refusal(PANEL, [blurred_afterwards(each, 105, blur_px) for each in captures])
    assert error.code == "lens_smeared"


@pytest.mark.parametrize(
    ("colour", "peel_mrad", "number"),
    [("steel", 0, 1), slow("steel", 0, 4), slow("white", 0.4, 1), slow("black", 0, 8)],
)
def test_one_blurred_view_without_edges_is_named(colour, peel_mrad, number):
    recipe, part = recipe_for(colour), part_of(colour, peel_mrad)
    views = list(recipe.sides[0].views)
    views[number - 1] = views[number - 1].model_copy(update={"edges": ()})
    side = recipe.sides[0].model_copy(update={"views": tuple(views)})
    captures = list(shoot(part))
    captures[number] = shoot(part, Smear(radius_px=1000, blur_px=3.5))[number]
    error = refusal(recipe.model_copy(update={"sides": (side,)}), captures)
    assert error.code == "blurred"
    assert error.problem.startswith(f"View {views[number - 1].name} ")
    assert "edges" not in error.problem


@pytest.mark.parametrize(
    ("colour", "blot"),
    [
        ("steel", Blot(404, 304, 50, 0.7, 20)),
        slow("steel", Blot()),
        slow("steel", Blot(520, 380, 10, 0.5, 6)),
        slow("white", Blot()),
        slow("black", Blot(404, 304, 60, 0.75)),
        slow("red", Blot(600, 200, 8, 0.4, 6)),
    ],
)
def test_dirt_thick_or_thin_is_put_on_the_lens(colour, blot):
    error = refusal(recipe_for(colour), shoot(part_of(colour), blot))
    assert error.code == "lens_dirty"
    assert place_of(error) == pytest.approx([blot.column_px, blot.row_px], abs=8)


@pytest.mark.parametrize(
    ("colour", "patch", "place"),
    [
        ("black", LcdPatch(), "49% across, 50% down"),
        slow("white", LcdPatch(brightness=0.75), "49% across, 50% down"),
        slow("white", DEAD_COLUMNS, "45% across"),
        slow("silver", DEAD_ROW, "30% down"),
        slow("blue", LcdPatch((0.3, 0.31), (0.6, 0.62)), "61% down"),
        slow("yellow", LcdPatch((-1, 0.35), (-1, 2)), "at the left"),
    ],
)
def test_a_dead_or_dim_area_is_put_on_the_lcd(colour, patch, place):
    error = refusal(PANEL, shoot(part_of(colour), patch))
    assert error.code == "lcd_marked"
    assert place in error.problem


@pytest.mark.acceptance
@pytest.mark.parametrize(("blemish", "code"), [(LcdPatch(), "lcd_marked"), (Blot(), "lens_dirty")])
def test_white_light_alone_tells_the_lcd_from_the_lens(blemish, code):
    recipe = PANEL.model_copy(update={"lights": PANEL.lights[:1]})
    assert refusal(recipe, shoot(part_of("blue"), blemish, recipe)).code == code


@pytest.mark.acceptance
def test_a_mark_is_found_for_a_part_that_ends_early():
    preprocessor = Preprocessor(PANEL, CALIBRATION, 0.25)
    for capture in shoot(part_of("black"), LcdPatch())[:6]:
        preprocessor.add(capture)
    with pytest.raises(CannotInspect, match="The LCD has"):
        preprocessor.require_no_marks()


@pytest.mark.parametrize(
    ("colour", "flaws"),
    [
        ("steel", [Stain(size_mm=30)]),
        slow("steel", [MissingPaint(size_mm=30, primer_albedo=0.1)]),
        slow("steel", [Scratch(size_mm=60, width_mm=0.5)]),
        slow("silver", [MissingPaint(size_mm=60, **MIDDLES[0])]),
        slow("black", [Dent(size_mm=40, depth_um=1500, **MIDDLES[0])]),
        slow("black", [DullPatch(size_mm=30, **middle) for middle in MIDDLES[:3]]),
        slow("white", [MissingPaint(size_mm=30, **middle) for middle in MIDDLES]),
        slow("red", [Scratch(size_mm=210, width_mm=0.5, x_mm=-85, angle_rad=math.pi / 2)]),
    ],
)
def test_a_flaw_in_the_middle_of_its_frames_stays_the_parts(colour, flaws):
    assert refusal(recipe_for(colour), shoot(part_of(colour, flaws=flaws))) is None


@pytest.mark.acceptance
@pytest.mark.parametrize("peel_mrad", [0, 0.15, 0.4, 3])
@pytest.mark.parametrize(("seed", "colour"), list(enumerate([*PAINTS, "steel"])))
def test_sound_optics_pass_over_any_paint(seed, colour, peel_mrad):
    part = part_of(colour, peel_mrad, seed=seed + round(100 * peel_mrad))
    assert refusal(recipe_for(colour), shoot(part)) is None


@pytest.mark.acceptance
@pytest.mark.parametrize(
    "is_rough",
    [
        lambda x, y: np.hypot(abs(x) - 72, y + 55) > 30,
        lambda x, _: x > 0,
        lambda x, y: (abs(x) < 130) & (abs(y) < 90),
    ],
    ids=["two spots", "one half", "the rim"],
)
def test_polished_paint_is_not_taken_for_blur(monkeypatch, is_rough):
    def texture(finish, x_mm, y_mm, unpolished=SurfaceFinish.texture):
        slope_x, slope_y, mottle = unpolished(finish, x_mm, y_mm)
        left = cv2.GaussianBlur(is_rough(x_mm, y_mm).astype(np.float32), (0, 0), 10)
        return slope_x * left, slope_y * left, mottle

    monkeypatch.setattr(SurfaceFinish, "texture", texture)
    assert refusal(PANEL, captures_of(Studio(1), part_of("red", 1.5), PANEL)) is None
