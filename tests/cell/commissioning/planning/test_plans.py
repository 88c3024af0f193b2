"""Whole plans, held against rendered frames and the sequencer's clock."""

import asyncio
from itertools import combinations

import numpy as np
import pytest
import shapely

from cell.commissioning.planning.load_pose import choose_load_pose
from cell.commissioning.planning.planner import PlanRequest, make_plan
from cell.commissioning.planning.workflow import write_recipe
from cell.configuration.cad import KeptMesh
from cell.configuration.faces import Limits, Zone, union_of
from cell.configuration.recipe import Recipe
from cell.configuration.schema import Pose
from cell.control.paths import NOMINAL_MARGIN_MM, PlanError
from cell.geometry.mesh import rectangle
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import grid_of
from cell.inspection.registration.placement import locate_part
from cell.simulation.captures import captures_of
from drivers.sim.parts import Placement
from drivers.sim.studio import Studio
from tests.cell.commissioning.planning.cells import (
    CALIBRATION,
    PANEL,
    SETTINGS,
    mesh_from,
    plan_of,
    scene_of,
)
from tests.cell.commissioning.planning.footprints import footprint
from tests.cell.commissioning.planning.meshes import bossed, cover
from tests.cell.commissioning.planning.rendering import clean_part, views_by_face
from tests.cell.inspection.uncovered import uncovered_area
from tests.support.bench import running
from tests.virtual_time import virtually

ASKEW = Placement(3.5, -3.5, 2.7)


def with_face(**changes):
    side = PANEL.sides[0]
    face = side.faces[0].model_copy(update={"name": "top"} | changes)
    return PANEL.model_copy(update={"sides": [side.model_copy(update={"faces": [face]})]})


@pytest.fixture(scope="module")
def sheet_plan():
    zone = Zone(name="badge", centre_mm=(0, 0), diameter_mm=20, limits=Limits(scratch_length_mm=3))
    return plan_of(rectangle(190, 120, 20), like=with_face(zones=(zone,)))


@pytest.fixture(scope="module")
def boss(tmp_path_factory):
    file = tmp_path_factory.mktemp("boss") / "boss.stl"
    return file, plan_of(mesh_from(bossed(), file), exclusions={"*": "hidden", "top-2": "glued"})


def test_every_point_is_seen_from_two_directions_at_least_60_degrees_apart(sheet_plan):
    pairs, scene, (face,) = [], sheet_plan.scenes[0], sheet_plan.recipe.faces()
    for one, other in combinations(sheet_plan.views.values(), 2):
        a, b = (view.table_from_camera[:2, 2] for view in (one, other))
        if abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b) < 0.501:
            pairs.append(
                shapely.intersection_all(
                    [footprint(scene, face, v.table_from_camera, 0.5) for v in (one, other)]
                )
            )
    assert shapely.union_all(pairs).buffer(0.01).contains(sheet_plan.recipe.faces()[0].inspected())


def test_a_zones_limit_is_kept_and_met(sheet_plan):
    assert [zone.name for zone in sheet_plan.recipe.faces()[0].zones] == ["badge"]
    badge, whole = (sheet_plan.smallest[name].scratch_length_mm for name in ("top/badge", "top"))
    assert 8 * 0.2 < badge <= whole <= 3


@pytest.mark.parametrize(
    ("limits", "remedy"),
    [
        (Limits(lack_of_paint_width_mm=0.3), "lens of at least 11.6 mm, or work from 129 mm"),
        (Limits(dent_depth_um=5), "under 13.1 µm"),
    ],
)
def test_a_limit_beyond_the_optics_is_refused_with_what_it_needs(limits, remedy):
    with pytest.raises(PlanError, match=remedy):
        plan_of(rectangle(100, 100, 20), like=with_face(limits=limits))


@virtually
async def test_the_predicted_cycle_is_what_the_sequencer_takes(tmp_path, sheet_plan):
    # The bench's witness knows one parked pose. Shifting every joint alike changes no time.
    content = sheet_plan.recipe.model_dump()
    side, home_deg = content["sides"][0], np.array(content["load_pose"]["joints_deg"])
    for position in (content["load_pose"], *side["views"]):
        position["joints_deg"] = (position["joints_deg"] - home_deg).tolist()
    axes = {"arm": SETTINGS.arm, "turntable": SETTINGS.turntable}
    async with running(tmp_path, [Recipe(**content)], **axes) as bench:
        bench.inference.view_s = bench.storage.write_s = 0
        await bench.press("reset")
        now_s, began_s = asyncio.get_running_loop().time, asyncio.get_running_loop().time()
        await bench.press("start")
        assert now_s() - began_s == pytest.approx(sheet_plan.cycle_s, abs=0.25)


