"""Searching by a piece of a part's ID."""

import itertools
import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.inspection.judgement import Verdict
from cell.records.reader import Records, Search
from cell.records.synthetic import fill_with_synthetic
from tests.support import stored_parts as parts

IDS = ["P-1", "p-10", "P-001", "P%1", "P_1", "AB0010", "LOT-x7K2", "Tür-12", "1", "10-3", "0", None]
TYPED = ["p", "P-1", "p%", "P_", "1", "010", "X7k2", "k2", "2", "TÜR", "ab0010", "8370_", "0", "*"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Each ID three times, under a clock that comes back to the same hours."""
    folder, clock = tmp_path_factory.mktemp("pieces"), parts.Clock()
    with parts.open_store(folder / "data", clock) as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(folder / "bundle"))
        stored = []
        for number, part_id in enumerate(IDS * 3):
            clock.now = parts.MORNING + timedelta(hours=number // 5 % 3)
            judged = parts.make_judgement(*(("NOK", ["dent"] * 2) if number % 5 < 2 else ()))
            stored.append(store.finish(parts.begin(store, setup, part_id), judged, 1))
        parts.begin(store, setup, "P-1")
        yield store.records, stored


def is_like(part_id, typed):
    number, word = (re.search(f"{each}*$", part_id)[0] for each in (r"\d", "[0-9A-Za-z]"))
    return (
        part_id.lower().startswith(typed.lower())
        or word.lower() == typed.lower()
        or (typed.isdigit() and number != "" and int(number) == int(typed) > 0)
    )


@given(
    st.sampled_from(TYPED),
    st.sampled_from([None, Verdict.NOK]),
    st.sampled_from([None, "dent"]),
    st.sampled_from([None, parts.MORNING + timedelta(hours=1)]),
    st.booleans(),
    st.integers(1, 40),
)
def test_it_finds_and_counts_what_a_plain_filter_finds(
    history, typed, verdict, kind, since, newest_first, most
):
    records, stored = history
    expected = [
        record.id
        for record in (stored[::-1] if newest_first else stored)
        if is_like(record.part_id, typed)
        and verdict in (None, record.verdict)
        and (kind is None or record.outcome.defects)
        and (since is None or record.started_at >= since)
    ]
    search = Search(since=since, verdict=verdict, kind=kind, part_like=typed)
    found = records.search(search, newest_first=newest_first, limit=most)
    assert [record.id for record in found] == expected[:most]
    assert records.count(search, most) == len(expected[:most])
    between = records.count(search, 99, after_id=most, before_id=30)
    assert between == sum(most < id_ < 30 for id_ in expected)


def test_no_search_by_a_piece_scans_a_table(tmp_path):
    """Reading a row takes SQLite at least three steps."""
    rows = 6000
    with parts.open_store(tmp_path) as store:
        fill_with_synthetic(store.records.database, rows, parts.MORNING, timedelta(seconds=15))
    pieces = ["8370_2027", "8370_2027_03_04_06_07_08_0000000", "13", "absent", "TÜR"]
    filters = [{}, {"verdict": Verdict.OK}, {"recipe": "absent"}, {"kind": "scratch"}]
    with Records.open(tmp_path) as records:
        steps = itertools.count(step=10)
        with records.database.reading() as sql:
            sql.set_progress_handler(lambda: next(steps) < 0, 10)
        for piece, others in itertools.product(pieces, filters):
            before = next(steps)
            records.count(Search(part_like=piece, **others), 5)
            assert next(steps) - before < 2 * rows, (piece, others)
        assert [each.id for each in records.search(Search(part_like="13"))] == [13]
