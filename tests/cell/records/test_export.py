import csv
import io
import json

import pytest

from cell.records.export import as_csv, as_json
from cell.records.record import record_to_json
from tests.support import stored_parts as parts


def table(records, **options):
    content = "".join(as_csv(records, **options)).encode().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(content, newline="")))


def test_formulas_stay_text_and_numbers_stay_numbers(store, setup):
    formulas = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\uff1d1+1", "'quoted"]
    harmless = ['a",=1+1,"', "two\r\n=lines", "Tür;=1"]
    records = []
    for text in formulas + harmless:
        started = parts.begin(store, setup, text)
        record = store.finish(started, parts.make_judgement("NOK", [text], score=-0.5), 1)
        records.append(store.reviews.add(record.id, "reject", text, text))
    expected = [f"'{text}" for text in formulas] + harmless
    for column in ("part_id", "defect_kind", "defect_kinds", "review_reviewer", "review_reason"):
        assert [row[column] for row in table(records)] == expected
    assert {row["score"] for row in table(records)} == {"-0.5"}


def test_a_row_for_each_part_or_for_each_defect(store, setup):
    records = [
        parts.run_part(store, setup, "NOK", ["dent", "scratch", "dent"]),
        store.abort(parts.begin(store, setup), "stopped", "Stopped", 1),
    ]
    columns = "id", "defects", "defect_kinds", "defect_kind", "uncovered_mm2", "simulated"
    assert [[row[column] for column in columns] for row in table(records)] == [
        ["1", "3", "dent scratch", "dent", "0.0", "True"],
        ["2", "0", "", "", "", "True"],
    ]
    kinds = [row["defect_kind"] for row in table(records, row_per_defect=True)]
    assert kinds == ["dent", "scratch", "dent", ""]


@pytest.mark.parametrize("count", [0, 2])
def test_json_is_one_array(store, setup, count):
    records = [parts.run_part(store, setup, "NOK", ["dent"], "=1+1") for _ in range(count)]
    assert json.loads("".join(as_json(records))) == list(map(record_to_json, records))
