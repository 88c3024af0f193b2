"""Tells systemd that the daemon is ready, what it is doing, and that it is still healthy."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from cell.control.status import Status, StatusFeed

_FEEDS_PER_TIMEOUT = 4
_IDLE_PERIOD_S = 5.0
_MAX_STATUS_CHARS = 500


async def notify_systemd(feed: StatusFeed, healthy: Callable[[], bool]) -> None:
    """Runs until cancelled. Outside a service it does nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    watchdog_s = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link:
        notifier = _Notifier(link, f"\0{address[1:]}" if address.startswith("@") else address)
        feed.subscribe(notifier.report)
        while True:
            notifier.report(feed.current)  # Repeats what a full socket refused.
            if watchdog_s and healthy():
                notifier.send("WATCHDOG=1")
            await asyncio.sleep(watchdog_s / _FEEDS_PER_TIMEOUT or _IDLE_PERIOD_S)


class _Notifier:
    def __init__(self, link: socket.socket, address: str) -> None:
        self._link, self._address = link, address
        self._started = False
        self._sent: list[str] = []

    def report(self, status: Status) -> None:
        """A cell whose devices are faulted is ready too: it waits for a person's reset."""
        self._started |= status.at_rest
        counts = ", ".join(f"{count} {verdict}" for verdict, count in status.totals.items())
        text = f"{status.machine.state.name.title()}: {status.instruction} ({counts})"
        # A line break in a device's or a barcode's text would begin another assignment.
        text = "".join(c if c.isprintable() else " " for c in text[:_MAX_STATUS_CHARS])
        lines = [f"STATUS={text}"]
        if status.shutdown_cause:
            lines.append("STOPPING=1")
        elif self._started:
            lines.append("READY=1")
        if lines != self._sent and self.send("\n".join(lines)):
            self._sent = lines

    def send(self, message: str) -> bool:
        with suppress(OSError):
            self._link.sendto(message.encode(), self._address)
            return True
        return False
