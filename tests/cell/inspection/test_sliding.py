import numpy as np
import pytest

from cell.inspection.pixels import blur
from cell.inspection.sliding import find_shift, slid

SHAPE = (240, 320)
Y, X = np.indices(SHAPE, np.float32)
WHOLE = np.ones(SHAPE, bool)


def fillets(across_px=0.0, down_px=0.0):
    """Rates that jump along one column and along one row."""
    first, second = np.tanh((X - 200 - across_px) / 1.5), np.tanh((Y - 90 - down_px) / 1.5)
    return [np.float32(5 * each) for each in (first, 0 * X, 0 * X, second)]


def with_peel(planes, seed):
    noise = np.random.default_rng(seed).normal(0, 1, (4, *SHAPE)).astype(np.float32)
    return [plane + blur(each, 1.5) for plane, each in zip(planes, noise, strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_fillets_that_start_elsewhere_are_found_to_a_tenth_of_a_pixel(seed):
    across_px, down_px = np.random.default_rng(seed).uniform(-6, 6, 2)
    x, y = find_shift(with_peel(fillets(across_px, down_px), seed), fillets(), WHOLE)
    assert np.abs((X - x)[20:-20, 200] - across_px).max() < 0.1
    assert np.abs((Y - y)[90, 20:-20] - down_px).max() < 0.1


def test_plain_paint_is_not_slid():
    plain = [np.zeros(SHAPE, np.float32)] * 4
    assert find_shift(with_peel(plain, 0), plain, WHOLE) is None


def test_a_dent_where_a_fillet_starts_is_not_slid_away():
    dent = np.float32(3 * np.exp(-((X - 200) ** 2 + (Y - 170) ** 2) / (2 * 6**2)))
    measured = with_peel(fillets(2, 1), 0)
    measured[0] += dent
    left = measured[0] - slid(fillets()[0], find_shift(measured, fillets(), WHOLE))
    assert (left * dent).sum() / (dent * dent).sum() == pytest.approx(1, abs=0.1)
