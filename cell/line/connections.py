"""Bounds a port's connections, so that no client can use up the process's descriptors."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

log = structlog.get_logger()

_WARNING_GAP_S = 60


@dataclass(eq=False)
class Connection:
    peer: str
    hang_up: Callable[[], None]
    served_s: float = -math.inf

    def mark_served(self) -> None:
        self.served_s = asyncio.get_running_loop().time()


class Connections:
    """At a limit, the connection that has gone unserved the longest makes way for a new one.

    So silent, slow and dead clients lock nobody out. One that was served in the last `live_s`
    never makes way: if all were, the new one is refused.
    """

    def __init__(self, port: str, limit: int, limit_per_peer: int, live_s: float) -> None:
        self._port, self._live_s = port, live_s
        self._limit, self._limit_per_peer = limit, limit_per_peer
        self._open: list[Connection] = []
        self._warned_s = -math.inf

    def admit(self, connection: Connection) -> bool:
        rivals = [each for each in self._open if each.peer == connection.peer]
        if len(rivals) < self._limit_per_peer:
            rivals = self._open if len(self._open) >= self._limit else []
        if rivals:
            now_s = asyncio.get_running_loop().time()
            if now_s - self._warned_s > _WARNING_GAP_S:
                self._warned_s = now_s
                log.warning("too_many_connections", port=self._port, peer=connection.peer)
            quietest = min(rivals, key=lambda each: each.served_s)
            if now_s - quietest.served_s <= self._live_s:
                return False
            self.release(quietest)
            quietest.hang_up()
        self._open.append(connection)
        return True

    def release(self, connection: Connection) -> None:
        self._open = [each for each in self._open if each is not connection]

    @contextmanager
    def holding(self, writer: asyncio.StreamWriter) -> Iterator[Connection]:
        """A place for this stream. Raises ConnectionRefusedError if there is none."""
        connection = Connection(peer_of(writer), writer.transport.abort)
        if not self.admit(connection):
            raise ConnectionRefusedError
        try:
            yield connection
        finally:
            self.release(connection)


def peer_of(writer: asyncio.StreamWriter) -> str:
    """A client that has already hung up has no address."""
    return str((writer.get_extra_info("peername") or ["0.0.0.0"])[0])
