"""Turns readings of the panel's buttons into commands."""

from collections.abc import Mapping

from cell.control.state_machine import Command
from drivers.panel.interface import Button, PanelInputs

# Start comes first, so that pressing both at once cannot both reset and start.
_ON_RELEASE = {Button.START: Command.START, Button.RESET: Command.RESET}


class Buttons:
    """Stop acts at once, and for as long as it is held.

    Start and reset act on release after a short press, as on a monitored safety relay: a jammed
    button or a shorted wire gives a rising edge, but never a timely falling one.
    """

    def __init__(self, max_press_s: float) -> None:
        self._max_press_s = max_press_s
        self._counts: Mapping[Button, int] | None = None
        self._blocked: frozenset[Button] = frozenset()
        self._pressed_at_s: dict[Button, float] = {}
        self._accepting = False

    def forget_counts(self) -> None:
        """The panel counts afresh, and a button that is already down was not pressed."""
        self._counts = None
        self.forget_presses()

    def forget_presses(self) -> None:
        """The cell has changed, so no press made so far was meant for it as it is now."""
        self._pressed_at_s.clear()
        self._accepting = False

    def accept_presses(self) -> None:
        """The cell is as it was at the last reading, so presses after that one count."""
        self._accepting = True

    def commands(self, inputs: PanelInputs, now_s: float) -> list[Command]:
        if self._counts is None:
            self._counts, self._blocked = inputs.presses, inputs.held
        before, self._counts = self._counts, dict(inputs.presses)
        pressed = {b for b in Button if inputs.presses.get(b, 0) > before.get(b, 0)}
        if Button.STOP in pressed | inputs.held:
            self.forget_presses()
            return [Command.STOP]
        if self._accepting:
            self._pressed_at_s |= dict.fromkeys(pressed - self._blocked, now_s)
        self._blocked &= inputs.held
        released = [b for b in _ON_RELEASE if b in self._pressed_at_s and b not in inputs.held]
        held_s = {button: now_s - self._pressed_at_s.pop(button) for button in released}
        return [_ON_RELEASE[button] for button in released if held_s[button] <= self._max_press_s]