def test_what_a_boss_hides_is_excluded_and_the_rest_is_really_seen(boss):
    file, plan = boss
    (face,) = plan.recipe.faces()
    fully = face.inspected() - union_of(face.coarse)
    beside_the_boss = shapely.box(-19, -19, 19, 19) & face.surface().buffer(-1.6)
    assert (beside_the_boss - fully).area > 50
    beyond_one_height = face.surface().buffer(-1.6) - shapely.box(-27, -27, 27, 27)
    assert fully.contains(beyond_one_height)
    assert {each.name: each.because for each in plan.recipe.not_inspected}["top-2"] == "glued"

    grid = grid_of(face, 0.25)
    seen = views_by_face(plan.recipe, CALIBRATION, clean_part(file, 1, "white", ASKEW))[face]
    assert not uncovered_area(grid, seen).any()
    # Just beyond the boss, as each camera looks, the face is behind it.
    for view, each in zip(plan.recipe.sides[0].views, seen, strict=True):
        look = (3.5, -3.5) - plan.views[view.name].table_from_camera[:2, 3]
        behind = (*look / np.abs(look).max() * 17.5, 1)
        x, y, w = each.view.view_from_grid @ np.linalg.inv(grid.face_from_grid) @ behind
        assert (round(y / w), round(x / w)) not in zip(*each.view.valid.nonzero(), strict=True)


def test_standing_back_saves_views_unless_that_is_ruled_out():
    wide, sharp = (plan_of(rectangle(200, 70, 20), at_focus=each) for each in (False, True))
    assert len(wide.views) < len(sharp.views)
    assert wide.faces["top"].uncovered.is_empty
    for view in sharp.views.values():
        camera_z, ahead_z = view.table_from_camera[2, [3, 2]]
        assert (20 - camera_z) / ahead_z == pytest.approx(250)


def test_a_black_cover_on_a_stand_is_found_against_the_table_on_every_side(tmp_path):
    scene = scene_of(mesh_from(cover(), tmp_path / "cover.stl", 200))
    home = choose_load_pose([scene], scene.robot.posture(PANEL.load_pose))
    recipe = PANEL.model_copy(update={"load_pose": scene.robot.position(home)})
    assert scene.checker.is_clear(home[None], NOMINAL_MARGIN_MM).all()
    recipe = recipe.model_copy(
        update={"mesh": KeptMesh.of(scene.mesh.vertices_mm, scene.mesh.corners)}
    )

    on_table = PANEL.placement.model_copy(
        update={"table_radius_mm": SETTINGS.workspace.table_radius_mm}
    )
    recipe = recipe.model_copy(update={"placement": on_table})

    def locate(file):
        capture = next(captures_of(Studio(2), clean_part(file, 2, "black", ASKEW, 200), recipe))
        return locate_part(CALIBRATION, capture, recipe, recipe.sides[0])

    found = locate(tmp_path / "cover.stl").table_from_part
    assert found[:2, 3] == pytest.approx((3.5, -3.5), abs=0.5)
    cover(length=212).export(tmp_path / "deeper.stl")
    with pytest.raises(CannotInspect, match="lacks"):
        locate(tmp_path / "deeper.stl")


def located(plan, part):
    capture = next(captures_of(Studio(2), part, plan.recipe))
    return locate_part(CALIBRATION, capture, plan.recipe, plan.recipe.sides[0])


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_solid_part_is_located_despite_its_walls(boss, colour):
    file, plan = boss
    found = located(plan, clean_part(file, 2, colour, ASKEW)).table_from_part
    assert found[:2, 3] == pytest.approx((3.5, -3.5), abs=0.5)
    assert np.degrees(np.arcsin(found[1, 0])) == pytest.approx(2.7, abs=0.2)


def test_a_missing_misplaced_or_other_solid_part_is_refused(boss, tmp_path):
    file, plan = boss
    part = clean_part(file, 2, "red", ASKEW)
    bossed(width=96).export(tmp_path / "other.stl")
    other = clean_part(tmp_path / "other.stl", 2, "red", Placement())
    cases = {"part_missing": None, "part_misplaced": part.placed(Placement(7)), "wrong_part": other}
    for code, wrong in cases.items():
        with pytest.raises(CannotInspect) as refusal:
            located(plan, wrong)
        assert refusal.value.code == code


def test_no_gloss_face_is_planned_under_a_fixed_lcd_though_the_first_is_matt():
    (gloss,), (side,) = PANEL.faces(), PANEL.sides
    faces = gloss.model_copy(update={"finish": "matt"}), gloss.model_copy(update={"name": "top"})
    like = PANEL.model_copy(update={"sides": [side.model_copy(update={"faces": faces})]})
    fixed = {"mount": "base", "pose": Pose(position_mm=(850, 0, 2000))}
    cell = CALIBRATION.model_copy(update={"display": CALIBRATION.display.model_copy(update=fixed)})
    with pytest.raises(PlanError, match="Gloss face top needs the LCD on the arm"):
        make_plan(PlanRequest(rectangle(100, 100, 20), like), SETTINGS, cell)


def test_a_rewritten_recipe_keeps_its_mode_and_the_link_to_it(tmp_path):
    file, link = tmp_path / "kept.yaml", tmp_path / "linked.yaml"
    file.write_text("earlier")
    file.chmod(0o660)
    link.symlink_to(file)
    assert write_recipe(PANEL, link, "New").read_text() == "earlier"
    assert link.is_symlink()
    assert (file.read_text()[:5], file.stat().st_mode & 0o777) == ("# New", 0o660)
