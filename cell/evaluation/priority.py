"""Working beside a running cell, without slowing it."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

NICENESS = 10
_LOWEST = 19
_AUTOGROUP = Path("/proc/self/autogroup")
_AUTOGROUP_TRIES, _AUTOGROUP_PAUSE_S = 10, 0.11
"""The kernel takes ten changes a second."""

Result = TypeVar("Result")


def at_low_priority(work: Callable[[], Result]) -> Result:
    """In a thread of its own, since Linux gives each thread its priority.

    The caller keeps its own, so that the daemon never waits for a starved holder of a lock.
    """
    # The other threads of OpenCV and of BLAS would keep the priority that they began with.
    cv2.setNumThreads(1)
    is_idle = os.sched_getscheduler(0) == os.SCHED_IDLE
    _set_session_niceness(_LOWEST)
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(1, "low-priority", os.nice, (NICENESS,)) as thread,
        ):
            return thread.submit(work).result()
    finally:
        _set_session_niceness(_LOWEST if is_idle else 0)


def take_only_idle_time() -> None:
    """For good: this thread, and those that it starts. They must never write to the records."""
    os.nice(_LOWEST)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    _set_session_niceness(_LOWEST)


def _set_session_niceness(niceness: int) -> None:
    """With autogroups, Linux shares the cores among sessions first, whatever their threads ask."""
    if os.getsid(0) != os.getpid():
        return  # The session is a terminal's, and not ours to slow.
    for _ in range(_AUTOGROUP_TRIES):
        try:
            _AUTOGROUP.write_text(str(niceness))
        except BlockingIOError:
            time.sleep(_AUTOGROUP_PAUSE_S)
            continue
        except OSError:
            pass  # This kernel has none.
        return
