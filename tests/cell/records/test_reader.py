import random
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.inspection.judgement import Verdict
from cell.records import reader
from cell.records.reader import Records, Search
from tests.support import stored_parts as parts

KINDS = ["dent", "scratch"]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Forty parts under a clock that jumps about, and one more still under way."""
    folder, clock, seeded = tmp_path_factory.mktemp("history"), parts.Clock(), random.Random(0)
    bundle = parts.make_bundle(folder / "bundle")
    with parts.open_store(folder / "data", clock) as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "PAGE_ROWS", 3)
        setups = [store.keep(parts.make_recipe(name), None, bundle) for name in "ab"]
        stored = []
        for _ in range(40):
            clock.now = parts.MORNING + timedelta(hours=seeded.randrange(10))
            verdict = seeded.choice(list(Verdict))
            kinds = [] if verdict == "OK" else seeded.choices(KINDS, k=seeded.randrange(4))
            part_id = seeded.choice(["P%", "P1", "p1", None])
            stored.append(parts.run_part(store, seeded.choice(setups), verdict, kinds, part_id))
        parts.begin(store, setups[0], "P1")
        with Records.open(folder / "data") as records:
            yield records, stored


def maybe(values):
    return st.none() | st.sampled_from(list(values))


hours = maybe(parts.MORNING + timedelta(hours=n) for n in range(-1, 11))


@given(
    st.builds(Search, maybe(["P%", "P1"]), hours, hours, maybe(Verdict), maybe(KINDS), maybe("ab")),
    st.booleans(),
    maybe(range(1, 8)),
    maybe(range(42)),
)
def test_a_search_finds_what_a_plain_filter_finds(history, search, newest_first, limit, after_id):
    records, stored = history
    expected = [
        r
        for r in (stored[::-1] if newest_first else stored)
        if search.part_id in {None, r.part_id}
        and search.verdict in {None, r.verdict}
        and search.recipe in {None, r.recipe}
        and search.kind in {None, *(defect.kind for defect in r.outcome.defects)}
        and (search.since is None or r.started_at >= search.since)
        and (search.until is None or r.started_at < search.until)
        and (after_id is None or (r.id < after_id if newest_first else r.id > after_id))
    ]
    found = records.search(search, newest_first=newest_first, after_id=after_id, limit=limit)
    assert list(found) == expected[:limit]


def test_every_page_is_read(history):
    records, stored = history
    assert list(records.search(Search())) == stored
    assert records.unfinished() == [41]


def test_a_stalled_reader_holds_up_neither_the_daemon_nor_its_log(store, setup):
    for _ in range(3):
        parts.run_part(store, setup)
    with Records.open(store.data_dir) as records:
        stalled = records.search(Search())
        next(stalled)
        latest = parts.run_part(store, setup)
        with store.records.database.reading() as sql:
            assert tuple(sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()) == (0, 0, 0)
        assert records.get(latest.id) == latest
