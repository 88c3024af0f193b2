"""The station as a service of the daemon: its child process, its orders, and what it is shown.

Nothing here waits for a browser. The station's failure is logged, and never stops the cell.
"""

import asyncio
import shutil
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import structlog

from cell.configuration.documents import ConfigError
from cell.configuration.schema import HostPort
from cell.configuration.settings import WebSettings
from cell.control.deadlines import wait_at_most
from cell.control.state_machine import HALTED, Command, State
from cell.control.status import Status
from cell.daemon.checkup import check_certificate
from cell.daemon.daemon import Daemon
from cell.line.listener import bind
from cell.records.database import local_time, storable
from cell.records.errors import StorageError, storage_errors
from cell.records.record import Record
from cell.records.store import Store
from cell.web.batch_orders import models_state, obey_batch
from cell.web.messages import (
    HEARTBEAT_S,
    MAX_LINE_BYTES,
    PATIENCE_S,
    BatchWish,
    CellState,
    DemoChange,
    DemoState,
    FirstNetworks,
    Health,
    LastOutcome,
    Order,
    OrderAnswer,
    Press,
    RecipeChoice,
    StationConfig,
    Tile,
    as_line,
)
from cell.web.setup_messages import SetupWish
from cell.web.setup_service import SetupService
from cell.web.tile import tile_of
from drivers.process.child import ChildProcess

log = structlog.get_logger()


USUAL_ADDRESS = HostPort("127.0.0.1", 8370)
USUAL_SCREEN_ADDRESS = HostPort("127.0.0.1", 8360)
"""Not the usual address, to which a proxy may already lead."""
_HEAD_START_S = 10
"""The models load first, unless a browser is already asking."""
_START_TIMEOUT_S = 120
_RESTART_PAUSE_S = 2
_DISK_PERIOD_S = 15
HUNG_S = 10
_PRESS_LIFE_S = 2 * PATIENCE_S
"""A page shows a state for one such time at most, and its request may take another."""
_LATE = "The request reached the cell late, so it was dropped. Try again"
_DEFECTS_SHOWN = 6
_EXCLUSIONS_SHOWN = 3
_DISK_WARNING_S = 24 * 3600


class Demo(Protocol):
    def state(self) -> DemoState: ...

    def change(self, change: DemoChange) -> str | None:
        """Returns why not."""


@asynccontextmanager
async def serve_station(
    daemon: Daemon,
    announce: Callable[[str], None] = lambda address: log.info("station", address=address),
    demo: Demo | None = None,
    ticket: str | None = None,
    first_networks: FirstNetworks | None = None,
) -> AsyncIterator[None]:
    """`announce` is given the station's address, once browsers may connect."""
    settings = daemon.settings.web
    if not settings.enabled:
        yield
        return
    check_certificate(settings)
    with ExitStack() as stack:
        listeners = [stack.enter_context(_listen(settings.address, USUAL_ADDRESS, "address"))]
        host, port = listeners[0].getsockname()[:2]
        if not ip_address(host).is_loopback and not settings.tls_key:
            log.warning("passwords_cross_the_network_unencrypted", remedy="Set web.tls_certificate")
        open_viewing = is_for_this_pc_only(host, settings)
        shifts = daemon.settings.production.shifts
        data_dir, cell = daemon.store.data_dir, daemon.configuration.for_other_process()
        config = StationConfig(settings, data_dir, shifts, port, open_viewing, ticket, cell)
        config = replace(config, first_networks=first_networks)
        if not open_viewing:
            listeners.append(stack.enter_context(_listen_for_screen(settings)))
            config = replace(config, screen_port=listeners[1].getsockname()[1])
        async with daemon.running(StationSupervisor(daemon, demo, config, listeners).run):
            announce(_address(settings, host, port))
            if config.screen_port:
                log.info("own_screen", address=f"http://127.0.0.1:{config.screen_port}/")
            yield


def is_for_this_pc_only(host: str, settings: WebSettings) -> bool:
    # Another name for a loopback address means that a proxy leads here from elsewhere.
    return ip_address(host).is_loopback and not settings.host_names


def _listen(named: HostPort | None, usual: HostPort, key: str) -> socket.socket:
    if named:
        return bind("web", named, key)
    try:
        return bind("web", usual, key)
    except ConfigError:
        return bind("web", HostPort(usual.host, 0), key)


def _listen_for_screen(settings: WebSettings) -> socket.socket:
    port = settings.screen_port
    named = HostPort(USUAL_SCREEN_ADDRESS.host, port) if port else None
    return _listen(named, USUAL_SCREEN_ADDRESS, "screen_port")


def _address(settings: WebSettings, host: str, port: int) -> str:
    if ip_address(host).is_unspecified:
        host = next(iter(settings.host_names), "localhost")
    elif settings.address:
        host = settings.address.host
    return f"{'https' if settings.tls_key else 'http'}://{HostPort(host, port)}/"


