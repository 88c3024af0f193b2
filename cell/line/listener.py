"""A TCP server whose connections are bounded, so that no client can use up its descriptors."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import structlog

from cell.configuration.documents import ConfigError, Problem
from cell.configuration.schema import HostPort

log = structlog.get_logger()

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

BACKLOG = 32
"""asyncio accepts this many in each turn, and takes some turns to refuse or close one."""
_WARNING_GAP_S = 60


def bind(section: str, address: HostPort, key: str = "address") -> socket.socket:
    """A failure to listen on `section.key` is a ConfigError."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        remedy = "Name an address of this PC, and a free port that this user may open"
        message = f"cannot listen on {address} ({error.strerror}). {remedy}"
        raise ConfigError(Problem("", (section, key), message)) from None
    # Connections inherit it. Without it, a reply may wait until the one before is acknowledged.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


@asynccontextmanager
async def listening(bound: socket.socket, handler: Handler) -> AsyncIterator[None]:
    """Takes over the socket. A failure on one connection ends only that one."""
    clients: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                await handler(reader, writer)
        except Exception:
            log.exception("connection_failed")

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = asyncio.create_task(serve(reader, writer))
        clients.add(client)
        client.add_done_callback(clients.discard)
        client.add_done_callback(lambda _: writer.transport.abort())

    server = await asyncio.start_server(accept, sock=bound, backlog=BACKLOG)
    try:
        yield
    finally:
        server.close()
        while clients:
            for client in clients:
                client.cancel()
            await asyncio.wait(clients)


@dataclass(eq=False)
class Connection:
    peer: str
    hang_up: Callable[[], None]
    served_s: float = -math.inf

    def mark_served(self) -> None:
        self.served_s = asyncio.get_running_loop().time()


class ConnectionLimiter:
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
