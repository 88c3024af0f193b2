"""Keeps one runaway script from taking the station away from everyone else."""

import time
from collections.abc import Callable

REQUESTS_PER_S = 100
BURST = 1000
"""The page of a part with many views asks for all their pictures at once."""


class Pace:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paid_until_s: dict[str, float] = {}
        self._tidy_at_s = 0.0

    def admits(self, address: str) -> bool:
        now_s, credit_s = self._clock(), BURST / REQUESTS_PER_S
        if now_s >= self._tidy_at_s:
            self._tidy_at_s = now_s + credit_s
            self._paid_until_s = {a: s for a, s in self._paid_until_s.items() if s > now_s}
        until_s = max(now_s, self._paid_until_s.get(address, now_s)) + 1 / REQUESTS_PER_S
        if until_s - now_s > credit_s:
            return False
        self._paid_until_s[address] = until_s
        return True
