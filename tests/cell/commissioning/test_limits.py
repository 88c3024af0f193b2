"""The rules beneath the Limits page."""

import math
import random

import numpy as np
import pytest

from cell.commissioning import qualifying
from cell.commissioning.limits.changing import Production, RecipeLimits
from cell.commissioning.limits.sheet import (
    FaceSheet,
    SheetError,
    keys_by_kind,
    number_in,
    sheet_of,
    with_limits_of,
    with_sheet,
)
from cell.commissioning.zoning.strokes import Box, Brush, WholeFace, after_stroke
from cell.configuration.faces import union_of
from cell.configuration.recipe_text import parsed
from cell.daemon.configuration import RequestError, load_configuration
from cell.inspection.judgement import Verdict
from cell.qualification.fingerprint import limits_of
from cell.qualification.ledger import Ledger, Qualified
from cell.records.database import local_time
from cell.records.recipe_versions import StaleEditError
from drivers.device import Provenance
from models.runtime.detector import Detector
from tests.cell.records.test_recipe_versions import BY_HAND, SHIPPED
from tests.support.built_parts import Spot, arch, box, flat, judged, on_the_arch, recipe_of
from tests.support.example_daemons import EXAMPLES, make_panel_bundle
from tests.support.examples import PANEL, PLATE
from tests.support.stored_parts import open_store

UP = (0, 0, 1)


def typed(recipe, face="front", **changes):
    """`limits` are added to the face's, and anything else replaces what it has."""
    sheet = sheet_of(recipe)
    given = sheet[face].model_dump()
    limits = given["limits"] | changes.pop("limits", {})
    return with_sheet(recipe, sheet | {face: FaceSheet(**given | changes | {"limits": limits})})


def test_a_number_may_have_a_decimal_comma_unless_that_could_mark_thousands():
    chance = random.Random(0)
    for number in (round(chance.uniform(0, 1000), chance.randint(0, 2)) for _ in range(200)):
        assert number_in(f" {number} ") == number_in(str(number).replace(".", ",")) == number
    assert number_in("0,125") == number_in(",125") == 0.125
    for text in ("1,000", "1.000", "2,500", "1,2,3", "5 mm", "nan", "1e3", "1_0"):
        with pytest.raises(ValueError, match=r"could be|not a number"):
            number_in(text)


def test_every_key_that_the_page_offers_reaches_the_recipe():
    kinds = keys_by_kind(PANEL, ["rust"])
    values = {"count": "3", "ignore_below_mm": "0,5"}
    limits = {f"{kind}_{m}": values.get(m, "2,5") for kind in kinds for m in kinds[kind]}
    (face,) = typed(PANEL, limits=limits, paint_limits={"least_gloss_percent": "90,5"}).faces()
    assert face.limits.stated() == {key: float(v.replace(",", ".")) for key, v in limits.items()}
    assert {"rust_depth_um", "colour_spacing_mm", "crater_count_area_cm2"} <= limits.keys()
    assert face.paint_limits.stated() == {"least_gloss_percent": 90.5}
    assert "dent" not in keys_by_kind(PLATE, [])


def test_an_untouched_sheet_changes_nothing(tmp_path):
    recipe = parsed(BY_HAND, tmp_path / "box.yaml")
    sent = {
        name: FaceSheet.model_validate_json(f.model_dump_json())
        for name, f in sheet_of(recipe).items()
    }
    assert with_sheet(recipe, sent) == recipe


def test_each_mistake_is_named_with_its_place():
    zone = {"name": "a", "regions": [box(0, 0, 9, 9)]}
    zones = [
        zone | {"limits": {"dent_count": "1,5"}},
        zone | {"name": "b", "excluded_because": " "},
    ]
    with pytest.raises(SheetError) as refusal:
        typed(PANEL, limits={"dent_depth_um": "deep"}, zones=zones)
    assert {(each.face, each.zone, each.key) for each in refusal.value.mistakes} == {
        ("front", "a", "dent_count"),
        ("front", "b", "excluded_because"),
        ("front", None, "dent_depth_um"),
    }
    for changes, advice in [
        ({"limits": {"colour_count": "2"}}, "no colour is tolerated without a size limit"),
        ({"zones": [zone, zone]}, "its own name"),
        ({"zones": [zone | {"name": "unreachable-1"}]}, "planner's"),
        (
            {
                "zones": [
                    {"name": "a", "regions": [box(-200, -200, 200, 200)], "excluded_because": "x"}
                ]
            },
            "nothing to inspect",
        ),
    ]:
        with pytest.raises(SheetError, match=advice):
            typed(PANEL, **changes)


