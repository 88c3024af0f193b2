"""The Nth call to a device, the models, the disk or a peer on the line fails, for every N."""

import asyncio
import errno
import sqlite3
from collections import Counter

import pytest

from cell.control.state_machine import Command, State
from tests.reliability.counts import in_batches
from tests.reliability.plant import DRIVING_PLC, MQTT, plant_running
from tests.virtual_time import run_virtually

WAYS = ("error", "hang", "cancelled", "stop", "shutdown")
"""The last two cancel the caller while it waits; `cancelled` comes from inside the callee."""
_HANG_S = 8
_NO_DEVICES = ("disk", "mes", "mqtt", "plc")
_IN_THREAD = ("disk.statement", "disk.commit", "disk.sync", "disk.usage")


async def cycle(plant):
    """From start-up to the delivered verdict of a part with two sides."""
    await plant.rest()
    for _ in range(3):
        await plant.tend()
    await asyncio.sleep(0.1)


async def recovery(plant):
    """A part with a defect is stopped in mid-move; the way back includes homing."""
    await plant.rest()
    await plant.tend()
    plant.first_call = plant.calls.count
    loading = asyncio.create_task(plant.tend(lambda: plant.new_piece("NOK")))
    await asyncio.sleep(1.35)
    plant.sequencer.command(Command.STOP, "test")
    await loading
    plant.cell.inject("table_not_homed")
    for _ in range(2):
        await plant.tend()


async def on_the_line(plant):
    """From start-up, with a broker: a PLC stops the cell, resets it, and gets a part's verdict."""
    await plant.rest()
    await asyncio.sleep(0.2)
    await plant.tend()
    plant.plc.press("stop")
    await asyncio.sleep(0.1)
    for _ in range(2):
        await plant.tend()
    await asyncio.sleep(0.3)


SCENARIOS = {
    cycle: {},
    recovery: {},
    on_the_line: {"sides": 1, "plc": DRIVING_PLC, "mqtt": MQTT},
}


class Failure:
    def __init__(self, plant, number, way):
        self._plant, self._number, self._way = plant, number, way
        self.call, self.overtaken = None, False
        plant.calls.on_call = self._on_call

    def _on_call(self, number, name):
        if number != self._number:
            return None
        plant, self.call = self._plant, name
        self.state, self.logged = plant.state, len(plant.log)
        if name.startswith(_IN_THREAD):
            full = OSError(errno.ENOSPC, "No space left on device")
            raise full if name in ("disk.sync", "disk.usage") else sqlite3.OperationalError("I/O")
        match self._way:
            case "error":
                raise OSError(errno.EIO, "Input/output error")
            case "cancelled":
                raise asyncio.CancelledError
            case "stop":
                asyncio.get_running_loop().call_soon(plant.sequencer.command, Command.STOP, "test")
            case "shutdown":
                plant.sequencer.shut_down("the test")
        return self._hang(_HANG_S if self._way == "hang" else 0.1)

    async def _hang(self, hang_s):
        try:
            await asyncio.sleep(hang_s)
        finally:
            # The cell moved on before the deadline, and wants the answer no more.
            self.overtaken = self._plant.state is not self.state


def can_fail(call, way):
    """A thread cannot be cancelled, and hangs between its statements as it does around them.

    Nor can paho cancel itself, since it has no tasks.
    """
    if call.startswith(_IN_THREAD):
        return way == "error"
    if call.startswith("mqtt"):
        return way != "cancelled"
    return not call.startswith("disk.job") or way not in ("error", "cancelled")


async def list_calls(scenario):
    calls = []

    def listen(plant):
        plant.first_call = 0
        plant.calls.on_call = lambda number, name: calls.append((number, name))

    async with plant_running(before=listen, **SCENARIOS[scenario]) as plant:
        await scenario(plant)
        codes = [record.outcome.error_code for record in plant.records]
        assert codes == ["stopped" if scenario is recovery else None]
        assert (plant.state, plant.status.machine.parked) == (State.IDLE, True)
        return calls[plant.first_call :]


async def fail_call(scenario, number, call, way):
    failures = []

    def arm(plant):
        failures.append(Failure(plant, number, way))

    async with plant_running(before=arm, **SCENARIOS[scenario]) as plant:
        (failure,) = failures
        operating = asyncio.create_task(scenario(plant))
        await asyncio.wait([operating, plant.serving], return_when=asyncio.FIRST_COMPLETED)
        operating.cancel()
        await asyncio.wait([operating])
        assert operating.cancelled() or operating.result() is None
        assert failure.call == call
        plant.cell.set_door(closed=True)
        if way == "shutdown":
            await plant.end_daemon()
            plant.start_daemon()
        assert not plant.serving.done(), "the daemon ended by itself"
        await asyncio.sleep(_HANG_S * (way == "hang"))
        role = call.partition(".")[0]
        # A scanner that hangs is one on which nobody scans.
        if way in WAYS[:3] and role not in _NO_DEVICES and (role, way) != ("scanner", "hang"):
            codes = [entry["code"] for entry in plant.log[failure.logged :] if "code" in entry]
            assert role in codes or failure.overtaken, "no fault names the device"
        await plant.pass_a_part()
        await plant.settle_accounts()


def fail_calls(cases):
    for scenario, number, call, way in cases:
        try:
            run_virtually(fail_call(scenario, number, call, way))
        except BaseException as error:
            error.add_note(f"Call {number} of a {scenario.__name__}, {call}, failed by {way}")
            raise
    return Counter(f"{call.partition('.')[0]} by {way}" for *_, call, way in cases)


def every_case(way):
    return [
        (scenario, number, call, way)
        for scenario in SCENARIOS
        for number, call in run_virtually(list_calls(scenario))
        if can_fail(call, way)
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_sample_of_the_calls(way):
    fail_calls(every_case(way)[WAYS.index(way) * 9 :: 71])


@pytest.mark.acceptance
@pytest.mark.parametrize("way", WAYS)
def test_every_call(way):
    cases = every_case(way)
    batches = [cases[first : first + 100] for first in range(0, len(cases), 100)]
    assert in_batches(f"calls-{way}", batches, fail_calls).total() == len(cases)
