import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.qualification.known_parts import KnownPart, read_known_parts
from cell.qualification.study import fleiss_kappa, kappa_bounds, more_parts_for
from models.data.images import DataError
from models.metrics.rates import Rate


def test_kappa_of_a_table_worked_by_hand():
    # Agreement is (1 + 1 + 1/3 + 1/3) / 4, and chance gives a half.
    assert fleiss_kappa(["aaa", "bbb", "aab", "abb"]) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("ratings", "kappa"), [(["aa", "bb"], 1), (["ab", "ab"], -1), (["aa"], None)]
)
def test_kappa_at_its_extremes(ratings, kappa):
    assert fleiss_kappa(ratings) == kappa


def test_the_bounds_of_kappa_hold_it_and_narrow_with_more_parts():
    few = ["aaa", "bbb", "aab", "aaa", "bbb"]
    (low, high), (closer_low, closer_high) = kappa_bounds(few), kappa_bounds(few * 20)
    assert low < closer_low < fleiss_kappa(few) < closer_high <= high
    assert kappa_bounds(["aa", "bb"]) is None


def test_a_claim_of_five_percent_takes_72_parts():
    assert [more_parts_for(Rate(0, total), 0.05) for total in (0, 10, 72, 500)] == [72, 62, 0, 0]


@given(st.integers(0, 5), st.integers(5, 300), st.sampled_from([0.1, 0.02]))
def test_no_fewer_parts_would_do(wrong, total, claim):
    more = more_parts_for(Rate(wrong, total), claim)
    assert Rate(wrong, total + more).high <= claim
    assert more == 0 or Rate(wrong, total + more - 1).high > claim


@pytest.mark.parametrize(
    "text",
    [
        "part,label,size_mm\nA,good,\nB,lack_of_paint,1.5\n",
        "\ufeffMasters, line 2\r\n\r\nPart ID;Defect;Size (mm);Note\r\n"
        "A;OK;0\r\n;;\r\nB;Lack of paint;1,5 mm;x",
        "LABEL\tSIZE\tID\n good \t-\tA\nlack-of-paint\t1.5\tB",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "parts.csv").write_text(text)
    expected = [KnownPart("A", None), KnownPart("B", "lack_of_paint", 1.5)]
    assert read_known_parts(tmp_path / "parts.csv") == expected


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("a,dent,2", "listed twice"),
        ("B,0,", "write good"),
        ("B,good part,", "write good"),
        ("B,dent,nan", "size_mm"),
        ("B,dent,1,5", "more cells"),
        (",dent,1", "every row"),
    ],
)
def test_a_doubtful_row_is_refused_by_its_line(tmp_path, row, problem):
    (tmp_path / "parts.csv").write_text(f"part,label,size_mm\nA,good,\n{row}")
    with pytest.raises(DataError, match=f"line 3: .*{problem}"):
        read_known_parts(tmp_path / "parts.csv")
