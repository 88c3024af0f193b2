import pytest

from cell.benchmarks.measures import Measure, Target, p99


@pytest.mark.parametrize(
    ("target", "value", "standing"),
    [
        (Target(6, 10), 5.9, "missed"),
        (Target(6, 10), 6, "reach met"),
        (Target(6, 10), 10, "aim met"),
        (Target(0.8, 0.4), 0.81, "missed"),
        (Target(0.8, 0.4), 0.5, "reach met"),
        (Target(0.8, 0.4), 0.1, "aim met"),
    ],
)
def test_a_target_knows_which_way_is_better(target, value, standing):
    assert target.standing(value) == standing


def test_a_tail_of_few_samples_is_the_worst_and_says_so():
    few = Measure.of("lag", "Lag", "ms", [1.0, 9.0, 2.0], Target(8, 4), by="p99")
    assert (few.value, few.median, few.standing) == (9, 2, "missed")
    assert "worst of 3" in str(few)
    assert "p99" not in str(few)


def test_a_tail_of_many_samples_leaves_out_the_last_hundredth():
    assert p99(range(1, 1001)) == 990
    assert "p99 of 200" in str(Measure.of("lag", "Lag", "ms", [1.0] * 200))


def test_what_was_not_measured_has_no_standing():
    absent = Measure("speedup", "Faster", "×", None, Target(6, 10), note="needs torch")
    assert absent.to_json()["standing"] is None
    assert absent.to_json()["reach"] == 6
    assert "NOT MEASURED" in str(absent)
