"""Charts and drawings, against values worked out apart."""

import time
from dataclasses import replace
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cell.configuration.faces import Face
from cell.configuration.production import WHOLE_DAY
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.views import RegisteredView
from cell.records.labels import FaceLabels
from cell.records.trends import Totals
from cell.web.labelling import DrawnFlaw, drawing_of, fill
from cell.web.spans import Span, Window
from cell.web.trends import Axes, p_chart_point, trends_of
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.sample import photograph
from tests.support.stored_parts import (
    MORNING,
    Clock,
    begin,
    make_bundle,
    make_recipe,
    open_store,
    run_part,
)

TILE = Face(
    name="tile", outline={"corners_mm": [(1, 1), (5, 1), (5, 4), (1, 4)]}, edge_margin_mm=0.1
)


def passes(ok, parts):
    return Totals(ok, 0, parts - ok, 0, parts, ok, 0, None, None, None, None)


def test_control_limits_are_three_binomial_sigmas_within_zero_and_one():
    whole = passes(900, 1000)
    point = p_chart_point(MORNING, passes(80, 100), whole)
    assert (point.lower_limit, point.upper_limit) == pytest.approx((0.81, 0.99))
    assert point.out_of_control
    few = p_chart_point(MORNING, passes(3, 4), whole)
    assert (few.upper_limit, few.out_of_control) == (1, False)
    assert p_chart_point(MORNING, passes(0, 0), whole).lower_limit is None


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("span", Span)
def test_each_part_is_in_one_period_on_the_day_that_the_clocks_go_back(tmp_path, berlin, span):
    clock = Clock()
    with open_store(tmp_path / "data", clock) as store:
        setup = store.keep(make_recipe(), None, make_bundle(tmp_path / "bundle"))
        clock.now = MORNING.replace(month=10, day=31, hour=23)
        for verdict in ("OK", "NOK", "OK", "NOK"):
            run_part(store, setup, verdict, ["scratch"] * (verdict == "NOK"))
            clock.now += timedelta(minutes=15)
        window = Window.chosen(span, [WHOLE_DAY], MORNING, date(2027, 10, 31))
        trends = trends_of(store.records, window, None, None)
    assert sum(point.totals.inspections for point in trends.points) == 4
    assert all(a.since < b.since for a, b in pairwise(trends.points))
    assert [count for *_, count in trends.heat_maps[0].cells] == [2]
    axes = Axes(replace(trends, points=trends.points[:4]), [0.5, 0.5], 0.04)
    assert axes.ticks()[0] < 0.5 <= axes.ticks()[-1]
    assert axes.line([0.5, None, 0.5, 0.5]).count("M") == 2


@settings(max_examples=60)
@given(arrays(bool, (12, 16), elements=st.booleans()))
def test_labels_that_are_opened_and_saved_again_keep_every_pixel(mask):
    drawing = drawing_of(FaceLabels(None, {"dent": mask}, 0.25, "ann"), TILE)
    assert np.array_equal(fill(drawing.shapes, TILE, mask.shape), mask)


def test_a_line_has_its_width_in_millimetres_and_a_tap_is_a_dot():
    line = DrawnFlaw(kind="scratch", rings=[[(1.125, 3.375), (4.875, 3.375)]], width=0.25)
    assert np.argwhere(fill([line], TILE, (12, 16))).tolist() == [[2, n] for n in range(16)]
    assert fill([DrawnFlaw(kind="dent", rings=[[(3, 2)]], width=1)], TILE, (12, 16)).sum() > 9


def test_a_record_keeps_what_each_model_said_and_outlined(tmp_path):
    logits = np.full((40, 60), -5, np.float32)
    logits[10:14, 20:30] = 6
    scores = ScoreMap("unet", logits, np.zeros((1, 40, 60), np.float32), 1, Thresholds(1, 2), 0)
    (view,) = photograph(np.zeros((40, 60, 3), np.uint8)).views
    seen, evidence = (
        RegisteredView(view, view.valid, None, None),
        FaceEvidence(["scratch"], [scores]),
    )
    judgement = judge_part(
        {"top": judge_face("top", FaceViews(None, "white", [seen]), evidence, 0.9)}
    )
    with open_store(tmp_path / "data") as store:
        setup = store.keep(make_recipe(), None, make_bundle(tmp_path / "bundle"))
        explanation = store.finish(begin(store, setup), judgement, 1).outcome.explanation
    (opinion,), (outline,) = explanation.opinions, explanation.outlines
    assert list(vars(opinion).values()) == ["top", "unet", 6, 1, 2]
    assert sorted(outline.rings[0]) == [[20, 10], [20, 13], [29, 10], [29, 13]]
