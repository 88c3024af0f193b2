"""How long the records' queries take among a great many synthetic inspections."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, product
from pathlib import Path

from cell.inspection.judgement import Verdict
from cell.records import trends
from cell.records.audit import read_audit
from cell.records.reader import Search
from cell.records.store import Store
from cell.records.synthetic import fill_with_synthetic

LIMIT_MS = 200
_START = datetime(2027, 3, 4, 6, 7, 8, tzinfo=UTC)
_CYCLE = timedelta(seconds=15)
_SHIFT = timedelta(hours=8)
_PAGE_ROWS = 50


@dataclass(frozen=True)
class Timing:
    operation: str
    cpu_ms: float
    wall_ms: float


def fill_records(data_dir: Path, inspections: int) -> datetime:
    """Fills the folder on first use. Returns when the last synthetic inspection ended."""
    end = _START + _CYCLE * (inspections + 1)
    with Store(data_dir, lambda: end) as store:
        if store.records.get(1) is None:
            fill_with_synthetic(store.records.database, inspections, _START, _CYCLE)
    Store(data_dir, lambda: end).close()  # Back to the write-ahead log.
    return end


def measure(data_dir: Path, inspections: int) -> Iterator[Timing]:
    """Each operation runs once, so none gains by repetition."""
    end = fill_records(data_dir, inspections)
    yield _timed("start-up", lambda: Store(data_dir, lambda: end).close())
    with Store(data_dir, lambda: end) as store:
        part_id = f"8370_2027_03_04_06_07_08_{inspections // 100 * 50 - 1:09d}"
        for operation, query in _queries(store, part_id, end).items():
            yield _timed(operation, query)
        searches = _searches(part_id, end)
        name = f"50 matches, for the slowest of {len(searches)} combinations of filters"
        timings = [_timed(name, partial(_page, store, search)) for search in searches]
        yield max(timings, key=lambda timing: timing.cpu_ms)


def _queries(store: Store, part_id: str, end: datetime) -> dict[str, Callable[[], object]]:
    records = store.records
    shift_start = _START + (end - _START) / 2
    midnight = _START.replace(hour=0, minute=0, second=0)
    days = [midnight + timedelta(days=n) for n in range((end - midnight).days + 1)]
    return {
        "a part lookup": lambda: _page(store, Search(part_id)),
        "the latest page": lambda: _page(store, Search()),
        "a shift's totals": lambda: trends.totals(records, shift_start, shift_start + _SHIFT),
        "the review queue": lambda: (store.reviews.count_waiting(), store.reviews.waiting()),
        f"yield, cycle time and score for each of {len(days)} days": lambda: [
            trends.totals(records, day, day + timedelta(days=1)) for day in days
        ],
        "Pareto of all defects, errors and faults": lambda: [
            trends.pareto(records, loss) for loss in trends.Loss
        ],
        "the latest 5,000 defect positions": lambda: trends.defect_positions(
            records, "panel", "front"
        ),
        "the latest page of the audit trail": lambda: list(
            islice(read_audit(records.database, newest_first=True), _PAGE_ROWS)
        ),
        "the next message and the backlog": lambda: (
            store.outbox.next_pending("mes"),
            store.outbox.depths(),
        ),
    }


def _searches(part_id: str, end: datetime) -> list[Search]:
    middle = _START + (end - _START) / 2
    # A whole ID; the beginning of all, and of the oldest few; and a serial.
    pieces = [part_id[:9], f"{part_id[:-9]}0000", part_id[-9:].lstrip("0")]
    return [
        Search(part, *span, verdict, kind, recipe, piece)
        for (part, piece), span, verdict, kind, recipe in product(
            [(None, None), (part_id, None), *((None, piece) for piece in pieces)],
            [(None, None), (middle, middle + _SHIFT), (_START, None), (None, middle)],
            [None, Verdict.OK, Verdict.NOK, Verdict.ERROR],
            [None, "scratch", "absent"],
            [None, "panel", "door", "absent"],
        )
    ]


def _page(store: Store, search: Search) -> object:
    return list(store.records.search(search, newest_first=True, limit=_PAGE_ROWS))


def _timed(operation: str, query: Callable[[], object]) -> Timing:
    cpu_s, wall_s = time.thread_time(), time.perf_counter()
    query()
    cpu_s, wall_s = time.thread_time() - cpu_s, time.perf_counter() - wall_s
    return Timing(operation, round(1000 * cpu_s, 2), round(1000 * wall_s, 2))