class StationSupervisor:
    """Holds the ports, so that browsers wait while the process starts or restarts."""

    def __init__(
        self,
        daemon: Daemon,
        demo: Demo | None,
        config: StationConfig,
        listeners: list[socket.socket],
    ) -> None:
        self._daemon, self._demo, self._config, self._listeners = daemon, demo, config, listeners
        self._disk = Health(name="Disk", level="unknown", text="Not measured")
        self._setup = SetupService(daemon)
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
        for listener in self._listeners:
            loop.add_reader(listener, knocked.set)
        try:
            await wait_at_most(knocked.wait(), _HEAD_START_S)
        finally:
            for listener in self._listeners:
                loop.remove_reader(listener)

    async def _run_process(self) -> None:
        with TemporaryDirectory(prefix="cell-") as private, socket.socket(socket.AF_UNIX) as link:
            path = Path(private, "link")
            child = ChildProcess("station", _serve, self._config, path)
            try:
                await child.start(_START_TIMEOUT_S)
                link.connect(str(path))
                socket.send_fds(link, [b"."], [each.fileno() for each in self._listeners])
                await self.converse(link)
            finally:
                await child.kill()

    async def converse(self, link: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=link, limit=MAX_LINE_BYTES)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._measure_disk())
                group.create_task(self._publish(writer))
                async for line in reader:
                    order = Order.model_validate_json(line)
                    if isinstance(order.wish, SetupWish):
                        writer.write(as_line(self._setup.obey(order, order.wish)))
                        continue
                    writer.write(as_line(obey(order, self._daemon, self._demo)))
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
                async with asyncio.timeout(HUNG_S):
                    await writer.drain()
            except TimeoutError:
                raise ConnectionError("its process hangs") from None
            await wait_at_most(self._changed.wait(), HEARTBEAT_S)

    async def _measure_disk(self) -> None:
        store, min_free_mb = self._daemon.store, self._daemon.settings.storage.min_free_mb
        while True:
            self._disk = await asyncio.to_thread(disk_health, store, min_free_mb)
            await asyncio.sleep(_DISK_PERIOD_S)


def _serve(config: StationConfig, link_path: Path) -> None:
    # Imported here, so that only the child loads the web framework.
    from cell.web.server import start

    start(config, link_path)


def obey(order: Order, daemon: Daemon, demo: Demo | None) -> OrderAnswer:
    feed, wish = daemon.sequencer.status, order.wish
    assert not isinstance(wish, SetupWish)
    before = feed.current
    refusal: str | None
    if isinstance(wish, Press) and wish.command == "stop":
        refusal = daemon.sequencer.command(Command.STOP, _source(order))
    elif time.monotonic() - order.sent_s > PATIENCE_S:
        refusal = _LATE
    elif isinstance(wish, Press):
        refusal = _press(wish, _source(order), daemon)
    elif isinstance(wish, RecipeChoice):
        refusal = _choose(wish.recipe, daemon)
    elif isinstance(wish, BatchWish):
        refusal = obey_batch(wish, order.actor, daemon)
    else:
        refusal = demo.change(wish) if demo else "This cell is not a demo"
    changed = feed.current is not before or isinstance(wish, DemoChange)
    if order.action and changed and refusal is None:
        daemon.audit(order.actor, order.action, **order.details)
    return OrderAnswer(number=order.number, refusal=refusal, changed=changed and refusal is None)


def recipe_refusal(daemon: Daemon) -> str | None:
    settings, state = daemon.settings, daemon.sequencer.status.current.machine.state
    if settings.plc_in_control:
        return "The PLC chooses the recipe"
    if daemon.sequencer.scans.selected_recipe:
        return "The scan has chosen the recipe"
    if state is not State.IDLE and state not in HALTED:
        return "A recipe is chosen between parts"
    return None


def _source(order: Order) -> str:
    # The bare name would let an account called plc pass for the PLC.
    return f"{order.actor} (station)"


def _press(press: Press, source: str, daemon: Daemon) -> str | None:
    if not daemon.settings.web.allow_start:
        return "Use the buttons on the cell. Only stop works from a browser"
    if press.turn != daemon.sequencer.status.current.state_changes:
        return "The cell has changed since this page last showed it. Look again"
    # An idle cell keeps its turn for hours, and a browser or a network may hold a request back.
    if not 0 <= time.monotonic() - press.stamp_s <= _PRESS_LIFE_S:
        return _LATE
    return daemon.sequencer.command(Command[press.command.upper()], source)


def _choose(recipe: str, daemon: Daemon) -> str | None:
    if recipe not in daemon.sequencer.recipe_names:
        return f"No recipe is named {recipe}"
    refusal = recipe_refusal(daemon)
    if refusal is None and recipe != daemon.sequencer.status.current.recipe:
        daemon.sequencer.status.update(recipe=recipe)
    return refusal


