"""A TCP server whose connections end with it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog

from cell.configuration.address import HostPort
from cell.configuration.problems import ConfigError, Problem

log = structlog.get_logger()

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@contextmanager
def binding(section: str, address: HostPort) -> Iterator[None]:
    """Turns a failure to listen on `section.address` into a ConfigError."""
    try:
        yield
    except OSError as error:
        remedy = "Name an address of this PC, and a free port that this user may open"
        message = f"cannot listen on {address} ({error.strerror}). {remedy}"
        raise ConfigError(Problem("", (section, "address"), message)) from None


def bind(section: str, address: HostPort) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with binding(section, address):
        return socket.create_server((address.host, address.port), family=family)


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

    server = await asyncio.start_server(accept, sock=bound)
    try:
        yield
    finally:
        server.close()
        while clients:
            for client in clients:
                client.cancel()
            await asyncio.wait(clients)
