"""Carries out what a browser asks of the cell."""

import time
from typing import Protocol

from cell.control.state_machine import HALTED, Command, State
from cell.daemon.daemon import Daemon
from cell.web.messages import PATIENCE_S, Answer, DemoChange, DemoState, Order, Press, RecipeChoice

_PRESS_LIFE_S = 2 * PATIENCE_S
"""A page shows a state for one such time at most, and its request may take another."""
_LATE = "The request reached the cell late, so it was dropped. Try again"


class Demo(Protocol):
    def state(self) -> DemoState: ...

    def change(self, change: DemoChange) -> str | None:
        """Returns why not."""


def obey(order: Order, daemon: Daemon, demo: Demo | None) -> Answer:
    feed, wish = daemon.sequencer.status, order.wish
    before = feed.current
    refusal: str | None
    if isinstance(wish, Press) and wish.command == "stop":
        refusal = daemon.sequencer.command(Command.STOP, _source(order))
    elif time.monotonic() - order.sent_s > PATIENCE_S:
        refusal = _LATE
    elif isinstance(wish, Press):
        refusal = _press(wish, _source(order), daemon)
    elif isinstance(wish, RecipeChoice):
        refusal = _choose(wish.recipe, daemon)
    else:
        refusal = demo.change(wish) if demo else "This cell is not a demo"
    changed = feed.current is not before or isinstance(wish, DemoChange)
    return Answer(number=order.number, refusal=refusal, changed=changed and refusal is None)


def recipe_refusal(daemon: Daemon) -> str | None:
    settings, state = daemon.settings, daemon.sequencer.status.current.machine.state
    if settings.plc.in_control:
        return "The PLC chooses the recipe"
    if daemon.sequencer.scans.selected_recipe:
        return "The scan has chosen the recipe"
    if state is not State.IDLE and state not in HALTED:
        return "A recipe is chosen between parts"
    return None


def _source(order: Order) -> str:
    # The bare name would let an account called plc pass for the PLC.
    return f"{order.actor} (station)"


def _press(press: Press, source: str, daemon: Daemon) -> str | None:
    if not daemon.settings.web.allow_start:
        return "Use the buttons on the cell. Only stop works from a browser"
    if press.turn != daemon.sequencer.status.current.state_changes:
        return "The cell has changed since this page last showed it. Look again"
    # An idle cell keeps its turn for hours, and a browser or a network may hold a request back.
    if not 0 <= time.monotonic() - press.stamp_s <= _PRESS_LIFE_S:
        return _LATE
    return daemon.sequencer.command(Command[press.command.upper()], source)


def _choose(recipe: str, daemon: Daemon) -> str | None:
    if recipe not in daemon.sequencer.recipe_names:
        return f"No recipe is named {recipe}"
    refusal = recipe_refusal(daemon)
    if refusal is None and recipe != daemon.sequencer.status.current.recipe:
        daemon.sequencer.status.update(recipe=recipe)
    return refusal
