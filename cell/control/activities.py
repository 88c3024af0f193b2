"""The work of each state."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import structlog

from cell.configuration.recipe import Recipe, RecipeSide
from cell.control.deadlines import attempt_all, deadline
from cell.control.devices import Devices
from cell.control.faults import NOT_TURNED_OVER, STOP_REQUESTED, Fault
from cell.control.inspection import KILL_MARGIN_S, Inspection, Workplace
from cell.control.panel import PanelLink
from cell.control.provenance import admit
from cell.control.scans import Scans
from cell.control.state_machine import Machine, Progress, State
from cell.control.way_back import return_slowly, way_back
from cell.inspection.judgement import Verdict
from cell.records.record import Record
from drivers.device import DeviceError, DeviceInfo
from drivers.panel.interface import PanelInputs

log = structlog.get_logger()

Activity = Callable[[], Awaitable[Progress | None]]
"""Returning None means done. A stop or a fault cancels it."""

_WATCH_PERIOD_S = 0.1


class Activities:
    def __init__(
        self,
        workplace: Workplace,
        devices: Devices,
        panel: PanelLink,
        scans: Scans,
        recipes: Mapping[str, Recipe],
    ) -> None:
        self._at, self._feed, self._motion = workplace, workplace.feed, workplace.motion
        self._devices, self._panel, self._scans = devices, panel, scans
        self._recipes = recipes
        self._load_pose = next(iter(recipes.values())).load_pose
        self._connected = False
        self._inspection: Inspection | None = None
        self._last_path: tuple[Recipe, RecipeSide] | None = None
        self._part_left = False
        self._part_was_started = False
        self._awaits_turning = False

    def enter(self, machine: Machine) -> Activity | None:
        """Do what cannot wait for a task to be scheduled, and return the rest."""
        match machine.state:
            case State.CLEARING:
                return self._prepare
            case State.RESETTING if not machine.parked:
                return self._reset
            case State.IDLE | State.HELD:
                return partial(self._watch, machine.parked)
            case State.EXECUTE if machine.recovering:
                return self._recover
            case State.STARTING if not machine.recovering:
                return partial(self._start, self._new_inspection())
            case State.UNHOLDING:
                return self._locate
            case State.EXECUTE:
                self._part_left = False
                return self._execute
            case State.COMPLETING:
                self._part_left = self._part_may_be_gone()
                return self.conclude
            case State.STOPPING | State.ABORTING:
                self.interrupt(machine.fault or STOP_REQUESTED)
                self._connected &= machine.fault is None
                self._feed.update(scanned=None)
                return self._halt
            case State.STOPPED | State.ABORTED:
                return None
        return _pass_through

    def interrupt(self, cause: Fault) -> None:
        if self._inspection:
            self._inspection.interrupt(cause)

    def notice_part(self, before: PanelInputs) -> None:
        """Neither a verdict nor a scan may pass to another part."""
        inputs, status = self._panel.inputs, self._feed.current
        self._part_left |= self._part_may_be_gone() or not status.panel_answers
        self._awaits_turning &= not self._part_may_be_turned()
        asks = bool(status.batch and self._at.policy.schedule.batch)
        holds = (asks or status.holds_batch_part) and not self._part_may_be_turned()
        if holds != status.holds_batch_part:
            self._feed.update(holds_batch_part=holds)
        removed = before.part_present and inputs.part_present is False
        # Without a sensor, whatever lies behind a door that has closed again may be the next part.
        reloaded = inputs.part_present is None and inputs.door_closed and not before.door_closed
        if status.result and (removed or reloaded):
            self._feed.update(result=None)
        # Away from the load pose a sensor may miss the part, and a door opens for other reasons.
        loading = status.outputs.safe_to_load
        gone = (removed and status.at_rest) or (
            loading and (reloaded or inputs.part_present is False)
        )
        if status.unjudged and gone and status.part is None:
            self._feed.update(unjudged=None)
        if status.unlit and (gone or self._might_pass_another(status.unlit)):
            self._feed.update(unlit=None)
        if removed:
            # The next part may well be scanned before the inspected one is taken out.
            if status.scanned and not self._part_was_started:
                self._scans.drop("The scanned part was taken out. Scan the part again")
            self._part_was_started = False

    async def conclude(self) -> None:
        """Store the outcome that is owed, if any, and only then publish it."""
        if (inspection := self._inspection) is None:
            return
        record = await inspection.conclude()
        self._inspection = None
        status = self._feed.current
        if record is None or not inspection.purpose.shows_verdict:
            self._feed.update(part=None, unjudged=None if record else status.unjudged)
            return
        is_home, is_error = (
            status.machine.state is State.COMPLETING,
            record.verdict is Verdict.ERROR,
        )
        log.info(
            "inspected",
            id=record.id,
            part_id=record.part_id,
            verdict=record.verdict.value,
            reason=record.outcome.reason,
            provenance=record.provenance.value,
        )
        self._feed.update(
            part=None,
            last=record,
            result=record if is_error or (is_home and not self._part_left) else None,
            unjudged=record if is_error else None,
            unlit=None if is_home or is_error or self._might_pass_another(record) else record,
            totals={**status.totals, record.verdict: status.totals[record.verdict] + 1},
            rejects_in_a_row=status.rejects_after(record.verdict),
        )

    def _might_pass_another(self, record: Record) -> bool:
        """An OK goes at the first doubt. Any other verdict releases nothing, and so can wait."""
        return record.verdict is Verdict.OK and self._part_left

    def _part_may_be_gone(self) -> bool:
        inputs = self._panel.inputs
        return not (inputs.door_closed if inputs.part_present is None else inputs.part_present)

    def _part_may_be_turned(self) -> bool:
        """A plain, symmetrical part looks the same on both sides, so the frames cannot tell."""
        inputs, settings = self._panel.inputs, self._at.settings
        unguarded = inputs.part_present is None and not (settings.arm or settings.turntable)
        return unguarded or inputs.part_lifted or self._part_may_be_gone()

    async def _prepare(self) -> None:
        await self.conclude()
        await attempt_all([self._start_inference(), self._connect()])

    async def _start_inference(self) -> None:
        timeout_s = self._at.settings.inference.start_timeout_s + KILL_MARGIN_S
        async with deadline("inference", "load the models", timeout_s):
            await self._at.inference.start()

    async def _connect(self) -> None:
        if self._connected:
            return
        infos: dict[str, DeviceInfo] = {}

        async def connect(role: str) -> None:
            connecting = self._panel.connect() if role == "panel" else self._devices.connect(role)
            infos[role] = await connecting

        await self._scans.stop_listening()
        await attempt_all(connect(role) for role in self._devices.roles)
        provenance = admit(infos, self._at.policy.simulated_models)
        self._feed.update(devices=infos, provenance=provenance)
        self._at.imaging.forget_connection()
        await self._at.imaging.lamps_off()
        self._scans.listen()
        self._connected = True

    async def _reset(self) -> Progress:
        await self._prepare()
        await self._motion.enable()
        states = await self._motion.measure_still()
        if self._motion.is_at(states, self._load_pose):
            return Progress.DONE
        way_back(states.position, self._possible_paths(), self._at.settings)
        return Progress.FOUND_AWAY

    async def _watch(self, parked: bool) -> None:
        """Safe-to-load rests on measurements, for as long as it is on."""
        while self._at.inference.running:
            if parked:
                await self._motion.confirm_resting_at(self._load_pose)
            else:
                await self._motion.measure_still()
            await asyncio.sleep(_WATCH_PERIOD_S)
        raise DeviceError("inference", "its process has ended", "Press reset to restart it")

    async def _recover(self) -> None:
        paths = self._possible_paths()
        await return_slowly(self._motion, paths, self._at.settings, self._load_pose)

    def _possible_paths(self) -> list[tuple[Recipe, RecipeSide]]:
        """After a restart, any path may be the one that was interrupted."""
        if self._last_path:
            return [self._last_path]
        return [(recipe, side) for recipe in self._recipes.values() for side in recipe.sides]

    def _new_inspection(self) -> Inspection:
        recipe = self._feed.current.recipe
        self._inspection = Inspection(self._at, recipe, self._devices.next_source())
        self._feed.update(scanned=None, unlit=None)
        self._awaits_turning = False
        self._part_was_started = bool(self._panel.inputs.part_present)
        return self._inspection

    async def _start(self, inspection: Inspection) -> None:
        await inspection.begin()
        await self._locate()

    async def _locate(self) -> None:
        assert self._inspection is not None
        await self._inspection.locate(self._panel.inputs.part_present)

    async def _execute(self) -> Progress:
        assert self._inspection is not None
        if self._awaits_turning:
            self._inspection.interrupt(NOT_TURNED_OVER)
            return Progress.DONE
        self._last_path = (self._inspection.recipe, self._inspection.side)
        more_sides = self._awaits_turning = await self._inspection.inspect_side()
        return Progress.SIDE_DONE if more_sides else Progress.DONE

    async def _halt(self) -> None:
        # Until every device has answered once, this daemon has set nothing going.
        if self._feed.current.devices:
            stopping = asyncio.create_task(self._motion.stop())
            await attempt_all(
                [stopping, self._at.imaging.lamps_off(), self._conclude_after(stopping)]
            )

    async def _conclude_after(self, stopping: asyncio.Task[None]) -> None:
        """Judging what is left of a part must take no processor time from the braking."""
        await asyncio.wait([stopping])
        await self.conclude()


async def _pass_through() -> None:
    """A state with no work still lasts until the panel has been read afresh."""
