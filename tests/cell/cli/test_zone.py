"""Zones that are painted on a picture, or exported from CAD."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from cell.commissioning.planning.lent_zones import require_zones_in_place
from cell.commissioning.planning.workflow import CadPart, write_recipe
from cell.commissioning.zoning.marking import PartPicture, ZoneError, surfaces_marker
from cell.commissioning.zoning.placing import ZoneRules, with_zone, zone_areas_mm2
from cell.configuration.documents import load_document
from cell.configuration.faces import Zone
from cell.configuration.inspected import inspected_surface
from cell.configuration.recipe import Recipe
from cell.control.paths import PlanError
from cell.inspection.judgement import Verdict
from tests.support.built_parts import (
    Spot,
    arch,
    arch_faces,
    arch_mesh,
    box,
    flat,
    judged,
    on_the_arch,
    recipe_of,
)
from tests.support.paths import ROOT
from tests.support.program import invoke

RED = (255, 0, 0)
ONE_ONLY = ZoneRules("a", {"inclusion_count": 1})


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """The demo panel's picture, with a ring 100 mm and 50 mm across around its middle."""
    file = tmp_path_factory.mktemp("zone") / "painted.png"
    done = invoke("zone", "picture", ROOT / "config/recipes/painted-panel.yaml", "--out", file)
    assert done.exit_code == 0, done.output
    rgb = np.array(Image.open(file))
    rows, columns = np.nonzero(rgb[40:, :, 0] < 255)
    y, x = np.indices(rgb.shape[:2])
    away_mm = np.hypot(x - 399.5, y - 40 - (rows.min() + rows.max()) / 2) * 300 / np.ptp(columns)
    rgb[(away_mm > 25) & (away_mm < 50)] = RED
    Image.fromarray(rgb).save(file.with_suffix(".jpg"))
    return file.with_suffix(".jpg")


@pytest.fixture
def recipe_file(tmp_path):
    return shutil.copy(ROOT / "config/recipes/painted-panel.yaml", tmp_path / "panel.yaml")


def test_a_painted_ring_becomes_a_zone_that_can_be_replaced_and_removed(painted, recipe_file):
    before = load_document(recipe_file, Recipe)
    limits = ["--limit", "inclusion_count=1", "--limit", "scratch_length_mm="]
    done = invoke("zone", "add", recipe_file, "ring", painted, *limits, "--json")
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["areas_mm2"] == {"front": pytest.approx(5890, rel=0.04)}
    zone = load_document(recipe_file, Recipe).faces()[0].zones[-1]
    assert zone.polygon().bounds == pytest.approx((-50, -50, 50, 50), abs=1)
    expected = {"dent_depth_um": 25, "lack_of_paint_width_mm": 1, "inclusion_count": 1}
    assert zone.limits.stated() == expected

    assert invoke("zone", "add", recipe_file, "ring", painted, "--exclude", "print").exit_code == 0
    after = load_document(recipe_file, Recipe)
    assert len(after.faces()[0].zones) == len(before.faces()[0].zones) + 1
    assert inspected_surface(after).share == pytest.approx(0.97 - 5890 / 65500, abs=0.01)

    assert invoke("zone", "remove", recipe_file, "ring").exit_code == 0
    assert load_document(recipe_file, Recipe) == before
    assert recipe_file.read_text() == (ROOT / "config/recipes/painted-panel.yaml").read_text()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["a"], "either limits, or a reason"),
        (["a", "--limit", "inclusion_cuont=1"], "Did you mean inclusion_count?"),
        (["a", "--limit", "scrach_length_mm=1"], "Did you mean scratch?"),
        (["a b", "--exclude", "print"], "name: should be up to 64"),
    ],
)
def test_a_refusal_leaves_the_recipe_alone(painted, recipe_file, words, advice):
    before = recipe_file.read_bytes()
    done = invoke("zone", "add", recipe_file, words[0], painted, *words[1:])
    assert (done.exit_code, recipe_file.read_bytes()) == (2, before)
    assert advice in done.output


def test_a_picture_that_is_unpainted_resized_or_of_another_part_is_refused(painted):
    square = flat({}, outline={"centre_mm": (0, 0), "diameter_mm": 100})
    picture, rgb = PartPicture(recipe_of([square])), np.array(Image.open(painted))
    for given, advice in [
        (rgb, "another part"),
        (rgb[::2, ::2], "keep its size"),
        (np.full_like(rgb, 200), "nothing on it has a colour"),
    ]:
        with pytest.raises(ZoneError, match=advice):
            picture.marker(given)


def holds_across_the_seam(recipe):
    """The zone is the arch's half at x > 0."""
    assert zone_areas_mm2(recipe, "a").keys() == {"north", "south"}
    first = Spot(on_the_arch(40, -25))
    verdicts = [judged(recipe, first, Spot(on_the_arch(x, 25))).verdict for x in (3, -3)]
    assert verdicts == [Verdict.NOK, Verdict.OK]


def test_surfaces_from_cad_become_a_zone_on_both_faces_of_a_curve(tmp_path):
    vertices_mm, corners = arch_mesh().arrays()
    elsewhere = np.array([500, 20, -70])
    half_mm = np.c_[vertices_mm[:, 0].clip(0), vertices_mm[:, 1:]]
    for name, points_mm in (("part", vertices_mm), ("half", half_mm), ("off", half_mm + 2)):
        trimesh.Trimesh((points_mm + elsewhere) / 10, corners).export(tmp_path / f"{name}.stl")
    file = tmp_path / "arch.yaml"
    _, cad = CadPart(tmp_path / "part.stl", "cm", "+z", vertices_mm[:, 2].min()).read(file)
    recipe = arch({"inclusion_width_mm": 2.5}).model_copy(update={"cad": cad})
    marker = surfaces_marker(recipe, file, tmp_path / "half.stl")
    write_recipe(with_zone(recipe, ONE_ONLY, marker), file, "")
    holds_across_the_seam(load_document(file, Recipe))
    with pytest.raises(ZoneError, match="do not lie on the part"):
        surfaces_marker(recipe, file, tmp_path / "off.stl")


def test_a_zone_that_is_placed_again_keeps_its_paint_limits():
    old = {"name": "a", "limits": {}, "paint_limits": {"most_colour_difference": 3}}
    face = arch({}).faces()[0]
    face = face.model_copy(update={"zones": (Zone(**old, **box(0, 0, 9, 9)),)})
    new = ZoneRules("a", {"scratch_length_mm": 2}).zone(face, (face.outline,))
    assert new.paint_limits.most_colour_difference == 3


def test_a_new_plan_may_not_move_a_zone_on_a_curve():
    limits, zone = {"scratch_length_mm": 5}, {"name": "a", "limits": {}} | box(0, 0, 20, 20)
    lender, (north, south) = arch(limits, zones=[zone]), arch_faces(limits)
    require_zones_in_place(lender, arch(limits))
    turned = recipe_of([north | {"pose": {"rotation_deg": (-25, 0, 0)}}, south], mesh=arch_mesh())
    require_zones_in_place(arch(limits), turned)
    with pytest.raises(PlanError, match="zone a would lie elsewhere"):
        require_zones_in_place(lender, turned)


@pytest.mark.acceptance
def test_paint_becomes_a_zone_on_both_faces_of_a_curve():
    recipe = arch({"inclusion_width_mm": 2.5})
    rgb = (picture := PartPicture(recipe)).blank()
    rgb[40:830, 400:800] = RED
    holds_across_the_seam(with_zone(recipe, ONE_ONLY, picture.marker(rgb)))