def test_an_earlier_version_fits_only_the_same_faces():
    now, earlier = recipe_of([flat({"scratch_length_mm": 2})]), recipe_of([flat({})])
    assert sheet_of(with_limits_of(now, earlier)) == sheet_of(earlier)
    with pytest.raises(SheetError, match="faces have changed"):
        with_limits_of(now, recipe_of([flat({}, outline=box(0, 0, 50, 50))]))


def dabs(points_mm, radius_mm, normals=None):
    pairs = zip(points_mm, normals or [UP] * len(points_mm), strict=True)
    return Brush(tool="brush", side="front", dabs=list(pairs), radius_mm=radius_mm)


def test_strokes_add_to_a_zone_and_take_from_it_on_their_own_side():
    recipe = recipe_of([flat({})], [flat({}, "back")])
    line = dabs([(x, 0, 0) for x in range(-30, 31, 2)], 10)
    areas = after_stroke(recipe, {}, line, erase=False)
    assert areas.keys() == {"top"}
    assert union_of(areas["top"]).area == pytest.approx(1200 + 100 * math.pi, rel=0.03)
    hole = Box(tool="box", face="top", corners_mm=[(5, 5), (-5, -5)])
    holed = after_stroke(recipe, areas, hole, erase=True)
    assert union_of(areas["top"]).area - union_of(holed["top"]).area == pytest.approx(100, rel=0.1)
    whole = WholeFace(tool="face", face="top")
    filled = after_stroke(recipe, holed, whole, erase=False)
    assert union_of(filled["top"]).contains(recipe.faces()[0].surface())
    assert after_stroke(recipe, filled, whole, erase=True) == {}


def test_a_brush_does_not_paint_through_a_thin_wall():
    under = flat({}, "under", pose={"position_mm": (0, 0, -1), "rotation_deg": (180, 0, 0)})
    recipe = recipe_of([flat({}), under])
    assert after_stroke(recipe, {}, dabs([(0, 0, 0)], 10), erase=False).keys() == {"top"}


def test_a_stroke_over_a_curve_s_seam_makes_one_zone_that_counts_flaws_on_both_faces():
    recipe = arch({"inclusion_width_mm": 2.5})
    points_mm = [on_the_arch(30, arc) for arc in np.arange(-30.0, 31)]
    stroke = dabs(points_mm, 12, [(0, y / 40, z / 40) for _, y, z in points_mm])
    rules = {"name": "a", "limits": {"inclusion_width_mm": "2,5", "inclusion_count": "1"}}
    for face, regions in after_stroke(recipe, {}, stroke, erase=False).items():
        recipe = typed(recipe, face, zones=[rules | {"regions": regions}])
    first = Spot(on_the_arch(30, -25))
    verdicts = [judged(recipe, first, Spot(on_the_arch(x, 25))).verdict for x in (21, 15)]
    assert verdicts == [Verdict.NOK, Verdict.OK]


class Plant:
    """A cell with a real camera, as its daemon left the records."""

    def __init__(self, folder, store):
        self.file, self.store, self.camera = folder / "panel.yaml", store, Provenance.REAL
        self.file.write_bytes(SHIPPED.read_bytes())
        self.overrides = [
            f"recipes=[{self.file}]",
            f"inference.models={make_panel_bundle(folder / 'bundle')}",
            f"storage.data_dir={store.data_dir}",
        ]
        self.restart()

    def restart(self):
        self.configuration = load_configuration(EXAMPLES / "simulated-cell.yaml", self.overrides)
        self.setup = self.configuration.keep(self.store, PANEL.name)

    @property
    def limits(self):
        return RecipeLimits(self.configuration, PANEL.name, Production(self.setup.id, self.camera))

    def save(self, recipe=None, **limits):
        now = self.limits
        recipe = recipe or typed(now.newest, limits=limits)
        return now.versions.save(recipe, now.state.stamp, "ann", "New standard")

    def qualify(self, camera=Provenance.REAL, problems=()):
        now = self.limits
        entry = Qualified(
            recipe=PANEL.name,
            fingerprint=now.fingerprint(now.newest),
            passed=not problems,
            problems=list(problems),
            camera=camera,
            runs=[],
            figures={},
            ranges={},
        )
        Ledger(self.store.records).append(entry, "ann", local_time())

    def use(self):
        now = self.limits
        now.put_to_use(now.state.stamp, "ann")

    def may_produce_after_a_restart(self):
        self.restart()
        recipe = self.configuration.recipe_named(None)
        return qualifying.status_of(self.configuration, recipe).permit.refusal is None


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.setattr(Detector, "__init__", lambda *_: None)
    with open_store(tmp_path / "data") as store:
        yield Plant(tmp_path, store)


