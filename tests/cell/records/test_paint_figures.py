"""A part's paint figures, from the store to every place that shows or sends them."""

import csv
from dataclasses import asdict, replace
from datetime import timedelta
from statistics import fmean
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from starlette.requests import Request

from cell.configuration.line import MesSettings
from cell.configuration.production import WHOLE_DAY
from cell.inspection.paint_figures import RELATIVE, Paint
from cell.line.defect_codes import DefectCodes
from cell.line.mes import telegram
from cell.qualification.drift import qualified_ranges
from cell.records.export import as_csv
from cell.records.paint_trends import paint_total
from cell.web.part_report import part_report
from cell.web.rendering import render
from cell.web.routes.parameters import TrendFilter
from cell.web.spans import Span, Window
from cell.web.trends import trends_of
from tests.support import stored_parts as parts


def paint(mrad=0.5):
    figures = {"peel_medium_mrad": mrad, "gloss_level": 0.7, "gloss_percent": 97.5}
    zones = {"part": {"peel_medium_mrad": 2 * mrad}, "dot": {}}
    return Paint(figures | {"colour_redder": -1.5}, {"top": figures}, zones, "#aa3322")


def run(store, setup, its_paint, verdict="OK"):
    started = parts.begin(store, setup, destinations=["mes"])
    store.add_capture(started, parts.make_capture(started.id))
    return store.finish(started, replace(parts.make_judgement(verdict), paint=its_paint), 1)


def test_the_figures_are_stored_exported_reported_and_sent(store, setup):
    record, unpainted = run(store, setup, paint()), run(store, setup, None)
    assert (record.outcome.paint, unpainted.outcome.paint) == (paint(), None)

    row, empty = csv.DictReader("".join(as_csv([record, unpainted])).splitlines())
    assert (row["paint_gloss_percent"], row["paint_colour_redder"]) == ("97.5", "-1.5")
    assert (row["paint_peel_long_mrad"], empty["paint_gloss_percent"]) == ("", "")
    assert '"peel_medium_mrad": 1.0' in row["paint_zones"]

    report = part_report(store.records, [record], parts.MORNING)
    assert all(each in report for each in ("Zone part", "1.000", "97.5%", "greener", RELATIVE))
    assert RELATIVE not in part_report(store.records, [unpainted], parts.MORNING)

    (message,) = store.outbox.of_inspection(record.id)
    assert message.payload["paint"] == asdict(paint())

    def items(**settings):
        root = ElementTree.fromstring(telegram(message, MesSettings(**settings), DefectCodes()))
        return {each.get("name"): each.get("value") for each in root.find("body/items")}

    assert dict(items().items() - items(omit_items=["paint"]).items()) == {
        "paintPeelMediumMrad": "0.500",
        "paintGlossLevel": "0.700",
        "paintGlossPercent": "97.500",
        "paintColourRedder": "-1.500",
        "paintPeelMediumMrad.part": "1.000",
    }


def test_any_span_totals_the_judged_parts_that_began_in_it(store, setup, clock):
    by_minute = {minute: 0.3 + minute % 17 / 100 for minute in range(0, 60, 4)}
    for minute, mrad in by_minute.items():
        clock.now = parts.MORNING + timedelta(minutes=minute)
        run(store, setup, paint(mrad), "NOK" if minute % 8 else "OK")
    run(store, setup, paint(9), "ERROR")
    for first, last in [(0, 60), (3, 5), (5, 41), (9, 26)]:
        values = [mrad for minute, mrad in by_minute.items() if first <= minute < last]
        span = [parts.MORNING + timedelta(minutes=minute) for minute in (first, last)]
        for zone, times in ((None, 1), ("part", 2)):
            total = paint_total(store.records, *span, "plate", zone, "peel_medium_mrad")
            expected = [times * each(values) for each in (fmean, min, max)]
            assert total.parts == len(values)
            assert [total.mean, total.least, total.most] == pytest.approx(expected)


def test_trends_chart_the_recipe_that_ran_last(store, setup, bundle, clock):
    def charted(recipe=None, zone=None):
        window = Window.chosen(Span.WEEK, [WHOLE_DAY], clock.now)
        return trends_of(store.records, window, recipe, None, zone)

    run(store, setup, None)
    assert charted().paint is None
    run(store, store.keep(parts.make_recipe("door"), None, bundle), paint(0.9))
    clock.now += timedelta(hours=1)
    run(store, setup, paint(0.4))
    for wanted, mean in [((), 0.4), (("door",), 0.9), (("door", "part"), 1.8), ((None, "'"), 0.4)]:
        periods = charted(*wanted).paint.charts[0].periods
        assert [each.mean for each in periods if each.parts] == [mean]
    assert [each.figure for each in charted().paint.charts] == ["peel_medium_mrad", "gloss_percent"]


def test_the_trends_page_draws_each_charted_figure(store, setup, clock):
    run(store, setup, paint(0))
    window = Window.chosen(Span.MONTH, [WHOLE_DAY], clock.now)
    trends = trends_of(store.records, window, None, None)
    station = SimpleNamespace(config=SimpleNamespace(ticket=None, open_viewing=True))
    app = SimpleNamespace(state=SimpleNamespace(station=station))
    request = Request({"type": "http", "app": app, "path": "/trends", "headers": []})
    values = {"wanted": TrendFilter(), "trends": trends, "kinds": [], "recipes": []}
    page = render(request, None, "trends", window=window, filters={}, **values).body.decode()
    assert page.count(RELATIVE) == 2
    assert "97.5%, from 97.5 to 97.5 in 1 parts" in page


def test_a_qualification_sets_the_range_that_paint_may_drift_in(store, setup):
    ranges = qualified_ranges([run(store, setup, paint(mrad)) for mrad in (0.4, 0.6)])
    assert (ranges["peel_medium_mrad"], ranges["gloss_level"]) == ((0, 0.69), (0.665, 0.735))
