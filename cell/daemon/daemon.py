"""Builds one cell from its configuration, and runs it with its services until a signal ends it."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
)
from dataclasses import dataclass, replace
from functools import partial

import structlog

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.faults import SIMULATED_MODELS, FaultError
from cell.control.inspection import Inference
from cell.control.lamp_check import LampHistory
from cell.control.policy import Audit, Auditor, Batch, BatchSchedule, Policy
from cell.control.sequencer import Sequencer
from cell.control.status import Status, StatusFeed
from cell.control.storage import Storage
from cell.daemon.batch_runner import BatchRunner
from cell.daemon.configuration import Configuration
from cell.daemon.device_factory import DeviceSet
from cell.daemon.inference import ChildInference
from cell.daemon.path_check import clear_paths
from cell.daemon.storage import Sweeper, check_for_damage, open_store, unjudged_part, watch_reviews
from cell.daemon.switching import Switcher
from cell.line.line import NO_LINE, Line, LineSetup
from cell.line.services import serve_line
from cell.qualification.gate import QualificationGate
from cell.qualification.ledger import Ledger
from cell.records.database import local_time
from cell.records.purpose import TRIALS, Purpose
from cell.records.store import Store

log = structlog.get_logger()

Service = AbstractAsyncContextManager[None]
"""Entered in order before any device is touched, and left in reverse once the cell is safe.

It raises ConfigError if it cannot start. `Daemon.running` makes one of any coroutine function.
"""

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Daemon:
    device_set: DeviceSet
    store: Store
    sequencer: Sequencer
    line: Line
    audit: Audit
    gate: QualificationGate | None
    switcher: Switcher | None
    batches: BatchRunner | None
    """Only production has these three."""
    configuration: Configuration
    """As it was at the start."""

    @property
    def settings(self) -> Settings:
        return self.device_set.devices.settings

    async def serve(self, *services: Service) -> None:
        """Runs these beside its own, until a signal, `sequencer.shut_down()` or the last part."""
        loop = asyncio.get_running_loop()
        self.sequencer.status.subscribe(self._end_after_last_part)
        async with AsyncExitStack() as stack:
            for number in _SIGNALS:
                loop.add_signal_handler(number, self.sequencer.shut_down, number.name)
                stack.callback(loop.remove_signal_handler, number)
            for service in (*self._own_services(), *services):
                await stack.enter_async_context(service)
            await self.sequencer.run()

    @asynccontextmanager
    async def running(self, work: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Runs it for the length of the block. Its error stops the cell, and is raised after."""

        async def stop_cell_on_error() -> None:
            try:
                await work()
            except Exception:
                self.sequencer.shut_down("an error")
                raise

        task = asyncio.create_task(stop_cell_on_error())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    def _own_services(self) -> Iterator[Service]:
        sequencer, store = self.sequencer, self.store
        if self.gate and self.switcher and self.batches:
            yield self.running(partial(check_for_damage, sequencer, store.data_dir))
            yield self.running(partial(watch_reviews, sequencer.status, store.records))
            yield serve_line(self.line, self.settings, sequencer, store, self.running)
            yield self.running(self.gate.watch)
            yield self.running(self.switcher.watch)
            yield self.running(self.batches.watch)
        yield self.running(self._refuse_simulated_models)

    async def _refuse_simulated_models(self) -> None:
        """Only the connected camera shows that they are unfit, and no reset can mend that."""
        status = await self.sequencer.status.wait_for(
            lambda status: status.machine.fault and status.machine.fault.code == SIMULATED_MODELS
        )
        assert status.machine.fault is not None
        raise FaultError(status.machine.fault)

    def _end_after_last_part(self, status: Status) -> None:
        policy, replay = self.sequencer.policy, self.device_set.replay
        batch = policy.schedule.batch
        # Production goes on after a reference check.
        if batch and batch.done and policy.purpose is not Purpose.PRODUCTION:
            self.sequencer.shut_down("the last part has been run")
        elif replay and not replay.remaining and status.at_rest:
            self.sequencer.shut_down("every photograph has been inspected")


