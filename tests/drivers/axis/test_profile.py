import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivers.axis.profile import cruise_speed_deg_s, travel_time_s
from drivers.sim.devices.axes import Travel

positive = st.floats(0.01, 720)


@given(positive, positive, positive)
def test_travel_time_agrees_with_the_simulator(distance, speed, accel):
    expected_s = Travel.between((0,), (distance,), speed, accel).duration_s
    assert travel_time_s(distance, speed, accel) == pytest.approx(expected_s)


@given(positive, positive, positive, st.floats(1, 100))
def test_a_stiffer_axis_takes_the_same_time_without_going_faster(distance, speed, accel, stiffer):
    time_s = travel_time_s(distance, speed, accel)
    cruise = cruise_speed_deg_s(distance, time_s, accel * stiffer)
    assert cruise <= speed * 1.001
    assert travel_time_s(distance, cruise, accel * stiffer) == pytest.approx(time_s, rel=1e-3)
