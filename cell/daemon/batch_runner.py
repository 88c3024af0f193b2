"""Runs good or known parts on production's own daemon, with models and a store of their own.

Such a batch begins and ends with the cell stopped, so a person's reset lies between its parts and
production's, in either direction.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from cell.configuration.documents import ConfigError
from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.inspection import Inference
from cell.control.policy import Batch
from cell.control.provenance import admit
from cell.control.sequencer import Sequencer
from cell.control.state_machine import HALTED, Command
from cell.control.status import BatchProgress, Status
from cell.control.storage import Storage
from cell.daemon.configuration import Configuration, RequestError
from cell.daemon.storage import Sweeper, open_store
from cell.qualification.fingerprint import fingerprint_of, optical_changes
from cell.qualification.gate import QualificationGate
from cell.records.database import local_time, storable
from cell.records.errors import StorageError
from cell.records.purpose import GOOD_PARTS, TRIALS, Purpose
from cell.records.record import Record
from cell.records.setups import NO_BUNDLE, Setup
from cell.records.store import Store
from cell.records.wording import explanation, share_text
from drivers.device import DeviceError
from models.data.images import DataError
from models.runtime.bundle import Bundle, BundleError

BATCH_BEGUN = "batch_begun"
_ENDING = "The run is ending"
_REFUSALS = (
    BundleError,
    ConfigError,
    DataError,
    DeviceError,
    FaultError,
    OSError,
    RequestError,
    StorageError,
)


@dataclass(frozen=True)
class BatchResult:
    succeeded: bool
    text: str


@dataclass(frozen=True)
class EndedBatch:
    progress: BatchProgress
    result: BatchResult
    time: datetime


Work = Callable[[], Awaitable[BatchResult]]
"""Makes the batch, gives it to `BatchRunner.run`, and records what came of it."""


def run_text(batch: Batch, record: Record) -> str:
    outcome = record.outcome
    if batch.purpose is Purpose.COLLECTION:
        said = f"not usable. {outcome.reason}" if outcome.error_code else "stored"
    else:
        share = share_text(record.inspected, record.judged)
        why = explanation(replace(outcome, verdict=record.judged))
        said = "  ".join(filter(None, [record.judged, share, why]))
    return f"{record.part_id}: {said}"


class BatchRunner:
    def __init__(
        self,
        configuration: Configuration,
        sequencer: Sequencer,
        storages: dict[Purpose, Storage],
        gate: QualificationGate,
        make_inference: Callable[[Mapping[str, Recipe]], Inference],
        until_closed: ExitStack,
    ) -> None:
        """`storages` is the sequencer's own, which gains those of the batches."""
        self._configuration, self._settings = configuration, configuration.settings
        self._sequencer, self._gate = sequencer, gate
        self._storages, self._make_inference = storages, make_inference
        self._production, self._feed = storages[Purpose.PRODUCTION], sequencer.status
        self._until_closed = until_closed
        self._wanted: asyncio.Queue[Work] = asyncio.Queue(1)
        self._over, self._numbers = asyncio.Event(), itertools.count(1)
        self.last: EndedBatch | None = None
        self.expect: Callable[[Iterable[str | None]], None] = lambda _: None
        """Raises DeviceError for a part that nobody could load, as in a simulated cell."""

    @property
    def setups(self) -> Mapping[str, Setup]:
        """What production runs with now, by recipe. They stay so for as long as a batch is on."""
        return self._production.setups

    def refusal(self) -> str | None:
        """Why no batch can begin now."""
        status = self._feed.current
        if status.batch:
            return f"The cell is taking parts for {status.batch.actor}. End that run first"
        if self._settings.plc_in_control:
            # It would feed production's parts, and wait for results that never come.
            return "The PLC holds control. Start the daemon without that to load parts by hand"
        if not status.devices:
            return "The devices have not answered yet"
        is_unrecorded = self._gate.batch and self._gate.batch.done
        if status.machine.state not in HALTED or status.part or is_unrecorded:
            return "Stop the cell first, and take out any production part"
        return None

    def begin(
        self,
        title: str,
        recipe: str,
        actor: str,
        work: Work,
        only_good: bool = False,
        **details: object,
    ) -> str | None:
        """Returns why not. From now on no production part starts."""
        if recipe not in self.setups:
            return f"No recipe is named {recipe}"
        if refusal := self.refusal():
            return refusal
        progress = BatchProgress(next(self._numbers), title, recipe, actor)
        self._over.clear()
        self._gate.batch = None  # A reference check that was begun is due again afterwards.
        self._reserve(f"Preparing to take {title}")
        self._feed.update(batch=progress, wants_good_part=only_good)
        self._audit(actor, BATCH_BEGUN, progress, **details)
        self._wanted.put_nowait(work)
        return None

    def end(self, number: int, actor: str) -> str | None:
        """Stops the cell, even in mid-part, and keeps the runs so far. Returns why not."""
        progress = self._feed.current.batch
        if progress is None or progress.number != number:
            return "That run has already ended"
        if not self._over.is_set():
            self._audit(actor, "batch_cancelled", progress)
            self._over.set()
            self._reserve(_ENDING)
            self._sequencer.command(Command.STOP, f"{actor} (station)")
        return None

    async def watch(self) -> None:
        while True:
            work = await self._wanted.get()
            recipe = self._feed.current.recipe
            try:
                result = await work()
            except _REFUSALS as error:
                problem = error.fault if isinstance(error, FaultError) else error
                result = BatchResult(False, storable(str(problem)))
            await self._halt()
            progress = self._feed.current.batch
            assert progress is not None
            self.last = EndedBatch(progress, result, local_time())
            self._audit("daemon", "batch_ended", progress, runs=progress.done, result=result.text)
            self._feed.update(batch=None, wants_good_part=False, recipe=recipe)
            self._reserve(None)

    async def recipe_for(self, name: str) -> Recipe:
        """The file's, as a command would take it. The cell has cleared only the running paths."""
        stored = await asyncio.to_thread(self._configuration.with_stored_recipe, name)
        recipes = self.setups[name].recipe, stored.recipes[name]
        if changed := optical_changes(*(fingerprint_of(each, None, NO_BUNDLE) for each in recipes)):
            raise RequestError(
                f"The recipe's file has other {' and '.join(changed)} than the cell runs."
                " Restart the daemon"
            )
        return stored.recipes[name]

    async def store_for(self, purpose: Purpose) -> Store:
        """It stays open, since a part's outcome may be owed to it long after a fault."""
        if purpose not in self._storages:
            checks = self._storages.get(Purpose.REFERENCE_CHECK)
            if checks and purpose is Purpose.QUALIFICATION:
                store = checks.store
            else:
                store = await asyncio.to_thread(self._open, purpose)
            self._storages[purpose] = self._until_closed.enter_context(closing(Storage(store, {})))
        return self._storages[purpose].store

    async def run(self, batch: Batch, recipe: Recipe, bundle: Bundle | None) -> None:
        """Returns once it is done or ended. Without a `bundle`, no part is judged.

        `recipe` is from `recipe_for`.
        """
        name, store = batch.recipe, await self.store_for(batch.purpose)
        self._show(done=len(batch.records), total=len(batch.part_ids))
        if batch.done:
            return
        self.expect(batch.part_ids)
        admit(self._feed.current.devices, [name] * bool(bundle and bundle.manifest.simulated_only))
        setup = await asyncio.to_thread(store.keep, recipe, self._configuration.calibration, bundle)
        self._storages[batch.purpose].setups[name] = setup
        batch.report = lambda record: self._notice_run(batch, record)
        spare = self._make_inference({name: setup.recipe})
        try:
            await spare.start()
            await self._rest()
            if self._over.is_set():
                return
            # The models and the batch change in one step, so no part has one without the other.
            spare, self._gate.batch = self._sequencer.swap_inference(spare), batch
            self._feed.update(recipe=name)
            self._reserve(None)
            await self._over.wait()
            self._reserve(_ENDING)
            await self._halt()
            spare, self._gate.batch = self._sequencer.swap_inference(spare), None
        finally:
            await spare.close()

    def _open(self, purpose: Purpose) -> Store:
        is_trial = purpose is Purpose.QUALIFICATION
        folder = self._production.store.data_dir / (TRIALS if is_trial else GOOD_PARTS)
        store = self._until_closed.enter_context(open_store(self._settings, folder, purpose))
        if is_trial:
            self._until_closed.enter_context(Sweeper(store))
        return store

    def _notice_run(self, batch: Batch, record: Record) -> None:
        self._show(done=len(batch.records), last_run=storable(run_text(batch, record)))
        if batch.done:
            self._over.set()

    async def _halt(self) -> None:
        """Lets the last part's axes come home first. No other part can start meanwhile."""
        await self._rest()
        while self._feed.current.machine.state not in HALTED:
            self._sequencer.command(Command.STOP, "daemon")
            await self._rest()

    async def _rest(self) -> None:
        def is_between_parts(status: Status) -> bool:
            return status.at_rest and status.part is None

        # The wait may end on a status that is already past.
        while not is_between_parts(self._feed.current):
            await self._feed.wait_for(is_between_parts)

    def _reserve(self, why: str | None) -> None:
        self._gate.reserved = why
        self._gate.show()

    def _show(self, **changes: Any) -> None:
        if progress := self._feed.current.batch:
            self._feed.update(batch=replace(progress, **changes))

    def _audit(self, actor: str, action: str, progress: BatchProgress, **details: object) -> None:
        self._production.audit_soon(
            actor, action, recipe=progress.recipe, batch=progress.title, **details
        )
