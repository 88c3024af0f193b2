"""A TCP server whose connections end with it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import structlog

from cell.configuration.address import HostPort
from cell.configuration.problems import ConfigError, Problem

log = structlog.get_logger()

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

BACKLOG = 32
"""asyncio accepts this many in each turn, and takes some turns to refuse or close one."""


def bind(section: str, address: HostPort) -> socket.socket:
    """A failure to listen on `section.address` is a ConfigError."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        remedy = "Name an address of this PC, and a free port that this user may open"
        message = f"cannot listen on {address} ({error.strerror}). {remedy}"
        raise ConfigError(Problem("", (section, "address"), message)) from None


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
