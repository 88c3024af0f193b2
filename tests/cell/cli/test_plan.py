"""`cell plan` and `cell teach`."""

import json
import re
import shutil

import pytest
import shapely
from PIL import Image

from cell.commissioning.planning.report import COVERED, OUT_OF_REACH
from cell.configuration.documents import load_document
from cell.configuration.inspected import inspected_surface
from cell.configuration.recipe import Recipe
from tests.cell.commissioning.planning.cells import CONFIG, PANEL
from tests.cell.commissioning.planning.meshes import cover
from tests.support.program import invoke

OVER_THE_MIDDLE = [167.71, -70.3, 104.47, -124.17, -90, -12.29]


def cell(*arguments):
    return invoke(*arguments, "--config", CONFIG)


def test_a_rectangle_becomes_a_recipe_for_both_sides(tmp_path):
    out = tmp_path / "tile.yaml"
    out.write_text("earlier")
    like = CONFIG.parent / "recipes/brushed-plate.yaml"
    options = ["--both-sides", "--like", like, "--limit", "scratch_length_mm=4", "--json"]
    done = cell("plan", "60x40", "--out", out, *options)
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["views"] == 6
    recipe = load_document(out, Recipe)
    rules = [(f.name, f.finish, f.min_views, f.limits.scratch_length_mm) for f in recipe.faces()]
    assert rules == [("top", "matt", 3, 4), ("back-top", "matt", 3, 4)]
    assert (tmp_path / "tile.yaml.1.bak").read_text() == "earlier"


def test_a_symmetrical_sheet_gets_single_views_only_if_its_turning_is_trusted(tmp_path):
    out = tmp_path / "tile.yaml"
    plan = ["plan", "60x40", "--both-sides", "--out", out]
    refused = cell(*plan, "--min-views", 1)
    assert (refused.exit_code, "--min-views 2" in refused.stderr) == (2, True)
    assert cell(*plan).exit_code == 0
    trusting = "- name: back\n  turning_trusted_because: a keyed fixture\n"
    out.write_text(out.read_text().replace("- name: back\n", trusting))
    assert cell(*plan, "--min-views", 1).exit_code == 0
    assert load_document(out, Recipe).sides[1].turning_trusted_because == "a keyed fixture"


def test_no_recipe_is_written_until_all_that_is_uninspected_is_excluded(tmp_path):
    cover(60, 40, 20, radius=2).export(tmp_path / "cap.stl")
    out = tmp_path / "cap.yaml"
    walls = [f"--exclude={wall}=hidden in use" for wall in ("north", "south", "west")]
    command = ["plan", tmp_path / "cap.stl", "--units=mm", "--height-mm=20", "--out", out, *walls]
    refused = cell(*command, "--exclude=t*=a sound face is not given up by a pattern")
    assert (refused.exit_code, out.exists()) == (2, False)
    assert "because curved-unreachable cannot be inspected" in refused.stderr
    assert "Plan for cap: FAIL" in refused.stdout
    assert re.search(r"edge-margin .*inspects 2\d\.?\d?% of the part", refused.stdout, re.S)
    with Image.open(tmp_path / "cap-coverage.png") as picture:
        areas = {colour: count for count, colour in picture.getcolors(10**6)}
    assert min(sum(areas.get(each, 0) for each in COVERED), areas[OUT_OF_REACH]) > 20_000

    assert cell(*command, "--exclude=Curved-*=rim", "--exclude=east=no room").exit_code == 0
    recipe = load_document(out, Recipe)
    assert recipe.cad.path(out) == tmp_path / "cap.stl"
    assert {each.name: each.because for each in recipe.not_inspected}["curved-unreachable"] == "rim"


def low_cap_command(out, walls):
    options = ["--units=mm", "--height-mm=20", "--at-focus", *walls]
    return ["plan", out.with_name("cap.stl"), "--out", out, *options]


def test_one_reason_serves_for_all_that_is_unseen_and_gives_up_nothing_else(tmp_path):
    cover(60, 40, 20, radius=2).export(tmp_path / "cap.stl")
    out = tmp_path / "cap.yaml"
    walls = [f"--exclude={wall}=hidden in use" for wall in ("north", "south", "west")]
    command = low_cap_command(out, walls)
    assert cell(*command, "--accept-unseen", " by eye ").exit_code == 0
    recipe = load_document(out, Recipe)
    reasons = {each.name: each.because for each in recipe.not_inspected}
    assert [face.name for face in recipe.faces()] == ["top"]
    assert [reasons[name] for name in ("curved-unreachable", "north")] == [
        "by eye",
        "hidden in use",
    ]


