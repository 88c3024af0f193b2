"""Holds a running cell to its qualifications, and leads it through the reference check."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime

import structlog

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.policy import MISLOADINGS, Audit, Batch, BatchSchedule
from cell.control.provenance import must_qualify
from cell.control.state_machine import State
from cell.control.status import Status, StatusFeed
from cell.qualification.drift import drift_of
from cell.qualification.fingerprint import Fingerprint, fingerprint_of
from cell.qualification.ledger import Checked, Ledger
from cell.qualification.permit import Permit, permit_of, reference_verdicts
from cell.records.errors import StorageError
from cell.records.purpose import Purpose
from cell.records.record import Record
from cell.records.setups import NO_BUNDLE, Setup
from drivers.device import Provenance

log = structlog.get_logger()

POLL_S = 1.0


def reference_batch(recipe: Recipe) -> Batch:
    """It ends at the first wrong verdict, which a stop or a restart could otherwise lose."""
    wanted = reference_verdicts(recipe)

    def is_wrong(record: Record) -> bool:
        return record.judged.value != wanted[record.part_id]

    purpose = Purpose.REFERENCE_CHECK
    return Batch(purpose, recipe.name, "reference check", list(wanted), MISLOADINGS, is_wrong)


def judge_check(recipe: Recipe, fingerprint: Fingerprint, batch: Batch) -> Checked:
    wanted = reference_verdicts(recipe)
    given = {record.part_id: record.judged.value for record in batch.records}
    problems = [
        f"{part_id} was {given[part_id]}, not {verdict}"
        for part_id, verdict in wanted.items()
        if given.get(part_id, verdict) != verdict
    ]
    return Checked(
        recipe=recipe.name,
        fingerprint=dict(fingerprint),
        passed=given == wanted,
        problems=problems,
        camera=batch.camera,
        runs=[record.id for record in batch.records],
        reference_parts=wanted,
    )


class QualificationGate(BatchSchedule):
    """Other processes write the ledger too, so it is read again whenever it has grown."""

    def __init__(
        self,
        feed: StatusFeed,
        settings: Settings,
        ledger: Ledger,
        setups: Mapping[str, Setup],
        clock: Callable[[], datetime],
        audit: Audit,
    ) -> None:
        """`setups` may change between parts."""
        super().__init__(feed)
        self._settings, self._ledger, self._setups = settings, ledger, setups
        self._clock, self._audit = clock, audit
        self._fingerprints: dict[int, Fingerprint] = {}
        self._read_to = ledger.latest_id()
        self._histories = {name: ledger.history(name) for name in setups}
        self._reading = asyncio.Lock()
        self._unreadable: str | None = None
        self._drift: dict[str, str] = {}
        self._drift_basis: object = None
        self._shown_for: object = None
        self._recording: asyncio.Future[None] | None = None
        self.other_warnings: dict[str, str] = {}
        self.reserved: str | None = None
        """Why no part at all may start, while a batch from the station begins or ends."""
        feed.subscribe(self._notice_status)

    def start_refusal(self) -> str | None:
        """From the clock and the recipe of this instant, since what is shown may lag them."""
        if self.reserved or self.batch:
            return self.reserved or super().start_refusal()
        return self._refusal(self._permit())

    def notice_reset(self) -> None:
        status = self._feed.current
        if status.check_due and status.machine.state is State.IDLE:
            self.batch = reference_batch(self._setups[status.recipe].recipe)
            self.batch.report = _log_reference_part
            self._recording = None
            self.show()

    async def after_run(self) -> None:
        if (batch := self._check) and batch.done:
            setup = self._setups[batch.recipe]
            check = judge_check(setup.recipe, self._fingerprint(setup), batch)
            if self._recording is None or (self._recording.done() and self._recording.exception()):
                self._recording = asyncio.ensure_future(asyncio.to_thread(self._record, check))
            # A stop must neither lose the check nor have it recorded twice.
            await asyncio.shield(self._recording)
            await self.refresh()
            self.batch = None
        self.show()

    async def watch(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(POLL_S)

    async def refresh(self) -> None:
        async with self._reading:
            try:
                await asyncio.to_thread(self._read_ledger)
                await self._look_for_drift()
                self._unreadable = None
            except StorageError as error:
                self._unreadable = error.problem
        self.show()

    def show(self) -> None:
        status = self._feed.current
        self._shown_for = self._subject(status)
        permit, between_parts = self._permit(), status.at_rest and status.part is None
        if self._check and between_parts and not self._offers_check(permit):
            self.batch = None
        batch = self.batch
        refusal = self.reserved or (None if batch else self._refusal(permit))
        due = refusal and not self.reserved and self._offers_check(permit)
        warnings = [*self._drift.values(), *self.other_warnings.values()]
        override = permit.override
        if override and (lack := permit.unqualified or permit.unchecked) and self._enforced:
            warnings.append(f"{lack}. {override.actor} overrode that until {override.until:%H:%M}")
        watched = permit.qualification.ranges if permit.qualification else {}
        shown = {
            "barred": None if due else refusal,
            "check_due": f"{refusal}. Press reset to run the reference parts" if due else None,
            "wanted_part": batch.wanted if batch else None,
            "warnings": tuple(warnings),
            "drifting": {name: name in self._drift for name in watched},
        }
        if any(getattr(status, name) != value for name, value in shown.items()):
            for line in (shown["barred"], shown["check_due"], *warnings):
                if line not in (
                    None,
                    self.reserved,
                    status.barred,
                    status.check_due,
                    *status.warnings,
                ):
                    log.warning("qualification", recipe=status.recipe, problem=line)
            self._feed.update(**shown)

    @property
    def _check(self) -> Batch | None:
        """Any other batch is the station's."""
        return self.batch if self.batch and self.batch.purpose is Purpose.REFERENCE_CHECK else None

    @property
    def _camera(self) -> Provenance | None:
        camera = self._feed.current.devices.get("camera")
        return camera.provenance if camera else None

    @property
    def _enforced(self) -> bool:
        return must_qualify(self._camera, self._settings.production.rehearse_qualification)

    def _fingerprint(self, setup: Setup) -> Fingerprint:
        if setup.id not in self._fingerprints:
            found = fingerprint_of(
                setup.recipe, setup.calibration, setup.bundle_sha256, self._settings.camera
            )
            self._fingerprints[setup.id] = found
        return self._fingerprints[setup.id]

    def _permit(self) -> Permit:
        name, shifts = self._feed.current.recipe, self._settings.production.shifts
        setup, history = self._setups[name], self._histories[name]
        fingerprint = self._fingerprint(setup)
        return permit_of(setup.recipe, fingerprint, history, self._camera, shifts, self._clock())

    def _refusal(self, permit: Permit) -> str | None:
        name = self._feed.current.recipe
        if self._setups[name].bundle_sha256 == NO_BUNDLE:
            return f"Recipe {name} has no bundle that fits it. Make one on the Models page"
        if not self._enforced:
            return None
        if self._unreadable or permit.refusal is None or self._offers_check(permit):
            return self._unreadable or permit.refusal
        if permit.unqualified and permit.replayable:
            return f"{permit.refusal}. Run `{permit.qualify_command}`, or use the Models page"
        if self._setups[name].recipe.qualification.reference_parts and not permit.unqualified:
            return f"{permit.refusal}. Stop the daemon and run `cell reference`"
        return f"{permit.refusal}. Use the Models page, or stop the daemon and run `cell qualify`"

    def _offers_check(self, permit: Permit) -> bool:
        """Not to a PLC, which would wait for a result that never comes."""
        recipe, batch = self._setups[self._feed.current.recipe].recipe, self.batch
        return bool(
            permit.refusal
            and not (permit.unqualified or self._unreadable or self._settings.plc_in_control)
            and recipe.qualification.reference_parts
            and (batch is None or batch.recipe == recipe.name)
        )

    def _subject(self, status: Status) -> object:
        return status.recipe, self._camera, status.machine.state

    def _notice_status(self, status: Status) -> None:
        if self._subject(self._feed.current) != self._shown_for:
            self.show()

    def _record(self, check: Checked) -> None:
        self._ledger.append(check, "daemon", self._clock())
        if not check.passed:
            parts = sum(1 for _ in self._ledger.suspects(check.recipe))
            log.error(
                "passed_since_last_good_check", parts=parts, see="cell qualification --suspects"
            )

    def _read_ledger(self) -> None:
        if (latest := self._ledger.latest_id()) != self._read_to:
            self._histories = {name: self._ledger.history(name) for name in self._histories}
            self._read_to = latest

    async def _look_for_drift(self) -> None:
        qualification, last = self._permit().qualification, self._feed.current.last
        basis = (qualification and qualification.id, last and last.id)
        if basis == self._drift_basis:
            return
        drift = {}
        if qualification:
            drift = await asyncio.to_thread(drift_of, self._ledger.records, qualification)
            for name in drift.keys() - self._drift.keys():
                self._audit("daemon", "drift", recipe=qualification.recipe, warning=drift[name])
        self._drift, self._drift_basis = drift, basis


def _log_reference_part(record: Record) -> None:
    log.info("reference_part", part_id=record.part_id, verdict=record.judged.value)
