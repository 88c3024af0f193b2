"""One seeded shift: an operator works, while presses, doors, faults and crashes land at random."""

import asyncio
import random
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from cell.control.state_machine import HALTED, State
from cell.records.errors import StorageError
from cell.records.record import Decision
from cell.records.reviews import Reviews
from drivers.camera.interface import FrameLostError
from drivers.panel.interface import Button
from tests.reliability.plant import DRIVING_PLC, MQTT, WATCHING_PLC, plant_running
from tests.reliability.plc import WATCHDOG_S
from tests.reliability.promises import REACTION_S
from tests.reliability.stamps import Piece

DISTURBANCES = 4
_DEVICES = ("arm", "turntable", "display", "camera", "panel")
_DEVICE_FAULTS = [
    *(f"{device}_{failure}" for device in _DEVICES for failure in ("error", "hang")),
    *("scanner_error", "stuck_table", "stale_frame"),
]
_BRAKING_S = 0.5
_MOMENTS = [*State, *[State.EXECUTE] * 5, *[State.COMPLETING, State.HELD] * 3]
_PLCS = [{}] * 5 + [WATCHING_PLC, DRIVING_PLC | {"resets_after_people": True}] + [DRIVING_PLC] * 3
_BROKER_TROUBLES = ["down", "deaf", "silent", "garbled", "refusing", "over_quota"]
_TROUBLED = {*HALTED, State.STOPPING, State.ABORTING, State.CLEARING}


