import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from models.training.fitting import RateSchedule
from models.training.validation import (
    choose_thresholds,
    far_above_the_rest,
    miss_rate_bound,
    parts_to_support,
    thresholds_from_good,
)

scores = arrays(np.float64, st.tuples(st.integers(1, 40), st.just(3)), elements=st.floats(-30, 30))


def limits(sound, defective, miss_rate=0.02):
    chosen = choose_thresholds(sound, defective, len(defective), miss_rate)
    return np.array([t.pass_below for t in chosen])


@given(scores, scores, st.sampled_from([0.02, 0.2, 0.5]))
def test_the_miss_rate_holds_and_no_sound_sample_is_rejected(sound, defective, miss_rate):
    thresholds = choose_thresholds(sound, defective, len(defective), miss_rate)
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


@given(scores, scores)
def test_the_default_never_passes_over_a_twentieth_of_the_defects(sound, defective):
    assert (defective < limits(sound, defective, None)).all(axis=1).mean() <= 0.05


def test_one_invisible_defect_blocks_most_good_parts_only_if_a_rate_is_stated():
    sound = np.linspace(-4, 0, 100)[:, None]
    defective = np.array([-3.5, *np.linspace(2, 6, 39)])[:, None]
    assert (sound >= limits(sound, defective, 0.02)).mean() > 0.8
    assert 0.08 < (sound >= limits(sound, defective, None)).mean() <= 0.12


def test_a_few_uneven_defects_make_for_a_wary_threshold():
    sound = np.linspace(-4, 0, 100)[:, None]
    even, uneven = (np.array([[1.0], [typical], [typical]]) for typical in (1.2, 6))
    assert (sound < limits(sound, even)).all()
    assert 0.08 < (sound >= limits(sound, uneven)).mean() <= 0.12


def test_a_classifier_leaves_room_above_its_sound_scores():
    chosen = limits(np.array([[-2.0, 5.0]]), np.array([[12.0, 20.0]]))
    assert chosen[1] == pytest.approx(8.25)


@pytest.mark.parametrize("parts", [5, 20, 200])
def test_thresholds_from_good_parts_pass_most_further_ones(parts):
    random = np.random.default_rng(0)
    blocked = []
    for _ in range(100):
        chosen = thresholds_from_good(random.gumbel(size=(parts, 2)), parts)
        further = random.gumbel(size=(200, 2))
        blocked.append((further >= [t.pass_below for t in chosen]).any(axis=1).mean())
    assert 0.02 < np.mean(blocked) < 0.15


def test_more_pictures_of_the_same_parts_excuse_no_miss():
    sound, defective = np.linspace(-3, 0, 100)[:, None], np.array([[-1.0]] + [[8.0]] * 299)
    assert choose_thresholds(sound, defective, 300, 0.02)[0].pass_below > -1
    assert choose_thresholds(sound, defective, 10, 0.02)[0].pass_below < -1


def test_only_a_good_sample_far_above_the_rest_is_doubted():
    sound = np.random.default_rng(0).gumbel(-2, 0.5, size=(30, 2))
    assert not far_above_the_rest(sound).any()
    sound[7, 1] = 6
    assert np.flatnonzero(far_above_the_rest(sound)).tolist() == [7]


def test_bounds_match_the_textbook():
    assert miss_rate_bound(0, 59) == pytest.approx(0.0495, abs=1e-4)
    assert miss_rate_bound(1, 100) == pytest.approx(0.0466, abs=1e-4)
    assert parts_to_support(0.05) == 59


def test_the_schedule_ends_with_whichever_limit_comes_first():
    by_time, by_steps = RateSchedule(1000, 10), RateSchedule(2, 1000)
    for elapsed_s in (5, 10):
        assert min(by_time.rate(), by_steps.rate()) > 0
        by_time.advance(elapsed_s)
        by_steps.advance(elapsed_s)
    assert (by_time.progress, by_time.rate(), by_steps.progress) == (1, 0, 1)
    resumed = RateSchedule(float("inf"), 10, step=100, progress=0.6)
    resumed.advance(2)
    assert resumed.progress == pytest.approx(0.8)
