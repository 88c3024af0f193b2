"""The running cell: a sequencer with its rig, inference and store, until a signal ends it."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime

import structlog

from cell.daemon.configuration import Configuration
from cell.daemon.inference import ChildInference
from cell.daemon.rig import Rig
from cell.daemon.storage import ThreadedStorage
from cell.records.store import Store
from cell.sequencing.sequencer import Sequencer
from cell.sequencing.services import Inference
from cell.sequencing.status import Status

log = structlog.get_logger()

Companion = Callable[[], Awaitable[None]]
"""Runs beside the sequencer. It is cancelled once the cell is safe; if it fails, the cell stops."""

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Daemon:
    rig: Rig
    store: Store
    sequencer: Sequencer

    async def serve(self, companions: Iterable[Companion] = ()) -> None:
        """Returns after a signal, `sequencer.shut_down()`, or the last replayed photograph."""
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, self.sequencer.shut_down, number.name)
        self.sequencer.status.subscribe(self._end_after_last_photograph)
        tasks = [asyncio.create_task(self._accompany(companion)) for companion in companions]
        try:
            await self.sequencer.run()
        finally:
            for task in tasks:
                task.cancel()
            results = await asyncio.gather(*tasks, return_exceptions=True)
            for number in _SIGNALS:
                loop.remove_signal_handler(number)
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def _accompany(self, companion: Companion) -> None:
        try:
            await companion()
        except Exception:
            self.sequencer.shut_down("an error")
            raise

    def _end_after_last_photograph(self, status: Status) -> None:
        if self.rig.replay and not self.rig.replay.remaining and status.at_rest:
            self.sequencer.shut_down("every photograph has been inspected")


@contextmanager
def open_daemon(
    configuration: Configuration, inference: Inference | None = None
) -> Iterator[Daemon]:
    """Takes the data folder, or raises StorageError. No device is touched until `serve`."""
    settings, calibration = configuration.settings, configuration.calibration
    with Store(
        settings.storage.data_dir,
        lambda: datetime.now().astimezone(),
        min_free_mb=settings.storage.min_free_mb,
    ) as store:
        for record in store.recovered:
            log.warning("unfinished_part_stored_as_error", id=record.id, part_id=record.part_id)
        setups = {
            name: store.keep(recipe, calibration, configuration.bundles[name])
            for name, recipe in configuration.recipes.items()
        }
        recipes = {name: setup.recipe for name, setup in setups.items()}
        rig = Rig(settings)
        inference = inference or ChildInference(recipes, calibration, settings.inference)
        with closing(ThreadedStorage(store, setups)) as storage:
            sequencer = Sequencer(
                rig.devices, inference, storage, recipes, configuration.simulated_models
            )
            yield Daemon(rig, store, sequencer)