class Shift:
    """Each disturbance is a method, which mends what it broke before it returns."""

    def __init__(self, plant, rng):
        self._plant, self._cell, self._rng = plant, plant.cell, rng
        self._restarting = asyncio.Lock()
        self._last_piece, self._jams = None, 0
        self.disturbances = Counter()

    async def run(self):
        weights = {
            self.press: 3,
            self.jam_button: 1,
            self.open_door: 2,
            self.emergency_stop: 1,
            self.device_fault: 5,
            self.spoil_frames: 2,
            self.lose_frame: 1,
            self.take_part: 1,
            self.lose_home: 0.5,
            self.kill_models: 1,
            self.disk_fault: 3,
            self.mes_outage: 3,
            self.step_clock: 1,
            self.reject_part: 1,
            self.restart: 0.5,
            self.crash: 2.5,
        }
        if self._plant.broker:
            weights[self.broker_outage] = 8
        if self._plant.plc:
            weights[self.plc_stop] = 2
        if self._plant.plc_drives:
            weights |= {
                self.lose_heartbeat: 4,
                self.hold_bit: 5,
                self.delay_request: 4,
                self.withhold_acknowledgement: 2,
                self.restart_plc: 2,
                self.walk_in: 2,
            }
        async with asyncio.TaskGroup() as group:
            operator = group.create_task(self._operate())
            async with asyncio.TaskGroup() as disturbing:
                for disturb in self._rng.choices(list(weights), weights.values(), k=DISTURBANCES):
                    await self._await_moment()
                    self.disturbances.update([disturb.__name__, self._plant.state.name])
                    disturbing.create_task(disturb())
            operator.cancel()
        self._plant.calls.on_call = lambda _number, _name: None
        self._cell.set_door(closed=True)

    async def cut_short_a_flawed_part(self):
        """Just after the one view that shows its flaw, while slow models lag behind."""
        plant = self._plant
        await plant.pass_a_part()
        view = self._rng.choice(plant.recipe.sides[0].views)
        piece = replace(plant.new_piece("NOK"), only_at_table_deg=view.table_deg)
        end = self._rng.choice([self.stop, self.emergency_stop, self.kill_models, self.crash])
        call_s, plant.models.call_s = plant.models.call_s, 0.8
        known = len(plant.suspects)
        tending = asyncio.create_task(plant.tend(lambda: piece))
        while len(plant.suspects) == known and not tending.done():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        tending.cancel()
        await end()
        await plant.rest()
        plant.models.call_s = call_s

    async def stop(self):
        self._plant.tap("stop")

    async def retest_suspects(self):
        """Those that never got a verdict, and so have only their defects to hold them."""
        plant = self._plant
        judged = {record.part_id for record in plant.records if record.verdict != "ERROR"}
        for code in sorted(plant.suspects - judged):
            for _ in range(4):
                await plant.tend(partial(Piece, code))

    async def _await_moment(self):
        """Most states last a moment, so waiting for a time would seldom meet them."""
        state = self._rng.choice(_MOMENTS)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.3 if state in _TROUBLED else 4):
                await self._plant.reach(state)
        if delay_s := self._rng.choice([0, 0.02, 0.6]) * self._rng.random():
            await asyncio.sleep(delay_s)

    async def _operate(self):
        while True:
            while self._jams:  # noqa: ASYNC110 - time is virtual
                await asyncio.sleep(0.5)
            # Waiting on a daemon that has since ended would never end.
            with suppress(TimeoutError):
                async with asyncio.timeout(3):
                    await self._plant.tend(self._next_piece, self._rng.random() < 0.2)

    def _next_piece(self):
        if self._last_piece and any(self._last_piece.flaws) and self._rng.random() < 0.6:
            self._last_piece = Piece(self._last_piece.code)  # A retest, in which its flaws hide.
            return self._last_piece
        flaws = self._rng.choices([None, "NOK", "REVIEW"], [4, 2, 1], k=2)
        self._last_piece = self._plant.new_piece(*flaws[: len(self._plant.recipe.sides)])
        return self._last_piece

    async def _a_while(self):
        await asyncio.sleep(self._rng.choice([0.05, 0.5, 2]) * self._rng.random())

    async def press(self):
        self._plant.tap(button := self._rng.choice(["start", "reset", "stop", "stop"]))
        if button == "stop":
            await asyncio.sleep(REACTION_S + _BRAKING_S)
            self._plant.check_stillness()

    async def jam_button(self):
        """For too long to count as a press, and with nobody there to press another."""
        self._jams += 1
        # A change of state forgets a press anyway, so mostly the cell comes to rest first.
        await asyncio.sleep(self._rng.choice([0, 2, 2]))
        self._cell.hold(button := self._rng.choice(list(Button)))
        if button is Button.STOP:
            self._plant.note_halt()
        await asyncio.sleep(2.5)
        self._cell.release(button)
        await asyncio.sleep(0.25)
        self._jams -= 1

    async def open_door(self):
        self._cell.set_door(closed=False)
        await self._a_while()
        self._cell.set_door(closed=True)

    async def emergency_stop(self):
        self._cell.set_estop(pressed=True)
        self._plant.note_halt()
        await asyncio.sleep(REACTION_S)
        self._cell.set_estop(pressed=False)

    async def device_fault(self):
        self._cell.inject(fault := self._rng.choice(_DEVICE_FAULTS))
        await self._a_while()
        self._cell.clear(fault)

    async def spoil_frames(self):
        self._cell.inject(fault := self._rng.choice(["capped_lens", "capped_lens", "lens_dirt"]))
        await self._a_while()
        self._cell.clear(fault)

    async def lose_frame(self):
        def lose(_number, name):
            if name == "camera.capture" and next(losses, False):
                raise FrameLostError("camera", "answered with a lost frame", "Expose it again")

        losses = iter([True] * self._rng.choice([1, 1, 2]))
        self._plant.calls.on_call = lose

    async def take_part(self):
        self._cell.remove_part()

    async def lose_home(self):
        self._cell.inject("table_not_homed")

    async def kill_models(self):
        self._plant.models.die()

    async def disk_fault(self):
        self._plant.disk.trouble = self._rng.choice(["full", "read_only", "slow", "hung"])
        await self._a_while()
        self._plant.disk.trouble = None

    async def mes_outage(self):
        self._plant.mes.trouble = self._rng.choice(["down", "silent", "garbled", "refusing"])
        await asyncio.sleep(4 * self._rng.random())
        self._plant.mes.trouble = None

    async def broker_outage(self):
        broker = self._plant.broker
        broker.trouble = self._rng.choice(_BROKER_TROUBLES)
        if broker.trouble == "down":
            broker.hang_up()
        await asyncio.sleep(4 * self._rng.random())
        broker.trouble = None

    async def plc_stop(self):
        self._plant.plc.press("stop")

    async def lose_heartbeat(self):
        with self._plc_trouble(self._rng.choice(["cut", "frozen"])):
            await asyncio.sleep(3 * WATCHDOG_S * self._rng.random())

    async def hold_bit(self):
        """The next command's bit stays set, across whatever then halts the cell."""
        await self._perhaps_halt()
        with self._plc_trouble("stuck"):
            await asyncio.sleep(1.2)
            halts = [self.crash, self.kill_models, self.lose_heartbeat, self.restart_plc]
            await self._rng.choice([*halts, self._a_while])()
            await asyncio.sleep(1.5)

    async def delay_request(self):
        """It arrives after the PLC has sent it again on a new connection, and has moved on."""
        await self._perhaps_halt()
        with self._plc_trouble("lagging"):
            await asyncio.sleep(1 + 2 * self._rng.random())
        await self._perhaps_halt()
        self._plant.plc.deliver_late_requests()

    async def withhold_acknowledgement(self):
        with self._plc_trouble("forgetful"):
            await asyncio.sleep(4 * self._rng.random())

    async def restart_plc(self):
        self._plant.plc.restart()
        with self._plc_trouble("cut"):
            await self._a_while()

    async def walk_in(self):
        """Into a cell that the PLC has stopped, so that the door itself causes no fault."""
        await self.plc_stop()
        await asyncio.sleep(0.01)
        self._cell.set_door(closed=False)
        await asyncio.sleep(REACTION_S + 0.1)
        self._cell.set_door(closed=True)

    async def _perhaps_halt(self):
        if self._rng.random() < 0.5:
            await self.plc_stop()
            await asyncio.sleep(0.1)

    @contextmanager
    def _plc_trouble(self, trouble):
        self._plant.plc.troubles.add(trouble)
        yield
        self._plant.plc.troubles.discard(trouble)

    async def step_clock(self):
        step = timedelta(hours=self._rng.choice([0.001, 1, 24 * 40, 24 * 365]))
        self._plant.clock_error += self._rng.choice([-1, 1]) * step
        async with self._restarting:
            with suppress(StorageError):
                await self._plant.sweep()

    async def reject_part(self):
        if last := self._plant.status.last:
            reviews = Reviews(self._plant.stored, self._plant.clock)
            reviews.add(last.id, Decision.REJECT, "quality", "Seen by eye", overrule=True)

    async def restart(self, crash=False):
        async with self._restarting:
            await self._plant.end_daemon(crash)
            self._plant.start_daemon()

    async def crash(self):
        await self.restart(crash=True)


