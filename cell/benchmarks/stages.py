"""Splits elapsed time among the stages of inspection, by sampling the call stack."""

import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STAGES = ("seeing", "networks", "judging", "storing")
# The outermost of these on the stack decides. Storing in a thread counts while it is waited for.
_ENTRANCES = {
    "cell.inspection.preprocessing": "seeing",
    "models.": "networks",
    "cell.records.": "storing",
    "concurrent.futures.": "storing",
}
_PERIOD_S = 0.003


@contextmanager
def seconds_by_stage() -> Iterator[dict[str, float]]:
    """For the main thread. The values are complete, and sum to the block's time, once it ends."""
    seconds = dict.fromkeys(STAGES, 0.0)
    since_s = time.perf_counter()

    # A signal is handled as soon as a library call returns, so a long one is charged to its caller.
    def charge(_number: int, frame: FrameType | None) -> None:
        nonlocal since_s
        now_s = time.perf_counter()
        since_s, spent_s = now_s, now_s - since_s
        seconds[_stage_of(frame)] += spent_s

    previous = signal.signal(signal.SIGALRM, charge)
    signal.setitimer(signal.ITIMER_REAL, _PERIOD_S, _PERIOD_S)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        charge(0, None)


def _stage_of(innermost: FrameType | None) -> str:
    stage = "judging"
    for frame, _ in traceback.walk_stack(innermost) if innermost else ():
        module = frame.f_globals.get("__name__", "")
        stage = next((name for at, name in _ENTRANCES.items() if module.startswith(at)), stage)
    return stage
