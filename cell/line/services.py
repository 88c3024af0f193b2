"""The line's links as services of the daemon. Each does nothing without its address."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from cell.line.listener import bind, listening
from cell.line.plant.metrics import Metrics
from cell.line.plant.scrapes import ScrapeServer
from cell.line.plc.handshake import Handshake
from cell.line.plc.image import ProcessImage
from cell.line.plc.modbus import ModbusServer

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon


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
    async with listening(bind("metrics", address), ScrapeServer(metrics.registry).serve):
        yield