async def work_at(plant, rng, seed):
    """Returns a count of each disturbance, verdict and error."""
    shift = Shift(plant, rng)
    await shift.run()
    if seed % 5 == 0:
        await shift.cut_short_a_flawed_part()
    await shift.retest_suspects()
    await plant.pass_a_part()
    await plant.settle_accounts()
    verdicts = Counter(record.verdict.value for record in plant.records)
    verdicts.update(filter(None, (record.outcome.error_code for record in plant.records)))
    return shift.disturbances + verdicts


def counts_of(seeds, work):
    """`work` gives one shift's counts. A failure names its seed."""
    counts = Counter()
    for seed in seeds:
        try:
            counts += work(seed)
        except BaseException as error:
            error.add_note(f"In the shift of seed {seed}")
            raise
    return counts


async def work_shift(seed, before=None):
    """Returns all that happened, and a count of each kind of thing."""
    rng = random.Random(seed)
    line = {"plc": rng.choice(_PLCS), "mqtt": rng.choice([{}, {}, MQTT])}
    async with plant_running(sides=rng.choice([1, 2]), before=before, **line) as plant:
        counts = await work_at(plant, rng, seed)
    events = [(entry["event"], entry.get("state"), entry.get("code")) for entry in plant.log]
    trace = [events, list(plant.cell.log), plant.calls.count, list(plant.mes.accepted)]
    links = {"plc_drives": plant.plc_drives, "plc": plant.plc, "broker": plant.broker}
    return trace, counts + Counter(f"with_{n}" for n in links if links[n])
