"""Everything that every daemon runs beside its sequencer. A new service is one more line here."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from cell.daemon.damage_watch import watch_for_damage
from cell.daemon.review_watch import watch_reviews
from cell.line.services import deliver_messages, serve_metrics, serve_plc

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon

Service = Callable[["Daemon"], AbstractAsyncContextManager[None]]
"""Entered in order before any device is touched, and left in reverse once the cell is safe.

It raises ConfigError if it cannot start, and keeps its work going with `Daemon.running`.
"""

SERVICES: tuple[Service, ...] = (
    watch_for_damage,
    watch_reviews,
    deliver_messages,
    serve_metrics,
    serve_plc,
)
