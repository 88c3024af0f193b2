"""How long something takes to settle."""

import math
from collections.abc import Awaitable, Callable

_WAITS_S = (0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.4, 0.7, 1.2, 2)
_MARGIN, _MARGIN_S = 1.25, 0.03


async def shortest_wait_s(suffices: Callable[[float], Awaitable[bool]], in_use_s: float) -> float:
    """Each wait gets a trial of its own, so the camera's frame rate does not blur the answer.

    Infinite if none suffices. The wait in use is always among those tried.
    """
    waits_s = sorted({*_WAITS_S, in_use_s})
    enough, short = len(waits_s), -1
    trial = 0
    while enough - short > 1:
        if await suffices(waits_s[trial]):
            enough = trial
        else:
            short = trial
        trial = (short + enough + 1) // 2
    return waits_s[enough] if enough < len(waits_s) else math.inf


def with_margin_s(wait_s: float) -> float:
    return wait_s * _MARGIN + _MARGIN_S
