from concurrent.futures import ThreadPoolExecutor

import pytest

from cell.records.audit import read_audit
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.reviews import ReviewRefused, Reviews
from tests.support.stored_parts import begin, review, run_part


def test_a_decision_stands_beside_the_verdict_and_follows_the_result(store, setup):
    record = run_part(store, setup, "REVIEW", ["dent"], destinations=["mes", "mqtt"])
    reviewed = store.reviews.add(record.id, "accept", " Inès ", "only dust")

    assert (reviewed.outcome, reviewed.review.decision) == (record.outcome, "accept")
    result, _, to_mes, to_mqtt = store.outbox.of_inspection(record.id)
    assert (to_mes.destination, to_mqtt.destination, to_mes.topic) == ("mes", "mqtt", "review")
    assert to_mes.id == to_mqtt.id != result.id
    decision = {"reviewer": "Inès", "decision": "accept", "reason": "only dust"}
    time = "2027-03-04T06:07:08.000009+01:00"
    assert to_mes.payload == result.payload | {"review": decision | {"id": 1, "time": time}}
    (entry,) = read_audit(store.records.database, action="review")
    assert (entry.actor, entry.details["inspection"]) == ("Inès", record.id)


def test_the_queue_holds_undecided_parts_oldest_first(store, setup):
    records = [run_part(store, setup, v) for v in ("REVIEW", "NOK", "REVIEW", "OK", "REVIEW")]
    review(store, records[2], "reject")
    assert [record.id for record in store.reviews.waiting()] == [1, 5]
    assert [record.id for record in store.reviews.waiting(after_id=1)] == [5]
    assert store.reviews.count_waiting() == 2


def test_a_decision_is_replaced_only_on_purpose_and_stays_in_the_history(store, setup):
    record = review(store, run_part(store, setup, "REVIEW"), "reject")
    with pytest.raises(ReviewRefused, match="quality has already rejected"):
        store.reviews.add(record.id, "accept", "night", "fine")
    assert review(store, record, "accept").review.decision == "accept"
    assert [r.decision for r in store.reviews.history(record.id)] == ["reject", "accept"]


@pytest.mark.parametrize("later", ["NOK", "REVIEW", "ERROR", "OK"])
def test_accepting_an_old_attempt_cannot_release_a_part_that_failed_since(store, setup, later):
    first = run_part(store, setup, "REVIEW", part_id="P")
    second = run_part(store, setup, later, part_id="P")
    with pytest.raises(ReviewRefused, match="inspection 2 has not released"):
        review(store, first, "accept")
    review(store, second, "accept")
    review(store, first, "accept")
    begin(store, setup, "P")
    with pytest.raises(ReviewRefused, match="being inspected again"):
        review(store, second, "accept")
    assert review(store, second, "reject").review.decision == "reject"


@pytest.mark.parametrize(
    "arguments", [(2, "a", "b"), (10**30, "a", "b"), (1, " ", "b"), (1, "a", "x" * 1001)]
)
def test_an_incomplete_review_stores_nothing(store, setup, arguments):
    run_part(store, setup, "REVIEW")
    with pytest.raises(ReviewRefused):
        store.reviews.add(arguments[0], "accept", *arguments[1:])
    assert store.reviews.count_waiting() == 1


def test_a_decision_whose_messages_do_not_fit_is_not_stored(store, setup):
    record = run_part(store, setup, "REVIEW", destinations=[f"station{n}" for n in range(50)])
    with store.records.database.reading() as sql:
        sql.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="full"):
        review(store, record, "accept")
    assert store.reviews.waiting() == [record]
    assert not list(read_audit(store.records.database, action="review"))


def test_another_connection_reviews_while_the_store_works(store, setup):
    waiting = [run_part(store, setup, "REVIEW") for _ in range(10)]
    with ThreadPoolExecutor() as pool, Records.open(store.data_dir, writable=True) as records:
        daemon = pool.submit(lambda: [run_part(store, setup).verdict for _ in range(10)])
        for record in waiting:
            Reviews(records).add(record.id, "accept", "quality", "fine")
    assert daemon.result() == ["OK"] * 10
    assert store.reviews.count_waiting() == 0
