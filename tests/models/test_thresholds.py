import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from models.training.schedule import Schedule
from models.training.thresholds import choose_thresholds, miss_rate_bound, parts_to_support

scores = arrays(np.float64, st.tuples(st.integers(1, 40), st.just(3)), elements=st.floats(-30, 30))


def limits(sound, defective, miss_rate=0.02):
    return np.array([t.pass_below for t in choose_thresholds(sound, defective, miss_rate)])


@given(scores, scores, st.sampled_from([0.02, 0.2, 0.5]))
def test_the_miss_rate_holds_and_no_sound_sample_is_rejected(sound, defective, miss_rate):
    thresholds = choose_thresholds(sound, defective, miss_rate)
    missed = (defective < [t.pass_below for t in thresholds]).all(axis=1).sum()
    assert missed == 0 or miss_rate_bound(missed, len(defective)) <= miss_rate
    assert all(t.pass_below < t.reject_from for t in thresholds)
    assert (sound < [t.reject_from for t in thresholds]).all()


def test_a_blind_light_is_not_dragged_down():
    random = np.random.default_rng(0)
    sound = random.normal(-3, 0.5, (60, 2))
    defective = np.column_stack([random.normal(3, 1, 40), random.normal(-7, 1, 40)])
    defective[0, 0] = np.sort(sound[:, 0])[-3]
    chosen = limits(sound, defective)
    assert chosen[0] <= defective[0, 0]
    assert chosen[1] > sound[:, 1].max()


def test_a_clear_gap_is_shared_but_never_up_to_strong_evidence():
    assert limits(np.array([[-4.25]]), np.array([[0.0]])) == pytest.approx([-2])
    assert limits(np.array([[1.0]]), np.array([[20.0]])) == pytest.approx([np.log(0.9 / 0.1)])


def test_bounds_match_the_textbook():
    assert miss_rate_bound(0, 59) == pytest.approx(0.0495, abs=1e-4)
    assert miss_rate_bound(1, 100) == pytest.approx(0.0466, abs=1e-4)
    assert parts_to_support(0.05) == 59


def test_the_schedule_ends_with_whichever_limit_comes_first():
    by_time, by_steps = Schedule(1000, 10), Schedule(2, 1000)
    for elapsed_s in (5, 10):
        assert min(by_time.rate(), by_steps.rate()) > 0
        by_time.advance(elapsed_s)
        by_steps.advance(elapsed_s)
    assert (by_time.progress, by_time.rate(), by_steps.progress) == (1, 0, 1)
    resumed = Schedule(float("inf"), 10, step=100, progress=0.6)
    resumed.advance(2)
    assert resumed.progress == pytest.approx(0.8)
