"""The running cell: a sequencer with its rig, inference and store, until a signal ends it."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import structlog

from cell.configuration.settings import Settings
from cell.control.faults import SIMULATED_MODELS, FaultError
from cell.control.lamp_check import LampHistory
from cell.control.sequencer import Sequencer
from cell.control.services import Inference
from cell.control.status import Status
from cell.daemon.configuration import Configuration
from cell.daemon.device_factory import DeviceSet
from cell.daemon.inference import ChildInference
from cell.daemon.path_check import clear_paths
from cell.daemon.services import SERVICES, Service
from cell.daemon.storage import ThreadedStorage, local_time, open_store
from cell.daemon.upkeep import Auditor, Sweeper
from cell.line.line import Line
from cell.qualification.gate import QualificationGate
from cell.qualification.ledger import Ledger
from cell.qualification.switching import Switcher
from cell.records.purpose import TRIALS, Purpose
from cell.records.store import Store

log = structlog.get_logger()

Companion = Callable[[], Awaitable[None]]
"""Runs beside the sequencer. It is cancelled once the cell is safe; if it fails, the cell stops."""

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Daemon:
    rig: DeviceSet
    store: Store
    sequencer: Sequencer
    line: Line
    duties: tuple[Companion, ...] = ()
    """Companions that it always has."""

    @property
    def settings(self) -> Settings:
        return self.rig.devices.settings

    async def serve(
        self, companions: Iterable[Companion] = (), services: Iterable[Service] = SERVICES
    ) -> None:
        """Returns after a signal, `sequencer.shut_down()`, or the last replayed photograph."""
        loop = asyncio.get_running_loop()
        self.sequencer.status.subscribe(self._end_after_last_photograph)
        async with AsyncExitStack() as stack:
            for number in _SIGNALS:
                loop.add_signal_handler(number, self.sequencer.shut_down, number.name)
                stack.callback(loop.remove_signal_handler, number)
            for service in services:
                await stack.enter_async_context(service(self))
            for companion in (self._refuse_simulated_models, *self.duties, *companions):
                await stack.enter_async_context(self.running(companion))
            await self.sequencer.run()

    @asynccontextmanager
    async def running(self, companion: Companion) -> AsyncIterator[None]:
        """Runs it for the length of the block, whose end raises its error, if any."""
        task = asyncio.create_task(self._accompany(companion))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _accompany(self, companion: Companion) -> None:
        try:
            await companion()
        except Exception:
            self.sequencer.shut_down("an error")
            raise

    async def _refuse_simulated_models(self) -> None:
        """Only the connected camera shows that they are unfit, and no reset can mend that."""
        status = await self.sequencer.status.wait_for(
            lambda status: status.machine.fault and status.machine.fault.code == SIMULATED_MODELS
        )
        assert status.machine.fault is not None
        raise FaultError(status.machine.fault)

    def _end_after_last_photograph(self, status: Status) -> None:
        if self.rig.replay and not self.rig.replay.remaining and status.at_rest:
            self.sequencer.shut_down("every photograph has been inspected")


@contextmanager
def open_daemon(
    configuration: Configuration,
    inference: Inference | None = None,
    rig: DeviceSet | None = None,
    in_production: bool = True,
) -> Iterator[Daemon]:
    """Takes the data folder. Raises StorageError, or ConfigError for a path that is not clear.

    No device is touched until `serve`. Hardware tests come before qualification, so they are not
    `in_production`.
    """
    settings, calibration = configuration.settings, configuration.calibration
    data_dir, proven_paths = settings.storage.data_dir, clear_paths(configuration)
    with ExitStack() as stack:
        store = stack.enter_context(open_store(settings, data_dir, Purpose.PRODUCTION))
        for record in store.recovered:
            log.warning("unfinished_part_stored_as_error", id=record.id, part_id=record.part_id)
        trials = trial_storage = None
        if any(each.qualification.reference_parts for each in configuration.recipes.values()):
            trials = stack.enter_context(open_store(settings, data_dir / TRIALS, Purpose.TRIALS))
        switcher = Switcher(
            configuration,
            store,
            trials,
            lambda recipes: inference or ChildInference(recipes, calibration, settings.inference),
        )
        rig = rig or DeviceSet(settings, calibration)
        line = Line(settings, configuration.line, store.outbox)
        storage = ThreadedStorage(store, switcher.setups, line.destinations)
        stack.callback(storage.close)
        stack.enter_context(Sweeper(store))
        if trials:
            trial_storage = ThreadedStorage(trials, switcher.trial_setups)
            stack.callback(trial_storage.close)
            stack.enter_context(Sweeper(trials))
        audit, ledger = storage.audit_soon, Ledger(store.records)
        gate = QualificationGate(
            settings, ledger, switcher.setups, local_time, storage, trial_storage, audit
        )
        sequencer = Sequencer(
            rig.devices,
            switcher.inference,
            gate.storage,
            switcher.recipes,
            switcher.simulated_models,
            proven_paths,
            LampHistory(settings),
        )
        Auditor(sequencer, audit)
        duties: tuple[Companion, ...] = ()
        if in_production:
            gate.guard(sequencer)
            duties = (gate.watch, partial(switcher.watch, sequencer.status, gate, audit))
        yield Daemon(rig, store, sequencer, line, duties)
