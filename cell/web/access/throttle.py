"""Slows the guessing of passwords: a few free tries, then a wait that doubles."""

import threading
import time
from collections.abc import Callable

_FIRST_WAIT_S = 15
_LONGEST_WAIT_S = 15 * 60
_FORGOTTEN_AFTER_S = 3600


class Throttle:
    def __init__(self, free_tries: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._free_tries, self._clock = free_tries, clock
        self._tries: dict[str, list[float]] = {}
        self._turn = threading.Lock()

    def take_try(self, key: str) -> float:
        """How long to wait; or 0, and the try counts as failed until it is forgiven.

        Counting first means that guesses sent side by side gain nothing.
        """
        with self._turn:
            now_s = self._clock()
            self._tries = {
                other: times_s
                for other, times_s in self._tries.items()
                if times_s and now_s - times_s[-1] < _FORGOTTEN_AFTER_S
            }
            times_s = self._tries.setdefault(key, [])
            if (beyond := len(times_s) - self._free_tries) >= 0:
                due_s = times_s[-1] + min(_FIRST_WAIT_S << beyond, _LONGEST_WAIT_S)
                if now_s < due_s:
                    return due_s - now_s
            times_s.append(now_s)
            return 0

    def forgive(self, key: str, *, all_tries: bool) -> None:
        """Its time goes too, so that signing in keeps no old failure from being forgotten."""
        with self._turn:
            self._tries[key] = [] if all_tries else self._tries.get(key, [])[:-1]
