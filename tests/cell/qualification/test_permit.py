from datetime import datetime, timedelta
from itertools import product

import pytest
from pydantic import ValidationError

from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.production import Shift
from cell.configuration.recipe import Qualification, Recipe
from cell.inspection.judgement import RULES_VERSION
from cell.qualification.fingerprint import changes, fingerprint_of
from cell.qualification.ledger import Checked, History, Override, Qualified
from cell.qualification.permit import permit_of
from cell.qualification.replay_rules import frames_for
from drivers.camera.genicam.settings import GenICamSettings
from drivers.device import Provenance
from tests.support.example_daemons import EXAMPLES
from tests.support.stored_parts import make_recipe

SEVEN = datetime(2027, 3, 4, 7).astimezone()
SHIFTS = [
    Shift(name="early", start="06:00", end="14:00"),
    Shift(name="late", start="14:00", end="22:00"),
]
RECIPE = make_recipe(qualification={"reference_parts": [{"part_id": "R", "verdict": "NOK"}]})
NOW, OTHER = {"bundle": "a", "lights": "a"}, {"bundle": "a", "lights": "b"}


def entry(kind, id_, passed=True, **changes):
    fields = {"id": id_, "time": SEVEN, "recipe": "plate", "fingerprint": NOW, "passed": passed}
    fields |= {"problems": [] if passed else ["wrong"], "camera": "real", "runs": []}
    fields |= {"figures": {}, "ranges": {}, "reference_parts": {"R": "NOK"}}
    fields |= {"reason": "why", "until": SEVEN + timedelta(hours=2)}
    return kind.model_validate(fields | changes)


def refusal(qualifications, check=None, override=None, hours=1, recipe=RECIPE):
    history, now = History(tuple(qualifications), check, override), SEVEN + timedelta(hours=hours)
    return permit_of(recipe, NOW, history, Provenance.REAL, SHIFTS, now).refusal


GOOD, CHECK = entry(Qualified, 1), entry(Checked, 2)


@pytest.mark.parametrize(
    ("change", "aspect"),
    [
        ("sides.0.views.0.table_deg=1", "views"),
        ("sides.0.faces.0.holes=[]", "views"),
        ("placement.max_shift_mm=5", "views"),
        ("lights.1.exposure_us=20000", "lights"),
        ("placement.light.exposure_us=9000", "lights"),
        ("sides.0.faces.0.limits.dent_depth_um=30", "limits"),
        ("sides.0.faces.0.edge_margin_mm=5", "limits"),
        ("kind_confidence=0.6", "limits"),
        ("qualification.criteria.runs=5", "criteria"),
        ("sides.0.instruction=Flip", None),
        ("models=elsewhere", None),
    ],
)
def test_a_change_is_named_by_its_aspect(change, aspect):
    file = EXAMPLES / "recipes/painted-panel.yaml"
    before, after = (
        fingerprint_of(load_document(file, Recipe, c), None, "a") for c in ([], [change])
    )
    assert changes(before, after) == [aspect] * bool(aspect)


def test_other_judging_rules_ask_for_qualification_again():
    now = fingerprint_of(RECIPE, None, "a")
    before = {aspect: value for aspect, value in now.items() if aspect != "judging rules"}

    def refusal_after(fingerprint):
        kinds = (Qualified, Checked, Override)
        qualified, *others = (entry(kind, 1, fingerprint=fingerprint) for kind in kinds)
        history = History((qualified,), *others)
        return permit_of(RECIPE, now, history, Provenance.REAL, SHIFTS, SEVEN).refusal

    assert refusal_after(now) is None
    assert refusal_after(before) == (
        "Recipe plate was qualified under version 1 of the judging rules, and this release has"
        f" version {RULES_VERSION}, so it must be qualified again"
    )


def test_tuning_the_camera_is_a_change_and_its_timeouts_are_none():
    plain, patient, bright = (
        fingerprint_of(RECIPE, None, "a", GenICamSettings.model_construct(**keys))
        for keys in ({}, {"timeout_s": 99}, {"gain_db": 6})
    )
    assert changes(plain, patient) == []
    assert changes(plain, bright) == changes(bright, plain) == ["camera settings"]


def test_another_bundle_or_calibration_is_a_change():
    file = EXAMPLES / "sim-calibration.yaml"
    first, second = (load_document(file, Calibration, c) for c in ([], ["camera.cx_px=400.01"]))
    found = changes(fingerprint_of(RECIPE, first, "a"), fingerprint_of(RECIPE, second, "b"))
    assert found == ["bundle", "calibration"]


