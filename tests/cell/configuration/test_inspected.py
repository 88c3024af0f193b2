"""The inspected share of a recipe, and its exclusions."""

import math

import pytest

from cell.configuration.cad import Cad
from cell.configuration.inspected import inspected_surface
from tests.support.stored_parts import make_recipe


def inspected_share(recipe):
    return inspected_surface(recipe).share


def square(left, bottom, side):
    right, top = left + side, bottom + side
    return {"corners_mm": [(left, bottom), (right, bottom), (right, top), (left, top)]}


def recipe_of(*faces, omitted=()):
    faces = [{"name": "top", "outline": square(0, 0, 100), "edge_margin_mm": 0} | f for f in faces]
    views = [{"name": face["name"], "face": face["name"]} for face in faces]
    return make_recipe(
        sides=[{"name": "front", "faces": faces, "views": views}],
        not_inspected=[{"name": name, "area_mm2": mm2, "because": "why"} for name, mm2 in omitted],
    )


def areas(recipe):
    return {each.name: each.area_mm2 for each in inspected_surface(recipe).exclusions}


def test_margins_and_overlapping_zones_are_counted_once():
    zones = [
        {"name": "label", "excluded_because": "a sticker", **square(0, 0, 12)},
        {"name": "clamp", "excluded_because": "hidden", **square(7, 7, 10)},
        {"name": "strict", "limits": {}, **square(30, 30, 10)},
    ]
    holes = [{"centre_mm": (70, 70), "diameter_mm": 10}]
    recipe = recipe_of({"holes": holes, "edge_margin_mm": 2, "zones": zones})
    margin_mm2 = 100**2 - 96**2 + math.pi * (7**2 - 5**2)
    expected = {"top/edge-margin": margin_mm2, "top/label": 100, "top/clamp": 75}
    assert areas(recipe) == pytest.approx(expected, rel=1e-3)
    share = 1 - sum(expected.values()) / (100**2 - math.pi * 5**2)
    assert inspected_share(recipe) == pytest.approx(share, abs=2e-4)


def test_the_share_is_of_the_whole_part_less_its_underside():
    recipe = recipe_of({}, omitted=[("underside", 10**6), ("narrow", 500), ("curved-1", 989_500)])
    assert inspected_share(recipe) == 0.01
    assert list(areas(recipe)) == ["curved-1", "narrow", "underside"]


def test_what_the_planner_both_lists_and_fences_off_is_one_exclusion():
    zones = [
        {"name": f"unreachable-{n}", "excluded_because": "hidden", **square(20 * n, 0, 10)}
        for n in (1, 2)
    ]
    recipe = recipe_of({"zones": zones}, omitted=[("top-unreachable", 200)])
    assert (areas(recipe), inspected_share(recipe)) == ({"top/unreachable": 200}, 0.98)


def test_the_share_is_whole_only_if_nothing_is_left_out():
    assert inspected_share(recipe_of({})) == 1
    assert inspected_share(recipe_of({}, omitted=[("narrow", 0.1)])) == 0.9999


def test_the_share_is_unknown_where_the_recipe_does_not_describe_the_whole_part():
    wall = {"name": "wall", "pose": {"rotation_deg": (90, 0, 0)}}
    for recipe in (recipe_of({"outline": None}), recipe_of({}, wall)):
        assert (inspected_share(recipe), list(areas(recipe).values())) == (None, [None])
    assert (
        inspected_share(recipe_of({}, {"name": "tab", "pose": {"position_mm": (200, 0, 0)}})) == 1
    )


def test_a_face_that_is_deleted_from_a_plan_does_not_raise_the_share():
    cad = Cad(units="mm", file="a.stl", sha256="0" * 64, visible_mm2=40_000)
    recipe = recipe_of({}).model_copy(update={"cad": cad})
    assert (inspected_share(recipe), areas(recipe)) == (0.25, {"unlisted": 30_000})


def test_a_plan_of_the_first_release_keeps_its_hash_and_gains_the_margins_it_left_out():
    cad = Cad(units="mm", file="a.stl", sha256="0" * 64)
    assert set(cad.model_dump()) == {"units", "up", "height_mm", "file", "sha256"}
    recipe = recipe_of({"edge_margin_mm": 2}, omitted=[("east-unreachable", 96**2)])
    assert inspected_share(recipe) == pytest.approx(96**2 / 20_000, abs=1e-4)
