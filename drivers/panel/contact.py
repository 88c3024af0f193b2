"""Debouncing one input."""


class Contact:
    """A signal that must hold for `debounce_s` to count.

    A `protective` signal (stop, door open) counts at once, and only its end is debounced.
    """

    def __init__(self, active: bool, debounce_s: float, protective: bool) -> None:
        self.active = active
        self.activations = 0
        """Being active from the start is not one."""
        self._debounce_s, self._protective = debounce_s, protective
        self._differs_since_s: float | None = None

    def update(self, active: bool, now_s: float) -> None:
        if active == self.active:
            self._differs_since_s = None
            return
        if self._differs_since_s is None:
            self._differs_since_s = now_s
        if (active and self._protective) or now_s - self._differs_since_s >= self._debounce_s:
            self.active, self._differs_since_s = active, None
            self.activations += active
