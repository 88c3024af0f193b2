from hypothesis import given
from hypothesis import strategies as st

from drivers.camera.genicam.clocks import ReckonedClock

MS = 1_000_000


@given(
    steps_ms=st.lists(st.tuples(st.integers(0, 10**8), st.integers(1, 3000)), max_size=20),
    drift=st.floats(-2e-4, 2e-4),
    offset_ns=st.integers(0, 10**18),
)
def test_a_reckoned_clock_never_rejects_a_fresh_frame(steps_ms, drift, offset_ns):
    now_ns = 0
    clock = ReckonedClock(lambda: now_ns)
    for idle_ms, delivery_ms in steps_ms:
        now_ns += idle_ms * MS
        clock.mark()
        timestamp = offset_ns + round(now_ns * (1 + drift)) + 1000
        now_ns += delivery_ms * MS
        assert clock.follows_mark(timestamp)


def test_a_slow_frame_does_not_loosen_a_reckoned_clock():
    now_ns = 0
    clock = ReckonedClock(lambda: now_ns)
    for exposed_ms, arrived_ms in ((0, 20), (100, 2000)):
        clock.mark()
        now_ns = arrived_ms * MS
        assert clock.follows_mark(exposed_ms * MS)
    now_ns = 2150 * MS
    clock.mark()
    assert not clock.follows_mark(2100 * MS)
    assert clock.follows_mark(2151 * MS)
