import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cell.inspection.phase import TURN, quadrature, unwrap, wrap


@given(st.integers(3, 12), st.floats(-3, 3), st.floats(10, 100), st.floats(0, 100))
def test_any_number_of_steps_recovers_phase_and_amplitude(count, phase_rad, amplitude, ambient):
    steps = [
        np.full((1, 1), ambient + amplitude * (1 + np.cos(phase_rad - TURN * step / count)))
        for step in range(count)
    ]
    cosine, sine = quadrature(steps)
    assert np.arctan2(sine, cosine).item() == pytest.approx(phase_rad, abs=1e-4)
    assert np.hypot(sine, cosine).item() == pytest.approx(amplitude, rel=1e-4)


def test_coarse_noise_does_not_reach_the_unwrapped_phase():
    random = np.random.default_rng(0)
    fraction, periods = random.uniform(-0.4, 0.4, 500), (1, 5, 30)
    phases = [wrap(TURN * count * fraction) for count in periods]
    phases[0] += random.uniform(-0.3, 0.3, 500)
    np.testing.assert_allclose(unwrap(phases, periods) / (TURN * 30), fraction, atol=1e-6)


@pytest.mark.parametrize("axis", ["x", "y"])
def test_real_mirror_fringes_match_the_reference_decoder(public_data, axis):
    folder, periods = public_data / "mirror-fringes", (0.9, 3.9, 15.9, 63.9)
    phases = []
    for level in range(len(periods)):
        paths = [folder / f"{axis}-f{level}-s{step}.png" for step in range(4)]
        cosine, sine = quadrature([cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths])
        phases.append(np.arctan2(sine, cosine) % TURN)
    fraction = unwrap(phases, periods) / (TURN * periods[-1])
    expected = np.genfromtxt(folder / "expected.csv", delimiter=",", names=True)
    seen = fraction[expected["row"].astype(int), expected["col"].astype(int)]
    error = (seen if axis == "x" else 1 - seen) - expected[axis]
    assert np.sqrt(np.mean(error**2)) < 1e-4
