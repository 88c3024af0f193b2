"""A TCP service on loopback that can be unplugged."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Awaitable, Callable

from drivers.emulators.tasks import Tasks

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class TcpPort:
    """Port 0 picks a free port, which is then kept across unplugging."""

    def __init__(self, host: str, port: int, handler: Handler) -> None:
        if not ipaddress.ip_address(host).is_loopback:
            raise ValueError(f"emulators listen only on loopback, not on {host}")
        self.host, self.port = host, port
        self._handler = handler
        self._server: asyncio.Server | None = None
        self._clients = Tasks()

    async def plug(self) -> None:
        if self._server is None:
            self._server = await asyncio.start_server(self._accept, self.host, self.port)
            self.port = self._server.sockets[0].getsockname()[1]

    async def unplug(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()
            await self._clients.cancel()
            await server.wait_closed()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = self._clients.start(self._serve(reader, writer))
        client.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            await self._handler(reader, writer)