def test_the_share_is_of_the_whole_part_with_a_face_that_is_out_of_reach(tmp_path):
    cover(60, 40, 20).export(tmp_path / "cap.stl")
    out = tmp_path / "cap.yaml"
    walls = [f"--exclude={wall}=by eye" for wall in ("north", "south", "west", "east-unreachable")]
    command = low_cap_command(out, walls)
    share = json.loads(cell(*command, "--json").stdout)["inspected_share"]
    assert share == pytest.approx(57 * 37 / (60 * 40 + 200 * 20), abs=1e-4)
    recipe = load_document(out, Recipe)
    assert (inspected_surface(recipe).share, recipe.cad.visible_mm2) == (share, 6400)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["part.stl"], "Give --units"),
        (["part.stl", "--units", "mm"], "No such file"),
        (["5x5"], "15–1500 mm"),
        (["100x100", "--exclude", "top"], "NAME=reason"),
        (["100x100", "--accept-unseen", " "], "--accept-unseen a reason"),
        (["100x100", "--exclude", "lid=x"], "No surface is named lid"),
        (["100x100", "--exclude", "top=x"], "no face to inspect"),
        (["100x100", "--limit", "scratch=1"], "unknown key"),
        (["100x100", "--set", "calibration=null"], "Calibrate the cell"),
        (["900x900"], "would strike lamp-1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, arguments, cause):
    done = cell("plan", *arguments, "--out", tmp_path / "a.yaml")
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.stderr


def teach(folder, joints_deg, *arguments):
    recipe = shutil.copy(CONFIG.parent / "recipes/painted-panel.yaml", folder)
    here = [f"simulation.joints_deg={list(joints_deg)}", f"storage.data_dir={folder / 'data'}"]
    done = cell("teach", recipe, *arguments, *(f"--set={each}" for each in here))
    return done, load_document(folder / "painted-panel.yaml", Recipe).sides[0].views


def test_the_present_pose_is_taught_in_its_place(tmp_path):
    done, views = teach(tmp_path, OVER_THE_MIDDLE, "middle", "--after", "nw-north")
    assert done.exit_code == 0, done.output
    assert (views[1].name, list(views[1].joints_deg)) == ("middle", OVER_THE_MIDDLE)
    assert (views[0], *views[2:]) == PANEL.sides[0].views


def test_a_pose_that_does_not_show_the_face_is_not_taught(tmp_path):
    done, views = teach(tmp_path, PANEL.load_pose.joints_deg, "nw-north")
    assert (done.exit_code, views) == (2, PANEL.sides[0].views)
    assert "Aim at it from 250 mm" in done.stderr


def test_another_parts_excluded_zones_are_not_inherited_unasked(tmp_path):
    other = (CONFIG.parent / "recipes/painted-panel.yaml").read_text().replace("front", "top")
    zone = "zones: [{name: label, centre_mm: [0, 0], diameter_mm: 9, excluded_because: covered}]"
    (tmp_path / "other.yaml").write_text(other.replace("min_views: 2", zone))
    done = cell(
        "plan", "30x30", "--out", tmp_path / "a.yaml", f"--set=recipes=[{tmp_path}/other.yaml]"
    )
    assert done.exit_code == 0, done.output
    assert load_document(tmp_path / "a.yaml", Recipe).faces()[0].zones == ()
    assert ("PASS" in done.stdout, "warning" in done.stderr) == (True, False)


def test_planning_again_keeps_the_recipes_own_zones_and_reference_parts(tmp_path):
    out = tmp_path / "a.yaml"
    text = (CONFIG.parent / "recipes/painted-panel.yaml").read_text()
    zone = "zones: [{name: z, centre_mm: [0, 0], diameter_mm: 9, limits: {scratch_length_mm: 4}}]"
    text = text.replace("min_views: 2", zone)
    text += "qualification: {reference_parts: [{part_id: A, verdict: NOK}]}"
    out.write_text(text)
    assert "would be lost" in cell("plan", "30x30", "--out", out, "--at-focus").stderr
    out.write_text(text.replace("front", "top"))
    assert cell("plan", "30x30", "--out", out, "--at-focus").exit_code == 0
    recipe = load_document(out, Recipe)
    assert (len(recipe.faces()[0].zones), len(recipe.qualification.reference_parts)) == (1, 1)


def test_nothing_is_planned_on_a_calibration_that_failed_its_check(tmp_path):
    file = shutil.copy(CONFIG.parent / "sim-calibration.yaml", tmp_path / "c.yaml")
    (tmp_path / "c.yaml.failed-check").touch()
    done = cell("plan", "30x30", "--out", tmp_path / "a.yaml", f"--set=calibration={file}")
    assert (done.exit_code, "failed its last check" in done.stderr) == (2, True)


def test_a_part_that_no_load_pose_shows_against_the_table_is_warned_of(tmp_path):
    small_table = "--set=workspace.table_radius_mm=10"
    done = cell("plan", "30x30", "--out", tmp_path / "a.yaml", small_table, "--at-focus")
    assert "seen against the room" in done.stderr


def test_a_sheet_without_cad_is_traced_from_a_sample(tmp_path):
    out, data = tmp_path / "a.yaml", f"--set=storage.data_dir={tmp_path / 'data'}"
    done = cell("plan", "sample", "--out", out, "--yes", "--min-views=1", data)
    assert done.exit_code == 0, done.output
    (traced,), (true,) = load_document(out, Recipe).faces(), PANEL.faces()
    offset_mm = traced.pose.position_mm[:2]
    surface = shapely.transform(traced.surface(), lambda points_mm: points_mm + offset_mm)
    assert surface.hausdorff_distance(true.surface()) < 1.2
    assert sorted(hole.diameter_mm for hole in traced.holes) == pytest.approx(
        [12, 12, 16, 16, 22], abs=0.5
    )


def test_a_flat_face_that_is_out_of_reach_is_not_given_up_by_a_pattern(tmp_path):
    cover(60, 40, 20).export(tmp_path / "cap.stl")
    walls = [f"--exclude={wall}=by eye" for wall in ("north", "south", "west", "e*")]
    options = ["--units=mm", "--height-mm=20", "--out", tmp_path / "cap.yaml", "--at-focus"]
    refused = cell("plan", tmp_path / "cap.stl", *options, *walls)
    assert "because east-unreachable cannot be inspected" in refused.stderr
