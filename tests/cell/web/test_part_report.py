import math
import re

import pytest

from cell.configuration.faces import Face
from cell.records.reader import Search
from cell.web.part_report import gaps_of, part_report, report_file_name
from tests.support import stored_parts as parts

MARKUP = '../<script>alert("{{ 7*7 }}")</script>'


@pytest.fixture
def bundle(tmp_path):
    return parts.make_bundle(tmp_path / "bundle")


@pytest.fixture
def store(tmp_path):
    with parts.open_store(tmp_path / "data", parts.Clock()) as store:
        yield store


@pytest.fixture
def setup(store, bundle):
    return store.keep(parts.make_recipe(), None, bundle)


def square(left, bottom, side):
    right, top = left + side, bottom + side
    return {"corners_mm": [(left, bottom), (right, bottom), (right, top), (left, top)]}


FACE = Face(
    name="top",
    outline=square(0, 0, 100),
    holes=[{"centre_mm": (70, 70), "diameter_mm": 10}],
    edge_margin_mm=2,
    zones=[
        {"name": "label", "excluded_because": MARKUP, **square(0, 0, 12)},
        {"name": "clamp", "excluded_because": "hidden", **square(7, 7, 10)},
        {"name": "strict", "limits": {}, **square(30, 30, 10)},
    ],
)


def report(store, part_id):
    attempts = list(store.records.search(Search(part_id)))
    return part_report(store.records, attempts, parts.MORNING)


def test_every_area_that_was_not_inspected_is_counted_once():
    gaps = {gap.what: gap.area_mm2 for gap in gaps_of(FACE, 3.5)}
    margin_mm2 = 100**2 - 96**2 + math.pi * (7**2 - 5**2)
    expected = {"Edge margin": margin_mm2, "Excluded zone label": 100, "Excluded zone clamp": 75}
    assert gaps == pytest.approx(expected | {"Uncovered": 3.5}, rel=1e-3)
    assert sum(gaps.values()) - 3.5 == pytest.approx(FACE.surface().area - FACE.inspected().area)
    assert [gap.area_mm2 for gap in gaps_of(FACE, None)] == [FACE.surface().area]


def test_a_report_is_one_file_in_which_text_stays_text(store, bundle):
    side = {"name": "top", "faces": [FACE], "views": [{"name": "top", "face": "top"}]}
    setup = store.keep(parts.make_recipe(sides=[side]), None, bundle)
    store.abort(parts.begin(store, setup, MARKUP), "stopped", MARKUP, 1)
    record = parts.run_part(store, setup, "NOK", [MARKUP], MARKUP)
    store.reviews.add(record.id, "reject", MARKUP, MARKUP)

    page = report(store, MARKUP)
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(&#34;{{ 7*7 }}&#34;)") == 9
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert links
    assert all(link.startswith("data:image/jpeg;base64,") for link in links)
    for fact in ("Simulated", "Excluded zone clamp", "75.0 mm²", "The whole face"):
        assert fact in page
    assert re.fullmatch(r"[\w-]+\.html", report_file_name([record]))

    record.pictures["top"].write_bytes(b"another part")
    assert "missing or damaged" in report(store, MARKUP)


@pytest.mark.parametrize(
    ("history", "standing"),
    [
        ("OK", "Released.</b> Passed"),
        ("ERROR OK", "Released.</b> Passed"),
        ("OK ERROR", "Not released.</b> The inspection did not complete"),
        ("NOK OK", "Not released.</b> Awaiting"),
        ("NOK OK 2accept", "Released.</b> Accepted"),
        ("REVIEW 1accept NOK", "Not released.</b> Rejected by the cell"),
        ("OK OK 1reject", "Not released.</b> Rejected by quality"),
        ("REVIEW OK 2accept 1reject", "Not released.</b> Rejected by quality"),
        ("REVIEW OK 1reject 2accept", "Released.</b> Accepted"),
    ],
)
def test_the_headline_is_the_last_word_on_the_part(store, setup, history, standing):
    for event in history.split():
        if event[0].isdigit():
            parts.review(store, store.records.get(int(event[0])), event[1:])
        else:
            parts.run_part(store, setup, event, part_id="P")
    assert standing in report(store, "P")
