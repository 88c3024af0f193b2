"""Answers Prometheus over HTTP. A client takes no thread until its whole request is in."""

import asyncio
import io
import sys
from contextlib import suppress
from http.client import HTTPException, parse_headers
from urllib.parse import urlsplit
from wsgiref.handlers import SimpleHandler

from prometheus_client import CollectorRegistry, make_wsgi_app

from cell.line.connections import Connections

MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER = 32, 8
_SCRAPE_GAP_S = 0.1
SCRAPE_TIMEOUT_S = 5
"""For the whole request, and again for taking the whole reply."""


class ScrapeServer:
    """Answers Prometheus over HTTP. A client takes no thread until its whole request is in."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._app = make_wsgi_app(registry)
        self._connections = Connections(
            "metrics", MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER, SCRAPE_TIMEOUT_S
        )
        self._turn = asyncio.Lock()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            self._connections.holding(writer) as connection,
            suppress(ValueError, HTTPException, asyncio.LimitOverrunError),
        ):
            async with asyncio.timeout(SCRAPE_TIMEOUT_S):
                environment = _environment_of(await reader.readuntil(b"\r\n\r\n"))
            connection.mark_served()
            # Scrapes share the daemon's process with inspection, so they go singly and spaced.
            async with self._turn:
                await asyncio.sleep(_SCRAPE_GAP_S)
                writer.write(await asyncio.to_thread(self._reply, environment))
            writer.transport.set_write_buffer_limits(0)
            async with asyncio.timeout(SCRAPE_TIMEOUT_S):
                await writer.drain()

    def _reply(self, environment: dict[str, str]) -> bytes:
        reply = io.BytesIO()
        SimpleHandler(io.BytesIO(), reply, sys.stderr, environment).run(self._app)
        return reply.getvalue()


def _environment_of(request: bytes) -> dict[str, str]:
    """The request in WSGI's terms."""
    lines = io.BytesIO(request)
    method, target, protocol = lines.readline().decode("ascii").split()
    address, headers = urlsplit(target), parse_headers(lines)
    return {
        "REQUEST_METHOD": method,
        "PATH_INFO": address.path,
        "QUERY_STRING": address.query,
        "SERVER_PROTOCOL": protocol,
        "HTTP_ACCEPT": headers.get("Accept", ""),
        "HTTP_ACCEPT_ENCODING": headers.get("Accept-Encoding", ""),
    }
