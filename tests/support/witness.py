"""Stands at a simulated cell: presses its buttons, and notes each promise that is broken."""

import asyncio

from cell.control.state_machine import State
from cell.inspection.judgement import Verdict
from cell.records.reader import Search
from drivers.panel.interface import Button
from drivers.sim.cell import Exposure, LoggedMove

LAMPS = {Verdict.OK: (1, 0, 0), Verdict.REVIEW: (0, 1, 0), Verdict.NOK: (0, 0, 1)}


class Witness:
    def __init__(self, cell, stored, recovery_speed_deg_s):
        self.cell, self.stored, self._recovery_speed_deg_s = cell, stored, recovery_speed_deg_s
        self.violations = []
        self._witness_devices()

    def attend(self, sequencer):
        self.sequencer, self._last = sequencer, None
        self.pressed = []
        """Since the last stop or fault."""
        sequencer.status.subscribe(self._check_status)

    @property
    def status(self):
        return self.sequencer.status.current

    @property
    def state(self):
        return self.status.machine.state

    @property
    def records(self):
        return list(self.stored.search(Search()))

    @property
    def motions(self):
        return [entry for entry in self.cell.log if isinstance(entry, LoggedMove)]

    @property
    def exposures(self):
        return [entry for entry in self.cell.log if isinstance(entry, Exposure)]

    @property
    def lit(self):
        return {name for name, on in vars(self.cell.outputs).items() if on}

    async def until(self, condition):
        async with asyncio.timeout(60):
            await self.sequencer.status.wait_for(condition)

    async def reach(self, state):
        await self.until(lambda status: status.machine.state is state)

    async def rest(self):
        """Until nothing more happens by itself, and the panel shows it."""
        await asyncio.sleep(0.11)
        await self.until(lambda status: status.at_rest)
        await asyncio.sleep(0.06)

    def tap(self, button):
        self.pressed.append(button)
        self.cell.press(Button(button))

    async def press(self, *buttons):
        for button in buttons:
            self.tap(button)
            await self.rest()

    def _witness_devices(self):
        for device, method, check in [
            (self.cell.arm, "move_to", self._check_move),
            (self.cell.turntable, "move_to", self._check_move),
            (self.cell.turntable, "home", self._check_move),
            (self.cell.panel, "set_outputs", self._check_outputs),
        ]:
            setattr(device, method, _preceded_by(check, getattr(type(device), method), device))

    def _require(self, holds, promise):
        if not holds:
            self.violations.append((asyncio.get_running_loop().time(), self.state, promise))

    def _check_status(self, status):
        if status.machine.state in (State.STOPPING, State.ABORTING):
            self.pressed = []
        if status.last is not self._last:
            self._last = status.last
            self._require(self.stored.get(status.last.id), "durable before it is shown")

    def _check_move(self, _target=None, speed_deg_s=0, _accel=None):
        after_reset = self.pressed[self.pressed.index("reset") :] if "reset" in self.pressed else []
        self._require("start" in after_reset, "reset and then start before any motion")
        self._require(not self.cell.outputs.safe_to_load, "safe-to-load is off before motion")
        recorded = self.status.part and (
            self.stored.unfinished() or self._is_stored(self.status.part)
        )
        self._require(
            recorded or speed_deg_s <= self._recovery_speed_deg_s, "recorded, or a slow recovery"
        )

    def _is_stored(self, part):
        latest = next(self.stored.search(Search(), newest_first=True, limit=1), None)
        return (
            latest and latest.part_id == part.part_id and latest.id != getattr(self._last, "id", 0)
        )

    def _check_outputs(self, outputs):
        if outputs.safe_to_load:
            parked = max(map(abs, self.cell.arm.true_joints_deg)) <= 0.1
            self._require(
                parked and not self.cell.moving, "safe-to-load only when parked and still"
            )
        lamps = (outputs.green, outputs.amber, outputs.red)
        if lamps in LAMPS.values():
            latest = list(self.stored.search(Search(), newest_first=True, limit=1))
            stored = latest and not self.stored.unfinished()
            self._require(stored and lamps in self._lamps_for(latest[0]), "lamp shows the record")

    def _lamps_for(self, record):
        return [LAMPS.get(record.verdict)]


def _preceded_by(check, method, device):
    async def checked(*args):
        check(*args)
        await method(device, *args)

    return checked
