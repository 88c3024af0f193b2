"""Judging beside a running cell, without slowing it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

NICENESS = 10

Result = TypeVar("Result")


def at_low_priority(work: Callable[[], Result]) -> Result:
    """In a thread of its own, since Linux gives each thread its priority.

    The caller keeps its own, so that the daemon never waits for a starved holder of a lock.
    """
    # The other threads of OpenCV and of BLAS would keep the priority that they began with.
    cv2.setNumThreads(1)
    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(1, "low-priority", os.nice, (NICENESS,)) as thread,
    ):
        return thread.submit(work).result()
