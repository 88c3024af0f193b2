"""Runs the station in a child process. Its failure is logged, and never stops the cell."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from cell.configuration.address import HostPort
from cell.configuration.problems import ConfigError
from cell.configuration.web import WebSettings
from cell.daemon.checkup import check_certificate
from cell.daemon.daemon import Daemon
from cell.line.listener import bind
from cell.web.attachment.orders import Demo, obey
from cell.web.attachment.state import disk_health, state_of
from cell.web.messages import HEARTBEAT_S, MAX_LINE_BYTES, Health, Order, Site, as_line
from drivers.process.child import ChildProcess

log = structlog.get_logger()

USUAL_ADDRESS = HostPort("127.0.0.1", 8370)
_HEAD_START_S = 10
"""The models load first, unless a browser is already asking."""
_START_TIMEOUT_S = 120
_RESTART_PAUSE_S = 2
_DISK_PERIOD_S = 15
_HUNG_S = 10


@asynccontextmanager
async def serve_station(
    daemon: Daemon,
    announce: Callable[[str], None] = lambda address: log.info("station", address=address),
    demo: Demo | None = None,
    ticket: str | None = None,
) -> AsyncIterator[None]:
    """`announce` is given the station's address, once browsers may connect."""
    settings = daemon.settings.web
    if not settings.enabled:
        yield
        return
    check_certificate(settings)
    with _listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        if not ip_address(host).is_loopback and not settings.tls_key:
            log.warning("passwords_cross_the_network_unencrypted", remedy="Set web.tls_certificate")
        open_viewing = is_for_this_pc_only(host, settings)
        shifts = daemon.settings.production.shifts
        site = Site(settings, daemon.store.data_dir, shifts, port, open_viewing, ticket)
        async with daemon.running(_Supervisor(daemon, demo, site, listener).run):
            announce(_address(settings, host, port))
            yield


def is_for_this_pc_only(host: str, settings: WebSettings) -> bool:
    # Another name for a loopback address means that a proxy leads here from elsewhere.
    return ip_address(host).is_loopback and not settings.host_names


def _listen(settings: WebSettings) -> socket.socket:
    if settings.address:
        return bind("web", settings.address)
    try:
        return bind("web", USUAL_ADDRESS)
    except ConfigError:
        return bind("web", HostPort(USUAL_ADDRESS.host, 0))


def _address(settings: WebSettings, host: str, port: int) -> str:
    if ip_address(host).is_unspecified:
        host = next(iter(settings.host_names), "localhost")
    elif settings.address:
        host = settings.address.host
    return f"{'https' if settings.tls_key else 'http'}://{HostPort(host, port)}/"


class _Supervisor:
    """Holds the port, so that browsers wait while the process starts or restarts."""

    def __init__(
        self, daemon: Daemon, demo: Demo | None, site: Site, listener: socket.socket
    ) -> None:
        self._daemon, self._demo, self._site, self._listener = daemon, demo, site, listener
        self._disk = Health(name="Disk", level="unknown", text="Not measured")
        self._changed = asyncio.Event()
        daemon.sequencer.status.subscribe(lambda _: self._changed.set())

    async def run(self) -> None:
        await self._await_first_visitor()
        while True:
            try:
                await self._run_process()
            except* Exception as errors:
                log.error("station_failed", problem=str(errors.exceptions[0]))
            await asyncio.sleep(_RESTART_PAUSE_S)

    async def _await_first_visitor(self) -> None:
        loop, knocked = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener, knocked.set)
        try:
            await _wait(knocked, _HEAD_START_S)
        finally:
            loop.remove_reader(self._listener)

    async def _run_process(self) -> None:
        with TemporaryDirectory(prefix="cell-") as private, socket.socket(socket.AF_UNIX) as link:
            path = Path(private, "link")
            child = ChildProcess("station", _serve, self._site, path)
            try:
                await child.start(_START_TIMEOUT_S)
                link.connect(str(path))
                socket.send_fds(link, [b"."], [self._listener.fileno()])
                await self._converse(link)
            finally:
                await child.kill()

    async def _converse(self, link: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=link, limit=MAX_LINE_BYTES)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._measure_disk())
                group.create_task(self._publish(writer))
                async for line in reader:
                    answer = obey(Order.model_validate_json(line), self._daemon, self._demo)
                    writer.write(as_line(answer))
                    self._changed.set()
                raise ConnectionError("its process has ended")
        finally:
            writer.transport.abort()

    async def _publish(self, writer: asyncio.StreamWriter) -> None:
        """Only ever the latest state, so nothing piles up behind a slow reader."""
        while True:
            self._changed.clear()
            writer.write(as_line(state_of(self._daemon, self._disk, self._demo)))
            try:
                async with asyncio.timeout(_HUNG_S):
                    await writer.drain()
            except TimeoutError:
                raise ConnectionError("its process hangs") from None
            await _wait(self._changed, HEARTBEAT_S)

    async def _measure_disk(self) -> None:
        store, min_free_mb = self._daemon.store, self._daemon.settings.storage.min_free_mb
        while True:
            self._disk = await asyncio.to_thread(disk_health, store, min_free_mb)
            await asyncio.sleep(_DISK_PERIOD_S)


async def _wait(event: asyncio.Event, timeout_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


def _serve(site: Site, link_path: Path) -> None:
    # Imported here, so that only the child loads the web framework.
    from cell.web.server import start

    start(site, link_path)