@contextmanager
def open_daemon(
    configuration: Configuration,
    purpose: Purpose = Purpose.PRODUCTION,
    *,
    batch: Batch | None = None,
    store: Store | None = None,
    inference: Inference | None = None,
    device_set: DeviceSet | None = None,
) -> Iterator[Daemon]:
    """Raises StorageError, or ConfigError for a path that is not clear. Touches no device.

    Only production has a line, passes the qualification gate and follows activations. With a
    `batch`, it runs just that and ends. Without a `store`, it takes the data folder.
    """
    assert batch is None or batch.purpose is purpose
    if purpose is not Purpose.PRODUCTION:
        settings = configuration.settings.model_copy(update=NO_LINE)
        configuration = replace(configuration, settings=settings, line=LineSetup())
    settings, calibration = configuration.settings, configuration.calibration
    proven_paths = clear_paths(configuration)
    names = [batch.recipe] if batch else list(configuration.recipes)

    def make_inference(recipes: Mapping[str, Recipe]) -> Inference:
        return inference or ChildInference(recipes, calibration, settings.inference)

    with ExitStack() as stack:
        stores = {purpose: store} if store else _open_stores(configuration, purpose, stack)
        line = Line(settings, configuration.line, stores[purpose].outbox)
        storages = {}
        for its_purpose, its_store in stores.items():
            setups = {name: configuration.keep(its_store, name) for name in names}
            storages[its_purpose] = stack.enter_context(closing(Storage(its_store, setups)))
            if store is None:
                stack.enter_context(Sweeper(its_store))
        storage = storages[purpose]
        storage.destinations = line.destinations  # A reference check's go nowhere.
        kept = {name: setup.recipe for name, setup in storage.setups.items()}
        is_production = purpose is Purpose.PRODUCTION
        status = Status(
            names[0],
            max_rejects_in_a_row=settings.production.max_rejects_in_a_row,
            unjudged=unjudged_part(storage.store.records) if is_production else None,
            wanted_part=batch.wanted if batch else None,
            wants_good_part=bool(batch and batch.only_good),
        )
        feed, audit, gate = StatusFeed(status), storage.audit_soon, None
        if is_production:
            ledger = Ledger(storage.store.records)
            gate = QualificationGate(feed, settings, ledger, storage.setups, local_time, audit)
        policy = Policy(
            schedule=gate or BatchSchedule(feed, batch),
            purpose=purpose,
            simulated_models=configuration.simulated_models,
            proven_paths=proven_paths,
            lamp_history=LampHistory(settings),
            backlog_refusal=line.backlog.start_refusal,
            auditor=None if batch else Auditor(feed, audit),
        )
        device_set = device_set or DeviceSet(settings, calibration)
        # A batch needs the other recipes too, for their ways back.
        recipes = {**configuration.recipes, **kept}
        sequencer = Sequencer(
            device_set.devices, feed, make_inference(kept), storages, recipes, policy
        )
        switcher = batches = None
        if gate:
            switcher = Switcher(configuration, sequencer, storages, gate, make_inference)
            batches = BatchRunner(configuration, sequencer, storages, gate, make_inference, stack)
        yield Daemon(
            device_set,
            storage.store,
            sequencer,
            line,
            audit,
            gate,
            switcher,
            batches,
            configuration,
        )


def _open_stores(
    configuration: Configuration, purpose: Purpose, stack: ExitStack
) -> dict[Purpose, Store]:
    settings = configuration.settings
    folders = {purpose: settings.storage.data_dir}
    recipes = configuration.recipes.values()
    if purpose is Purpose.PRODUCTION and any(r.qualification.reference_parts for r in recipes):
        folders[Purpose.REFERENCE_CHECK] = settings.storage.data_dir / TRIALS
    stores = {
        each: stack.enter_context(open_store(settings, folder, each))
        for each, folder in folders.items()
    }
    for record in stores[purpose].recovered:
        log.warning("unfinished_part_stored_as_error", id=record.id, part_id=record.part_id)
    return stores
