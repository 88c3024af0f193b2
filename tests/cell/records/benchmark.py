"""CPU time of the records' queries among a million made-up inspections.

python -m tests.cell.records.benchmark FOLDER fills the folder on first use (about 1 GB).
"""

import sys
import time
from datetime import timedelta
from itertools import product
from pathlib import Path

from cell.records.database import to_microseconds
from cell.records.reader import Search
from tests.cell.records import parts

ROWS = 1_000_000
CYCLE_S = 15
# Copies of one stored NOK and one stored OK. A third of the parts have a scratch.
FILL = """
WITH RECURSIVE n(id) AS (SELECT 3 UNION ALL SELECT id + 1 FROM n WHERE id < {rows})
INSERT INTO inspections SELECT id, {start_us} + id * {cycle_s} * 1000000,
    iif(id % 3, 'OK', 'NOK'), iif(id % 97, 'plate', 'door'), 'simulated', 1,
    printf('8370_2027_03_04_06_07_08_%09d', id) FROM n;
INSERT INTO starts SELECT id, uid, utc_offset_s, folder, source, setup_id, devices_json,
    destinations_json FROM inspections CROSS JOIN starts ON inspection_id = 1 WHERE id > 2;
INSERT INTO outcomes SELECT id, started_us, cycle_s, judged, NULL, 0, NULL, score, reason,
    findings_json, pictures_json FROM inspections
    CROSS JOIN outcomes ON inspection_id = iif(verdict = 'NOK', 1, 2) WHERE id > 2;
INSERT INTO captures SELECT id, position, side, view, file, sha256 FROM inspections
    CROSS JOIN captures ON inspection_id = 1 WHERE id > 2;
INSERT INTO defects SELECT 'scratch', id, 0, started_us, verdict, recipe, 'top', 0, 0
    FROM inspections WHERE verdict = 'NOK' AND id > 2;
INSERT INTO outbox (message_id, destination, topic, inspection_id, created_us, state, payload_json)
    SELECT id, 'mes', 'result', id, started_us, iif(id > {rows} - 5760, 'pending', 'delivered'),
    '[]' FROM inspections;
"""


def fill(store, setup):
    parts.run_part(store, setup, "NOK", ["scratch"])
    parts.run_part(store, setup)
    script = FILL.format(rows=ROWS, start_us=to_microseconds(parts.MORNING), cycle_s=CYCLE_S)
    with store.records.database.transaction("fill") as sql:
        for statement in script.split(";"):
            sql.execute(statement)


def cpu_ms(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def main(folder):
    with parts.open_store(folder / "data") as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(folder / "bundle"))
        if store.records.get(1) is None:
            fill(store, setup)
    times = {"start-up": cpu_ms(lambda: parts.open_store(folder / "data").close())}
    shift_start = parts.MORNING + timedelta(seconds=CYCLE_S * ROWS / 2)
    shift = (shift_start, shift_start + timedelta(hours=8))
    with parts.open_store(folder / "data") as store:

        def page(search):
            return list(store.records.search(search, newest_first=True, limit=50))

        def shift_totals():
            with store.records.database.reading() as sql:
                query = (
                    "SELECT verdict, count(*) FROM inspections "
                    "WHERE started_us BETWEEN ? AND ? AND attempt = 1 GROUP BY +verdict"
                )
                return sql.execute(query, list(map(to_microseconds, shift))).fetchall()

        times["part lookup"] = cpu_ms(page, Search("8370_2027_03_04_06_07_08_000500000"))
        times["latest page"] = cpu_ms(page, Search())
        times["a shift's totals"] = cpu_ms(shift_totals)
        times["next message"] = cpu_ms(store.outbox.next_pending, "mes")
        times["backlog"] = cpu_ms(store.outbox.backlog)
        # This part's clock is months behind the others', which is the worst case for searches.
        times["store a part"] = cpu_ms(parts.run_part, store, setup)
        searches = [
            Search(part, *span, verdict, kind, recipe)
            for part, span, verdict, kind, recipe in product(
                [None, "8370_2027_03_04_06_07_08_000500000"],
                [(None, None), shift, (parts.MORNING, None), (None, shift_start)],
                [None, "OK", "NOK", "ERROR"],
                [None, "scratch", "dent"],
                [None, "plate", "door", "absent"],
            )
        ]
        slowest = {search: cpu_ms(page, search) for search in searches}
    worst = max(slowest, key=slowest.get)
    times[f"slowest of {len(searches)} searches, {worst}"] = slowest[worst]
    for name, milliseconds in times.items():
        print(f"{milliseconds:8.1f} ms  {name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