@pytest.mark.parametrize(
    ("qualifications", "words"),
    [
        ([], "is not qualified"),
        ([entry(Qualified, 1, camera="simulated")], "not qualified with a real camera"),
        ([entry(Qualified, 1, camera="replayed")], "not qualified with a real camera"),
        ([entry(Qualified, 1, fingerprint=OTHER)], "when its lights changed"),
        ([entry(Qualified, 3, passed=False), GOOD], "failed its qualification"),
    ],
)
def test_what_does_not_qualify(qualifications, words):
    assert words in refusal(qualifications, CHECK)


@pytest.mark.parametrize("later", [{"fingerprint": OTHER}, {"camera": "simulated"}])
def test_a_failed_candidate_or_rehearsal_leaves_the_qualification_standing(later):
    assert refusal([entry(Qualified, 3, passed=False, **later), GOOD], CHECK) is None


@pytest.mark.parametrize(
    ("hours", "due"), [(0, False), (6.99, False), (7, True), (24, True), (-2, True)]
)
def test_a_check_lasts_for_its_shift(hours, due):
    assert bool(refusal([GOOD], CHECK, hours=hours)) == due


@pytest.mark.parametrize(
    "changes",
    [{"fingerprint": OTHER}, {"camera": "simulated"}, {"reference_parts": {"S": "NOK"}}],
)
def test_a_check_of_something_else_does_not_count(changes):
    assert "is due" in refusal([GOOD], entry(Checked, 2, **changes))


def test_deleting_the_reference_parts_takes_a_new_qualification_to_undo_their_failure():
    failed, plain = entry(Checked, 2, passed=False), make_recipe()
    assert refusal([GOOD], recipe=plain) is None
    assert "failed" in refusal([GOOD], failed, recipe=plain)
    assert refusal([entry(Qualified, 3), GOOD], failed, recipe=plain) is None


def replayed(id_, passed=True):
    fields = {"frames_of": 1, "candidate": 2, "verdicts": [], "relabelled": []}
    return entry(Qualified, id_, passed, replay=fields | {"vouched_unseen": False})


def test_old_frames_do_not_undo_a_failed_check():
    assert "failed" in refusal([replayed(3), GOOD], entry(Checked, 2, False), recipe=make_recipe())


def test_in_any_order_of_results_only_loaded_parts_overturn_a_failure():
    for results in product(product((True, False), repeat=2), repeat=4):
        entries, permitted = [], True
        for id_, (loaded, passed) in enumerate(results, 1):
            entries.insert(0, entry(Qualified, id_, passed) if loaded else replayed(id_, passed))
            permitted = passed and (loaded or permitted)
        assert (refusal(entries, CHECK) is None) == permitted, results


def test_a_replay_gets_the_latest_finished_real_frames_with_its_optics():
    def loaded(id_, **changes):
        return entry(Qualified, id_, **{"figures": {"errors": {}}} | changes)

    wanted = loaded(2, passed=False, fingerprint=NOW | {"bundle": "b", "limits": "b"})
    unfit = [{"camera": "simulated"}, {"fingerprint": OTHER}, {"figures": {}}]
    unfit += [{"fingerprint": NOW | {aspect: "b"}} for aspect in ("calibration", "mesh", "new")]
    history = History((*(loaded(3, **each) for each in unfit), wanted, loaded(1)))
    assert frames_for(history, NOW) is wanted


@pytest.mark.parametrize(("hours", "holds"), [(0, True), (1.99, True), (2, False), (-1, False)])
def test_an_override_expires_and_a_clock_set_back_does_not_stretch_it(hours, holds):
    assert (refusal([], override=entry(Override, 5), hours=hours) is None) == holds


def test_an_override_covers_no_later_change_or_failure():
    assert refusal([], override=entry(Override, 5, fingerprint=OTHER))
    assert refusal([GOOD], entry(Checked, 6, passed=False), entry(Override, 5))
    assert refusal([entry(Qualified, 6, passed=False)], CHECK, entry(Override, 5))
    assert refusal([GOOD], entry(Checked, 4, passed=False), entry(Override, 5)) is None


def test_reference_parts_must_include_a_defective_one():
    with pytest.raises(ValidationError, match="NOK"):
        Qualification(reference_parts=[{"part_id": "R", "verdict": "OK"}])
