"""The scripted operator, who loads simulated parts and works the cell's door and buttons."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from cell.configuration.recipe import Recipe
from cell.control.deadlines import wait_at_most
from cell.control.faults import Fault, FaultError
from cell.control.state_machine import HALTED, WAITING, Command, State
from cell.control.status import Status
from cell.daemon.daemon import Daemon
from cell.simulation.known_parts import known_part, loaded_again
from cell.simulation.meshes import is_inspected
from cell.web.messages import Plant
from drivers.panel.interface import Button
from drivers.sim.cell import SimulatedCell
from drivers.sim.parts import Part
from drivers.sim.solids.parts import MeshPart
from drivers.sim.surface.flaws import Dent, Flaw

_READING_THE_VERDICT_S = 1.5
_HANDLING_S = 1.0
_PRESS_AGAIN_S = 3.0
_FAULTS_IN_A_ROW = 3
_MAX_DRAWS = 200
_BORDERLINE = 0.96
"""Of the limit: too close to call, so that the demo has parts to review."""


class CommandError(Exception):
    """The cell refused a command, or was stopped or faulted while it obeyed."""


class ScriptedOperator:
    """Runs part after part by itself in `work`, or takes single steps in `give`."""

    def __init__(
        self,
        daemon: Daemon,
        parts: int | None = None,
        supervised: bool = False,
        name: str = "simulated operator",
    ) -> None:
        """If `supervised`, a person resets stops and faults. The audit trail gets the `name`."""
        self._sequencer, self.feed = daemon.sequencer, daemon.sequencer.status
        self._parts, self.supervised, self._name = parts, supervised, name
        self.loader = loader_of(daemon)
        cell, devices = daemon.device_set.simulation, daemon.device_set.devices
        self._panel = cell if cell and devices.panel is cell.panel else None
        in_use = {devices.arm, devices.turntable, devices.panel} - {None}
        self.may_work_alone = bool(
            in_use <= {cell.arm, cell.turntable, cell.panel}
            if cell and self.loader
            else daemon.device_set.replay and not in_use
        )
        """No real axis can move, and there is no real panel."""
        self._time_scale = devices.settings.simulation.time_scale
        self._in_charge = True
        self.automatic = True
        """Otherwise it only loads parts, and leaves the buttons to a person."""
        self._door_held_open = False
        self._has_started = False
        self.keeps_part = False
        """It waits for a person, with a part in the fixture that has been started."""
        self._next_part_wanted = False
        self._news = asyncio.Event()
        self._faults_in_a_row = 0
        self._checked_after: int | None = None
        self.feed.subscribe(self._notice)

    async def give(self, command: Command) -> Status:
        """Returns once the cell has obeyed, and is idle or held. Raises CommandError otherwise.

        A busy cell refuses. A command that waited could undo a stop that came meanwhile.
        """
        if refusal := self._sequencer.command(command, self._name):
            raise CommandError(refusal)
        status = await self.feed.wait_for(lambda status: status.at_rest)
        if status.machine.state not in WAITING:
            raise CommandError(status.instruction)
        return status

    async def work(self) -> None:
        """Shuts the cell down after the last part. Raises FaultError if a fault persists."""
        while True:
            status = await self.feed.wait_for(lambda status: status.at_rest)
            if self._parts is not None and sum(status.totals.values()) >= self._parts:
                self._sequencer.shut_down("the last part has been inspected")
                return
            if status.machine.state in HALTED:
                await self._attend_to_halt(status)
            else:
                if not self.supervised:
                    self._attend_to_hold(status)
                await self._handle_part(status)
                await self._press_until_heard(Command.START, status)

    def set_automatic(self, automatic: bool) -> None:
        self.automatic = self._in_charge = automatic
        self._news.set()

    def exchange_part(self) -> None:
        """If it keeps one. A verdict that nobody has seen yet must not go."""
        self._next_part_wanted = self.keeps_part
        self._news.set()

    def hold_door_open(self, held: bool) -> None:
        self._door_held_open = held
        if self._panel:
            self._panel.set_door(not held)

    def _notice(self, status: Status) -> None:
        self._news.set()
        if status.machine.state is State.STARTING:
            self._in_charge, self._has_started = self.automatic, True
            if self.loader and not status.machine.recovering:
                self.loader.is_fresh = False
        if status.machine.state is State.COMPLETE:
            self._faults_in_a_row = 0

    def _attend_to_hold(self, status: Status) -> None:
        parts = sum(status.totals.values())
        if why := status.barred or (parts == self._checked_after and status.check_due):
            raise FaultError(Fault("unqualified", why, "See `cell qualification`"))
        if status.check_due:
            self._checked_after = parts
        if status.hold:
            self._sequencer.command(Command.RESET, self._name)

    async def _attend_to_halt(self, status: Status) -> None:
        fault = status.machine.fault
        if self.supervised and self._has_started:
            self._in_charge = False
        elif fault:
            self._faults_in_a_row += 1
            if self._faults_in_a_row >= _FAULTS_IN_A_ROW or not status.devices:
                raise FaultError(fault)
        await self._press_until_heard(Command.RESET, status)

    async def _handle_part(self, status: Status) -> None:
        if self.loader is None or not status.machine.parked:
            return
        if self._is_wanted_again(status):
            self.loader.present_again(status)
            if self.loader.is_fresh or not await self._keep_part(status):
                return
        elif status.result:
            await asyncio.sleep(_READING_THE_VERDICT_S * self._time_scale)
        if self.feed.current.state_changes != status.state_changes:
            return
        await self._move_door(closed=False)
        if status.machine.state is State.IDLE:
            self.loader.unload()
        await asyncio.sleep(_HANDLING_S * self._time_scale)
        self.loader.serve(self.feed.current)
        await self._move_door(closed=True)

    def _is_wanted_again(self, status: Status) -> bool:
        """Whether a person may yet want the part that lies in the fixture, or its verdict."""
        loader, asks_for_any = self.loader, not (status.wanted_part or status.wants_good_part)
        if not (loader and loader.is_loaded and self.supervised and asks_for_any):
            return False
        if status.machine.state is not State.IDLE or status.leftover:
            return False
        if loader.is_fresh:
            return loader.planted is None
        if self.automatic:
            return bool(status.unjudged and status.unjudged.outcome.interrupted)
        return status.in_fixture is not None

    async def _keep_part(self, since: Status) -> bool:
        """Until it is started again, or the next one is due. Returns whether that is so."""
        self.keeps_part, self._next_part_wanted = True, False
        try:
            while not self._next_part_wanted and self._is_wanted_again(self.feed.current):
                if self._in_charge or self.feed.current.state_changes != since.state_changes:
                    return False
                self._news.clear()
                await self._news.wait()
        finally:
            self.keeps_part = False
        return True

    async def _move_door(self, closed: bool) -> None:
        if self._panel and not self._door_held_open:
            self._panel.set_door(closed)
            await self._await(
                lambda status: (
                    status.machine.interlocks.door_closed == closed
                    or status.machine.state not in WAITING
                )
            )

    async def _press_until_heard(self, command: Command, since: Status) -> None:
        while self.feed.current.state_changes == since.state_changes:
            held = self.feed.current.hold or self.feed.current.barred
            if held and command is Command.START and not self.supervised:
                return
            if self._in_charge and self._panel:
                self._panel.press(Button[command.name])
            elif self._in_charge:
                self._sequencer.command(command, self._name)
            await self._await(lambda status: status.state_changes != since.state_changes)

    async def _await(self, condition: Callable[[Status], bool]) -> None:
        await wait_at_most(self.feed.wait_for(condition), _PRESS_AGAIN_S)


class Loader:
    """Puts simulated parts on the table, and knows their flaws. One seed gives the same parts."""

    def __init__(self, cell: SimulatedCell, seed: int, scans: bool) -> None:
        self._cell, self._seed, self._scans = cell, seed, scans
        self._part: Part | None = None
        self._count = 0
        self.varies_placement = True
        """Otherwise a known part always lies the same way, so that its truth can be drawn."""
        self._served: tuple[int, str | None] | None = None
        self.planted: Plant | None = None
        """What the next part will have, if someone has chosen."""
        self._loaded_as: Plant | None = None
        self._code: str | None = None
        self.is_fresh = False
        """The part that was loaded last has not been started."""

    @property
    def is_loaded(self) -> bool:
        return self._part is not None and self._cell.part is not None

    @property
    def next_plant(self) -> Plant | None:
        """What was chosen for the next part to be started, whether or not it is loaded yet."""
        return self.planted or (self._loaded_as if self.is_fresh else None)

    @property
    def truth(self) -> list[str]:
        """The kinds of the out-of-limit defects on the part that was loaded last."""
        return sorted(self._part.truth) if self._part else []

    def uninspected(self, recipe: Recipe) -> list[str]:
        """Those of them that lie only where the recipe does not inspect."""
        if not isinstance(part := self._part, MeshPart) or not part.truth:
            return []
        defects = [flaw for flaw in part.flaws if flaw.out_of_limit]
        inspected = is_inspected(recipe, np.array([part.point_mm(flaw) for flaw in defects]))
        seen = {flaw.kind for flaw, is_seen in zip(defects, inspected, strict=True) if is_seen}
        return sorted(set(part.truth) - seen)

    def plant(self, kind: Plant, status: Status) -> None:
        """A part that is loaded but not yet started is exchanged."""
        self.planted = kind
        if status.machine.state is State.IDLE and self._served == (status.state_changes, None):
            self._served = None
            self.serve(status)

    def expect(self, part_ids: Iterable[str | None]) -> None:
        """Raises DeviceError now, and not in mid-batch, for a name that no simulated part has."""
        for part_id in filter(None, dict.fromkeys(part_ids)):
            known_part(self._cell, part_id)

    def follow_batch(self, status: Status) -> None:
        """A part that was loaded while a batch was being prepared is not the one that it wants."""
        if status.batch and self._served == (status.state_changes, None):
            self.serve(status)

    def unload(self) -> None:
        self._cell.remove_part()

    def present_again(self, status: Status) -> None:
        """Leaves the part in the fixture, with its first side up, and scans it again."""
        assert self._part is not None
        if self.is_fresh:
            self._served = (status.state_changes, status.wanted_part)
        self._cell.load_part(self._part)
        if self._code:
            self._cell.scan(self._code)

    def serve(self, status: Status) -> None:
        """Load the next part or turn this one over, once each time that the cell asks."""
        asks = status.machine.state in WAITING and status.machine.parked
        if not asks or (status.state_changes, status.wanted_part) == self._served:
            return
        self._served = (status.state_changes, status.wanted_part)
        if status.machine.state is State.HELD:
            self._cell.turn_part_over()
            return
        if status.leftover:
            self._cell.lift_part()
        self._count += 1
        self.is_fresh, self._loaded_as = True, None
        if status.wanted_part:
            part = known_part(self._cell, status.wanted_part)
            self._part = loaded_again(part, self._count) if self.varies_placement else part
        else:
            kind = "good" if status.wants_good_part else self.planted
            self._part, self._loaded_as, self.planted = self._next_part(kind), kind, None
        self._cell.load_part(self._part)
        if self._scans:
            self._code = status.wanted_part or f"SIM-{self._seed}-{self._count}"
            self._cell.scan(self._code)

    def _next_part(self, kind: Plant | None) -> Part:
        if kind is None or kind == "good":
            return self._cell.next_part(None if kind is None else False)
        for _ in range(_MAX_DRAWS):
            part = self._cell.next_part(defective=True)
            if flaws := _flaws_to_plant(part, kind):
                return replace(part, flaws=flaws)
        return part


def loader_of(daemon: Daemon) -> Loader | None:
    """None unless the table is simulated."""
    cell, devices = daemon.device_set.simulation, daemon.device_set.devices
    if cell is None or daemon.device_set.replay:
        return None
    loader = Loader(cell, devices.settings.simulation.seed, scans=devices.scanner is cell.scanner)
    if daemon.batches:
        daemon.batches.expect = loader.expect
        daemon.sequencer.status.subscribe(loader.follow_batch)
    return loader


def _flaws_to_plant(part: Part, kind: Plant) -> tuple[Flaw, ...]:
    """The part's flaws, without defects of other kinds. Empty unless it has this one."""
    if kind == "borderline_dent":
        # A wide dent as shallow as this would be lost in the paint's waviness.
        dents = [flaw for flaw in part.flaws if isinstance(flaw, Dent) and flaw.size_mm <= 15]
        return tuple(replace(dent, depth_um=_BORDERLINE * Dent.limit) for dent in dents[-1:])
    if kind not in part.truth:
        return ()
    return tuple(flaw for flaw in part.flaws if flaw.kind == kind or not flaw.out_of_limit)
