import random
from collections import Counter
from datetime import timedelta
from statistics import fmean

import pytest

from cell.records import trends
from tests.support import stored_parts as parts

DAY = parts.MORNING, parts.MORNING + timedelta(days=1)


def test_yield_counts_each_part_at_its_first_judgement(store, setup):
    history = {"A": ["OK", "OK"], "B": ["NOK", "OK"], "C": ["ERROR", "OK"], "D": ["REVIEW"]}
    for part_id, verdicts in history.items():
        for verdict in verdicts:
            record = parts.run_part(store, setup, verdict, part_id=part_id)
    parts.review(store, record, "accept")

    total = trends.totals(store.records, *DAY)
    assert (total.first_passes, total.first_pass_yield) == (4, 0.5)
    assert (total.ok, total.review, total.nok, total.error, total.simulated) == (3, 2, 1, 1, 7)
    assert trends.totals(store.records, *DAY, recipe="door").first_pass_yield is None


def test_roll_ups_agree_with_the_records_whatever_the_clock_does(store, clock, bundle):
    seeded = random.Random(0)
    setups = [store.keep(parts.make_recipe(name), None, bundle) for name in ("plate", "door")]

    def any_time():
        return DAY[0].replace(second=0, microsecond=0) + timedelta(minutes=seeded.randrange(90))

    stored, first_passes = [], {}
    for _ in range(60):
        clock.now, verdict = any_time(), seeded.choice(["OK", "OK", "NOK", "ERROR"])
        kinds = seeded.choices(["dent", "scratch"], k=2) * (verdict == "NOK")
        started = parts.begin(store, seeded.choice(setups), f"P{seeded.randrange(45)}")
        store.add_capture(started, parts.make_capture())
        judgement = parts.make_judgement(verdict, kinds, seeded.uniform(-9, -1))
        stored.append(record := store.finish(started, judgement, seeded.uniform(5, 9)))
        if verdict != "ERROR":
            first_passes.setdefault(record.part_id, record)

    for _ in range(150):
        span, recipe = sorted([any_time(), any_time()]), seeded.choice([None, "door"])
        within = [r for r in stored if span[0] <= r.started_at < span[1]]
        within = [r for r in within if recipe in (None, r.recipe)]
        firsts = [r.verdict for r in within if first_passes.get(r.part_id) is r]
        cycles = [r.cycle_s for r in within if r.verdict != "ERROR"]
        scores = [r.outcome.score for r in within if r.verdict == "OK"]
        verdicts = Counter(r.verdict for r in within)
        expected = [verdicts[v] for v in ("OK", "REVIEW", "NOK", "ERROR")]
        expected += [len(firsts), firsts.count("OK"), len(within)]
        expected += [
            f(values) if values else None for values in (cycles, scores) for f in (fmean, max)
        ]
        total = trends.totals(store.records, *span, recipe)
        assert list(vars(total).values()) == pytest.approx(expected)

        kinds = Counter(kind for r in within for kind in {d.kind for d in r.outcome.defects})
        pareto = trends.pareto(store.records, trends.Loss.DEFECT, *span, recipe)
        assert (pareto, list(pareto.values())) == (kinds, sorted(kinds.values(), reverse=True))
        places = trends.defect_positions(store.records, "door", "top", *span)
        doors = [r.id for r in within if r.recipe == "door" for _ in r.outcome.defects]
        assert sorted(place.inspection_id for place in places) == doors


def test_faults_count_with_a_part_or_without(store, setup):
    store.abort(parts.begin(store, setup), "camera", "No frame", 1)
    parts.run_part(store, setup, "ERROR")
    for code in ("camera", "door_opened", "door_opened"):
        store.audit("daemon", "fault", code=code, recipe="plate")
    assert trends.pareto(store.records, trends.Loss.ERROR) == {"camera": 1, "uncovered": 1}
    faults = trends.pareto(store.records, trends.Loss.FAULT, recipe="plate")
    assert list(faults.items()) == [("door_opened", 2), ("camera", 1)]


def test_an_upgrade_counts_what_was_stored_before_it(tmp_path, bundle):
    with parts.open_store(tmp_path / "old") as old:
        setup = old.keep(parts.make_recipe(), None, bundle)
        for verdict in ("OK", "REVIEW", "REVIEW"):
            record = parts.run_part(old, setup, verdict)
        parts.review(old, record, "accept")
    parts.rewrite_in_format(tmp_path / "old", 1)
    with parts.open_store(tmp_path / "old") as store:
        assert trends.totals(store.records, DAY[0] - timedelta(days=1), DAY[1]).inspections == 3
        assert [record.id for record in store.reviews.waiting()] == [2]
