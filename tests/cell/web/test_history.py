"""What History lists, and how failures are worded."""

from pathlib import Path

import pytest

from cell.inspection.judgement import Verdict
from cell.records.reader import Search
from cell.web import history
from cell.web.history import history_page
from cell.web.wording import without_folders
from tests.support import stored_parts as parts


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with parts.open_store(folder / "data") as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(folder / "bundle"))
        for number in range(1, 13):
            judged = parts.make_judgement(*(("NOK", ["dent", "run"]) if number % 2 else ()))
            store.finish(parts.begin(store, setup, f"P-{number}"), judged, 1)
        yield store.records


def listed(records, search, before=None, after=None):
    page = history_page(records, search, before, after, 4)
    return [each.id for each in page.found], page.newer, page.matches, page.has_older


def test_a_beginning_obeys_the_other_filters_and_pages_both_ways(records):
    search = Search("p-", verdict=Verdict.NOK)
    assert listed(records, search) == ([11, 9, 7, 5], 0, 6, True)
    assert listed(records, search, before=5) == ([3, 1], 4, 6, False)
    assert listed(records, search, after=1) == ([9, 7, 5, 3], 1, 6, True)
    assert listed(records, search, after=7) == listed(records, search)


def test_a_whole_id_lists_no_other_part_but_tells_of_them(records):
    page = history_page(records, Search("p-1"), None, None, 4)
    assert ([each.part_id for each in page.found], page.of_similar_parts) == (["P-1"], 3)
    assert listed(records, Search("P-1", verdict=Verdict.OK))[0] == []
    assert listed(records, Search("0012"))[0] == [12]


def test_counting_stops_but_paging_goes_on(records, monkeypatch):
    monkeypatch.setattr(history, "MAX_COUNTED", 5)
    assert listed(records, Search(), before=6) == ([5, 4, 3, 2], 6, 6, True)


def test_the_kind_that_was_searched_for_is_shown(records):
    for kind, shown in [(None, "dent"), ("run", "run")]:
        page = history_page(records, Search("P-1", kind=kind), None, None, 4)
        assert page.findings(page.found[0])[0].kind == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/srv/my cell/inspections/a.png is missing", "inspections/a.png is missing"),
        (
            "Cannot store a review in /srv/my cell: full",
            "Cannot store a review in the data folder: full",
        ),
        ("Cannot read /mnt/archive/7/a.png: I/O error", "Cannot read a.png: I/O error"),
        ("See http://mes/a/b and front/edge/left", "See http://mes/a/b and front/edge/left"),
    ],
)
def test_no_folder_of_the_server_is_named(text, shown):
    assert without_folders(text, Path("/srv/my cell")) == shown
