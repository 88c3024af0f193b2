"""Symmetrical parts, whose outline is the same whichever side is up."""

from dataclasses import replace

import pytest

from cell.configuration.faces import Face
from cell.configuration.recipe import Recipe
from cell.inspection.capture import CannotInspect
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.registration.turn_over import fitting_turns_rad, unprovable_turns
from cell.simulation.captures import captures_of
from drivers.sim.faults import Fault
from drivers.sim.parts import Placement, make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.designs import PartOutline

CORNERS_MM = ((-65, -45), (65, -45), (65, 45), (-65, 45))
OBLONG = PartOutline(CORNERS_MM, ())
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in range(1, 12))]


def two_sided(recipe, plate_recipe, tables_deg=(0, 90), outline=OBLONG, **back):
    joints_deg = plate_recipe.sides[0].views[0].joints_deg

    def side(name, outline):
        face = {"name": name, "outline": {"corners_mm": outline.corners_mm}}
        face |= {"finish": recipe.faces()[0].finish, "pose": {"position_mm": (0, 0, 20)}}
        views = [
            {"name": f"{name}-{deg}", "face": name, "joints_deg": joints_deg, "table_deg": deg}
            for deg in tables_deg
        ]
        return {"name": name, "faces": [face], "views": views}

    sides = [side("front", outline), side("back", outline.turned_over()) | back]
    return Recipe(**recipe.model_dump() | {"sides": sides})


def rectangle(part_type, seed, second_side, second_placement, outline=OBLONG):
    part = make_part(part_type, seed, defective=False)
    sides = [replace(side, outline=outline) for side in part.sides]
    second = replace(sides[second_side], placement=second_placement or sides[0].placement)
    return replace(part, sides=(sides[0], second), flaws=())


def look_at(part, recipe, calibration, faults=frozenset()):
    preprocessor = Preprocessor(recipe, calibration, 0.25)
    for capture in captures_of(Studio(part.seed), part, recipe, faults):
        preprocessor.add(capture)
    preprocessor.require_every_view()


@pytest.fixture(
    params=["painted_panel", pytest.param("brushed_plate", marks=pytest.mark.acceptance)]
)
def part_type(request):
    return request.param


@pytest.fixture
def recipe(part_type, panel_recipe, plate_recipe):
    return two_sided(panel_recipe if part_type == "painted_panel" else plate_recipe, plate_recipe)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_part_put_back_the_same_way_up_is_refused(calibration, recipe, part_type, seed):
    put_back = Placement(1.5, -1, 1 + 180 * (seed % 2 == 0))
    with pytest.raises(CannotInspect, match="looks like side front again"):
        look_at(rectangle(part_type, seed, 0, put_back), recipe, calibration)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_lcds_ripple_does_not_make_two_sides_alike(calibration, recipe, part_type, seed):
    """Both sides lie in exactly the same place, so the ripple does too."""
    look_at(rectangle(part_type, seed, 1, None), recipe, calibration, {Fault.WRONG_LCD_GAMMA})


def test_sides_that_nothing_tells_apart_pass_only_on_trust(calibration, panel_recipe, plate_recipe):
    part = rectangle("painted_panel", 0, 1, None)
    with pytest.raises(CannotInspect, match="back cannot be told from side front"):
        look_at(part, two_sided(panel_recipe, plate_recipe, [0]), calibration)
    assert "takes two views" in unprovable_turns(two_sided(panel_recipe, plate_recipe, [0]))[0]
    trusting = two_sided(panel_recipe, plate_recipe, [0], turning_trusted_because="a robot does it")
    assert not unprovable_turns(trusting)
    look_at(part, trusting, calibration)


@pytest.mark.parametrize(
    "right_side_mm",
    [
        ((65, -45), (65, 15), (69, 15), (69, 19), (65, 19), (65, 45)),
        *(
            pytest.param(corners, marks=pytest.mark.acceptance)
            for corners in [
                ((65, -45), (65, 15), (67, 15), (67, 19), (65, 19), (65, 45)),
                ((65, -45), (65, 15), (62, 15), (62, 20), (65, 20), (65, 45)),
                ((65, -45), (65, 37), (57, 45)),
                ((66, -45), (64, 45)),
                ((66.4, -45), (63.6, 45)),
                ((67, -45), (63, 45)),
            ]
        ),
    ],
)
def test_a_nearly_symmetrical_part_put_back_is_refused(
    calibration, panel_recipe, plate_recipe, right_side_mm
):
    outline = PartOutline(((-65, -45), *right_side_mm, (-65, 45)), ())
    part = rectangle("painted_panel", 0, 0, Placement(1.5, -1, 1), outline)
    with pytest.raises(CannotInspect) as refusal:
        look_at(part, two_sided(panel_recipe, plate_recipe, outline=outline), calibration)
    assert refusal.value.code in ("not_turned_over", "wrong_part")


def test_a_side_that_shows_too_little_of_its_grain_is_not_taken_as_turned(
    calibration, panel_recipe, plate_recipe
):
    document = two_sided(panel_recipe, plate_recipe).model_dump()
    label = {"name": "label", "excluded_because": "a sticker"}
    label["corners_mm"] = ((-59, -39), (59, -39), (59, 39), (-59, 39))
    document["sides"][1]["faces"][0]["zones"] = [label]
    with pytest.raises(CannotInspect, match="back cannot be told from side front"):
        look_at(rectangle("painted_panel", 0, 0, None), Recipe(**document), calibration)


def test_only_outlines_that_the_placement_could_confuse_are_compared(plate_recipe):
    def face(outline, *holes):
        holes = [{"centre_mm": centre, "diameter_mm": 10} for centre in holes]
        return Face(name="face", outline=outline, holes=holes)

    def quarter_turns(earlier, later):
        return {round(turn / 1.5708) % 4 for turn in fitting_turns_rad(earlier, later)}

    oblong, disc = {"corners_mm": CORNERS_MM}, {"centre_mm": (5, 5), "diameter_mm": 80}
    assert quarter_turns(*plate_recipe.faces()) == set()
    assert quarter_turns(face(oblong), face(oblong)) == {0, 2}
    assert quarter_turns(face(disc), face(disc)) == {0, 1, 2, 3}
    assert quarter_turns(face(oblong, (30, 20)), face(oblong, (-30, 20))) == set()
    assert quarter_turns(face(oblong, (30, 0)), face(oblong, (-30, 0))) == {2}
    # The placement looks only for the holes that it expects.
    assert quarter_turns(face(oblong, (30, 20)), face(oblong)) == {0, 2}
