"""The line's links as services of the daemon. Each does nothing without its address."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING
from wsgiref.simple_server import WSGIServer

from prometheus_client import start_http_server

from cell.line.listener import bind, binding, listening
from cell.line.plant.metrics import Metrics
from cell.line.plc.handshake import Handshake
from cell.line.plc.image import ProcessImage
from cell.line.plc.modbus import ModbusServer

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon

_SCRAPE_GAP_S, _SCRAPE_TIMEOUT_S = 0.1, 5


def deliver_messages(daemon: "Daemon") -> AbstractAsyncContextManager[None]:
    return daemon.line.delivering(daemon.sequencer, daemon.running)


@asynccontextmanager
async def serve_plc(daemon: "Daemon") -> AsyncIterator[None]:
    settings = daemon.settings.plc
    if settings.address is None:
        yield
        return
    recipes, has_panel = daemon.line.setup.recipe_numbers, daemon.settings.panel is not None
    handshake = Handshake(daemon.sequencer, settings, recipes, has_panel)
    image = ProcessImage(handshake, daemon.sequencer.status, daemon.line, settings)
    server = ModbusServer(image, settings)
    async with (
        listening(bind("plc", settings.address), server.serve),
        daemon.running(handshake.watch),
    ):
        yield


@asynccontextmanager
async def serve_metrics(daemon: "Daemon") -> AsyncIterator[None]:
    address = daemon.settings.metrics.address
    if address is None:
        yield
        return
    metrics = Metrics(daemon.sequencer.status, daemon.line, daemon.store.disk_time_left_s)
    with binding("metrics", address):
        server, _ = start_http_server(address.port, address.host, metrics.registry)
    _pace(server)
    try:
        yield
    finally:
        await asyncio.to_thread(server.shutdown)
        server.server_close()


def _pace(server: WSGIServer) -> None:
    """Each request gets a thread in the daemon's own process, so neither may come without limit."""

    def admit(request: socket.socket, _address: object) -> bool:
        time.sleep(_SCRAPE_GAP_S)
        request.settimeout(_SCRAPE_TIMEOUT_S)
        return True

    server.verify_request = admit  # type: ignore[method-assign, assignment]
    # The default would print a traceback into the log for each client that is hung up on.
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
