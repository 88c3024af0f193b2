"""Judging beside a running cell, without slowing it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2

NICENESS = 10

Result = TypeVar("Result")


def at_low_priority(work: Callable[[], Result]) -> Result:
    """In a thread of its own, since Linux gives each thread its priority.

    The caller keeps its own, so that the daemon never waits for a starved holder of a lock.
    """
    cv2.setNumThreads(1)  # Its other threads would keep the priority that they began with.
    with ThreadPoolExecutor(1, "low-priority", os.nice, (NICENESS,)) as thread:
        return thread.submit(work).result()