def test_saved_limits_reach_the_file_and_the_daemon_only_once_they_are_qualified(plant):
    plant.qualify()
    plant.save(dent_depth_um="20")
    assert plant.may_produce_after_a_restart()
    for attempt in ({"camera": Provenance.SIMULATED}, {"problems": ["One miss"]}):
        plant.qualify(**attempt)
        with pytest.raises(RequestError, match="not qualified"):
            plant.use()
    assert plant.limits.failure == "One miss"
    assert plant.file.read_bytes() == SHIPPED.read_bytes()

    plant.qualify()
    plant.use()
    now = plant.limits
    assert (now.pending, now.is_running) == (None, False)
    activated = plant.configuration.stored_activations().read(PANEL.name)
    assert activated.limits == limits_of(now.fingerprint(now.state.recipe))
    assert plant.may_produce_after_a_restart()
    assert plant.setup.recipe.faces()[0].limits.dent_depth_um == 20

    plant.save(plant.limits.with_version(now.state.versions[0]))
    plant.use()
    assert plant.file.read_bytes() == SHIPPED.read_bytes()


@pytest.mark.parametrize(
    ("camera", "was_qualified", "is_refused"),
    [(Provenance.SIMULATED, True, False), (None, True, True), (Provenance.REAL, False, False)],
)
def test_unqualified_limits_are_refused_only_where_they_would_stop_a_line(
    plant, camera, was_qualified, is_refused
):
    if was_qualified:
        plant.qualify()
    plant.camera = camera
    plant.save(dent_depth_um="20")
    assert bool(plant.limits.refusal()) == is_refused


def test_limits_edited_by_hand_cannot_stop_the_running_line_and_outdate_a_saved_version(plant):
    plant.qualify()
    plant.save(dent_depth_um="20")
    plant.file.write_text(f"# A remark\n{SHIPPED.read_text()}")
    assert plant.limits.pending.number == 2
    plant.file.write_text(SHIPPED.read_text().replace("um: 25", "um: 30"))
    assert plant.limits.pending is None
    with pytest.raises(RequestError, match="not qualified"):
        plant.use()


def test_a_saved_version_keeps_an_exposure_that_was_written_after_it(plant):
    plant.save(dent_depth_um="20")
    before = plant.limits
    white, fringes = before.state.recipe.lights
    lights = (white.model_copy(update={"exposure_us": 9000.0}), fringes)
    changed = before.state.recipe.model_copy(update={"lights": lights})
    before.versions.write(changed, before.state.stamp, "bob", "Brighter lamps")
    with pytest.raises(StaleEditError):
        plant.limits.put_to_use(before.state.stamp, "ann")
    plant.use()
    recipe = plant.limits.state.recipe
    assert (recipe.lights[0].exposure_us, recipe.faces()[0].limits.dent_depth_um) == (9000, 20)


def test_limits_with_which_the_daemon_would_not_start_never_reach_the_file(plant):
    plant.camera = Provenance.SIMULATED
    recipe = typed(plant.limits.newest, paint_limits={"least_gloss_percent": "90"})
    assert "needs a reference" in next(plant.limits.cautions(recipe))
    plant.save(recipe)
    with pytest.raises(RequestError, match="needs a reference"):
        plant.use()
    assert plant.file.read_bytes() == SHIPPED.read_bytes()


def test_a_person_is_told_of_a_limit_beyond_the_lens_and_of_a_smaller_inspected_share(plant):
    label = {"name": "label", "regions": [box(0, 0, 60, 60)], "excluded_because": "a sticker"}
    recipe = typed(plant.limits.newest, limits={"scratch_length_mm": "0,5"}, zones=[label])
    share, lens = plant.limits.cautions(recipe)
    assert share.startswith("The inspected share goes from 97")
    assert "scratch_length_mm 0.5 needs pixels" in lens


def test_limits_can_be_set_before_there_is_a_bundle(plant, tmp_path):
    plant.overrides += [f"inference.models={tmp_path / 'none'}", "inference.require_models=false"]
    plant.restart()
    plant.save(dent_depth_um="20")
    plant.use()
    assert not plant.limits.is_running
    plant.restart()
    assert plant.limits.is_running
    assert plant.setup.recipe.faces()[0].limits.dent_depth_um == 20
