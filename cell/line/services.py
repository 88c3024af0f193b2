"""The line's links as one service of the daemon. Each does nothing without its address."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from cell.configuration.settings import Settings
from cell.control.sequencer import Sequencer
from cell.line.line import Line, Running
from cell.line.listener import bind, listening
from cell.line.metrics import Metrics, ScrapeServer
from cell.line.plc.handshake import Handshake
from cell.line.plc.image import ProcessImage
from cell.line.plc.modbus import ModbusServer
from cell.records.store import Store


@asynccontextmanager
async def serve_line(
    line: Line, settings: Settings, sequencer: Sequencer, store: Store, running: Running
) -> AsyncIterator[None]:
    """Raises ConfigError if an address is taken."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(line.delivering(sequencer, running))
        if address := settings.metrics.address:
            metrics = Metrics(sequencer.status, line, store.disk_time_left_s)
            await enter(listening(bind("metrics", address), ScrapeServer(metrics.registry).serve))
        if address := settings.plc.address:
            has_panel = settings.panel is not None
            handshake = Handshake(sequencer, settings.plc, line.setup.recipe_numbers, has_panel)
            image = ProcessImage(handshake, sequencer.status, line, settings.plc)
            await enter(listening(bind("plc", address), ModbusServer(image, settings.plc).serve))
            await enter(running(handshake.watch))
        yield
