"""What a part's views hold against it when its inspection cannot finish."""

import math
from dataclasses import replace

import pytest

from cell.configuration.recipe import RecipeView
from cell.inspection import inspector as inspecting
from cell.inspection.capture import CannotInspect
from cell.inspection.inspector import PartInspector
from cell.inspection.judgement import Suspicion
from cell.records.record import Outcome
from cell.records.replay import StoredInspection, judge_captures
from tests.cell.cli.test_inspect import RedSpotter, picture
from tests.support import stored_parts as parts


def two_views_a_face():
    recipe = parts.make_recipe(faces=["top", "bottom"])
    sides = [
        side.model_copy(update={"views": (*side.views, RecipeView(name="last", face=side.name))})
        for side in recipe.sides
    ]
    return recipe.model_copy(update={"sides": tuple(sides)})


def captures(*kinds):
    views = [("top", "top"), ("top", "last"), ("bottom", "bottom"), ("bottom", "last")]
    for number, (kind, (face, view)) in enumerate(zip(kinds, views, strict=False)):
        pixels = picture(kind)
        pixels[0, 0] = number
        yield replace(parts.make_capture(number, face, pixels), view=view)


@pytest.fixture
def inspector(tmp_path):
    return PartInspector(two_views_a_face(), None, RedSpotter(parts.make_bundle(tmp_path / "b")))


@pytest.mark.parametrize(
    ("kinds", "code", "faces"),
    [
        (["bad"], "view_missing", ["top"]),
        (["good"], "view_missing", []),
        (["bad", "dark"], "unusable_photograph", ["top"]),
        (["dark", "bad"], "unusable_photograph", ["top"]),
        (["good", "dark", "good"], "unusable_photograph", []),
        (["bad", "bad", "bad"], "view_missing", ["top", "bottom"]),
    ],
)
def test_an_unfinished_face_is_judged_on_the_views_that_it_has(inspector, kinds, code, faces):
    outcome = judge_captures(inspector, captures(*kinds), two_views_a_face()).outcome
    assert (outcome.verdict, outcome.error_code, outcome.unjudged) == ("ERROR", code, False)
    assert [defect.face for defect in outcome.defects] == faces


@pytest.mark.parametrize("code", ["lens_dirty", "lens_smeared", "lcd_marked", "lcd_moved"])
@pytest.mark.parametrize("kind", ["bad", "good"])
def test_faulty_optics_leave_no_defect_and_clear_none(inspector, monkeypatch, code, kind):
    def refuse(*_):
        raise CannotInspect(code, "The optics are unsound", "Mend them")

    *sound, last = captures(kind, kind, kind, kind)
    for capture in sound:
        inspector.add(capture)
    monkeypatch.setattr(inspecting.Preprocessor, "add", refuse)
    outcome = judge_captures(inspector, [last], two_views_a_face()).outcome
    assert (outcome.error_code, outcome.defects, outcome.unjudged) == (code, (), True)
    assert inspector.defects == ()


def test_a_view_that_is_refused_for_blur_is_not_cleared(inspector, monkeypatch):
    def refuse(*_):
        raise CannotInspect("blurred", "An earlier view is blurred", "Focus the lens")

    first, last = captures("good", "bad")
    inspector.add(first)
    monkeypatch.setattr(inspecting.Preprocessor, "add", refuse)
    assert judge_captures(inspector, [last], two_views_a_face()).outcome.unjudged


@pytest.mark.parametrize(("code", "kept"), [("model_failed", 1), ("lcd_moved", 0)])
def test_a_face_that_cannot_be_judged_is_not_cleared(inspector, monkeypatch, code, kept):
    def refuse(*_):
        raise CannotInspect(code, "No judgement", "Try again")

    for capture in captures("bad", "bad", "good"):
        inspector.add(capture)
    monkeypatch.setattr(inspecting, "judge_face", refuse)
    found = inspector.suspicion()
    assert (len(found.defects), found.unjudged) == (kept, True)


@pytest.mark.parametrize(
    ("verdict", "score", "uncovered_mm2", "unjudged"),
    [("OK", -1, 0, False), ("REVIEW", 1, 0, True), ("ERROR", -1, 9, False), ("ERROR", 1, 9, True)],
)
def test_more_flaws_than_can_be_measured_are_not_cleared(verdict, score, uncovered_mm2, unjudged):
    judged = replace(parts.make_judgement(verdict, (), score), uncovered_mm2={"top": uncovered_mm2})
    assert Suspicion.of(judged) == Suspicion((), unjudged)
    assert Outcome.of(judged).unjudged == (unjudged and verdict == "ERROR")


def test_a_defect_that_cannot_be_stored_is_not_cleared():
    (defect,) = parts.make_judgement("NOK", ["dent"]).defects
    outcome = Outcome.interruption("stopped", "", Suspicion((replace(defect, size=math.nan),)))
    assert (outcome.defects, outcome.unjudged) == ((), True)


@pytest.mark.parametrize(("decision", "verdict"), [(None, "REVIEW"), ("accept", "OK")])
def test_a_crash_holds_the_retest_until_a_person_decides(tmp_path, decision, verdict):
    bundle, recipe = parts.make_bundle(tmp_path / "bundle"), parts.make_recipe()
    with parts.open_store(tmp_path / "data") as store:
        parts.begin(store, store.keep(recipe, None, bundle), "P-1")
    with parts.open_store(tmp_path / "data") as store:
        (died,) = store.recovered
        if decision:
            parts.review(store, died, decision)
        started = parts.begin(store, store.keep(recipe, None, bundle), "P-1")
        inspector = PartInspector(recipe, None, RedSpotter(bundle))
        for capture in captures("good"):
            store.add_capture(started, capture)
            inspector.add(capture)
        retest = store.finish(started, inspector.finish(), 1)
        assert (died.outcome.unjudged, retest.verdict) == (True, verdict)
        assert (f"inspection {died.id} " in retest.outcome.reason) == (verdict == "REVIEW")
        stored = StoredInspection.load(store.records, retest)
        replayed = stored.replay(lambda _: PartInspector(recipe, None, RedSpotter(bundle)))
        assert replayed.outcome == retest.outcome