def state_of(daemon: Daemon, disk: Health, demo: Demo | None) -> CellState:
    status = daemon.sequencer.status.current
    fault, last = status.fault, status.last or status.unjudged
    warnings = [Health(name="Warning", level="warning", text=text) for text in status.warnings]
    return CellState(
        time=local_time(),
        stamp_s=time.monotonic(),
        state=status.machine.state.name.title(),
        turn=status.state_changes,
        instruction=storable(status.instruction),
        tile=_storable(tile_of(status, daemon.sequencer.policy.backlog_refusal())),
        fault=fault and replace(fault, problem=storable(fault.problem)),
        hold=status.hold,
        barred=status.barred,
        notice=status.notice and storable(status.notice),
        recovering=status.machine.recovering,
        safe_to_load=status.outputs.safe_to_load,
        provenance=status.provenance,
        recipe=status.recipe,
        recipes=daemon.sequencer.recipe_names,
        setups=daemon.switcher.setup_ids if daemon.switcher else {},
        camera=status.devices["camera"].provenance if "camera" in status.devices else None,
        recipe_refusal=recipe_refusal(daemon),
        allow_start=daemon.settings.web.allow_start and not daemon.settings.plc_in_control,
        scanned=status.scanned,
        wanted_part=status.wanted_part,
        part=status.part,
        last=last and _outcome(last),
        last_is_current=bool(status.result or (status.unjudged and not status.part)),
        health=[*_devices(daemon, status), *_links(daemon), disk, *warnings],
        models=models_state(daemon),
        demo=demo.state() if demo else None,
    )


def _storable(tile: Tile) -> Tile:
    details = tuple(map(storable, tile.details))
    return replace(tile, text=storable(tile.text), advice=storable(tile.advice), details=details)


def disk_health(store: Store, min_free_mb: float) -> Health:
    """Blocks."""
    try:
        with storage_errors("measure the free space"):
            free_mb = shutil.disk_usage(store.data_dir).free / 1e6
        left_s = store.disk_time_left_s()
    except StorageError as error:
        return Health(name="Disk", level="bad", text=storable(str(error)))
    text = f"{free_mb / 1000:.1f} GB free"
    if free_mb <= min_free_mb:
        return Health(name="Disk", level="bad", text=f"Full: {text}")
    if store.retention.problem:
        return Health(name="Disk", level="warning", text=storable(store.retention.problem))
    if left_s is not None and left_s < _DISK_WARNING_S:
        return Health(name="Disk", level="warning", text=f"{text}, {left_s / 3600:.0f} h left")
    return Health(name="Disk", level="good", text=text)


def _outcome(record: Record) -> LastOutcome:
    defects = record.outcome.defects
    faces = dict.fromkeys([*(defect.face for defect in defects), *record.pictures])
    return LastOutcome(
        id=record.id,
        part_id=record.part_id,
        verdict=record.verdict,
        reason=record.outcome.reason,
        finished_at=record.finished_at,
        cycle_s=record.cycle_s,
        defect_count=len(defects),
        defects=list(defects[:_DEFECTS_SHOWN]),
        tolerated=list(record.outcome.tolerated[:_DEFECTS_SHOWN]),
        inspected_share=record.inspected.share,
        exclusion_count=len(record.inspected.exclusions),
        exclusions=list(record.inspected.exclusions[:_EXCLUSIONS_SHOWN]),
        faces=[face for face in faces if face in record.pictures],
    )


def _devices(daemon: Daemon, status: Status) -> Iterator[Health]:
    fault, interlocks = status.machine.fault, status.machine.interlocks
    failed = {each.code for each in (fault, *status.later_faults) if each}
    for role in daemon.device_set.devices.roles:
        name = role.title()
        if role in failed:
            yield Health(name=name, level="bad", text="Fault")
        elif fault and role != "panel":  # Nothing else is asked until the reset.
            yield Health(name=name, level="unknown", text="Not checked")
        elif info := status.devices.get(role):
            yield Health(name=name, level="good", text=f"{info.model}, {info.serial}")
        else:
            yield Health(name=name, level="unknown", text="Not connected")
    if not interlocks.estop_released:
        yield Health(name="Emergency stop", level="bad", text="Pressed")
    if not interlocks.door_closed:
        yield Health(name="Door", level="unknown", text="Open")


def _links(daemon: Daemon) -> Iterator[Health]:
    for destination, sender in daemon.line.senders.items():
        depth, name = daemon.line.backlog.depths[destination], destination.upper()
        if depth.rejected:
            yield Health(name=name, level="bad", text=f"{depth.rejected} rejected")
        elif sender.problem:
            text = f"{depth.pending} waiting: {sender.problem}"
            yield Health(name=name, level="warning", text=storable(text))
        else:
            text = f"{depth.pending} waiting" if depth.pending else "Nothing waiting"
            yield Health(name=name, level="good", text=text)
