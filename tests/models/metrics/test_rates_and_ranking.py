import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from models.metrics.ranking import auroc, roc_curve
from models.metrics.rates import Rate

SCORES = st.lists(st.sampled_from([-2.0, 0.0, 0.5, 3.0, math.inf]), min_size=1, max_size=9)


@pytest.mark.parametrize(("count", "total"), [(1, 2), (3, 77), (149, 150)])
def test_each_bound_leaves_a_fortieth_in_its_tail(count, total):
    rate = Rate(count, total)
    assert binom.cdf(count, total, rate.high) == pytest.approx(0.025)
    assert binom.sf(count - 1, total, rate.low) == pytest.approx(0.025)


def test_no_events_and_no_cases_still_leave_doubt():
    assert (Rate(0, 14).low, Rate(0, 14).high) == (0, pytest.approx(1 - 0.025 ** (1 / 14)))
    assert (Rate(0, 0).share, Rate(0, 0).low, Rate(0, 0).high) == (None, 0, 1)


@given(SCORES, SCORES)
def test_auroc_is_the_share_of_pairs_in_order(good, defective):
    pairs = [(bad > fine) + (bad == fine) / 2 for fine in good for bad in defective]
    assert auroc(good, defective) == pytest.approx(np.mean(pairs))


def test_a_curve_on_paper():
    points = [[0, 0], [0, 0.5], [0.5, 0.5], [0.5, 1], [1, 1]]
    assert roc_curve([1, 3], [2, 4]).tolist() == points
    assert auroc([], [1]) is None
