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
        self._tries: dict[str, tuple[int, float]] = {}
        self._turn = threading.Lock()

    def take_try(self, key: str) -> float:
        """How long to wait; or 0, and the try counts as failed until it is forgiven.

        Counting first means that guesses sent side by side gain nothing.
        """
        with self._turn:
            now_s = self._clock()
            self._tries = {
                other: (count, last_s)
                for other, (count, last_s) in self._tries.items()
                if now_s - last_s < _FORGOTTEN_AFTER_S
            }
            count, last_s = self._tries.get(key, (0, now_s))
            if count >= self._free_tries:
                wait_s = min(_FIRST_WAIT_S << (count - self._free_tries), _LONGEST_WAIT_S)
                if now_s < last_s + wait_s:
                    return last_s + wait_s - now_s
            self._tries[key] = (count + 1, now_s)
            return 0

    def forgive(self, key: str, *, all_tries: bool) -> None:
        with self._turn:
            count, last_s = self._tries.pop(key, (0, 0))
            if count > 1 and not all_tries:
                self._tries[key] = (count - 1, last_s)
