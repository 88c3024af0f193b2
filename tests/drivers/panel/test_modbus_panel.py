import asyncio
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from drivers.device import DeviceError
from drivers.emulators.io_box import IoBoxEmulator
from drivers.panel.interface import Button, PanelOutputs
from drivers.panel.modbus import Contact, IoBox
from drivers.panel.modbus_settings import ModbusPanelSettings
from tests.drivers.rigs import build, new_cell, patient, rigged, serving
from tests.support.waiting import until

GREEN, OFF = PanelOutputs(green=True, safe_to_load=True), PanelOutputs()


async def reads_until_it_fails(panel):
    async with asyncio.timeout(20):
        while await panel.read():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_green_does_not_outlive_a_dropout():
    cell = new_cell()
    async with rigged(cell, IoBoxEmulator(cell)) as rig:
        panel = rig.device
        await panel.connect()
        await panel.set_outputs(GREEN)
        await rig.peer.unplug()
        with pytest.raises(DeviceError, match=r"panel: .* at 127\.0\.0\.1"):
            await reads_until_it_fails(panel)
        with pytest.raises(DeviceError):
            await panel.set_outputs(OFF)
        assert cell.outputs == GREEN  # Only the box's own watchdog could help now.
        await rig.peer.plug()
        await until(lambda: cell.outputs == OFF)
        with pytest.raises(DeviceError):
            await panel.read()  # A stop may have been missed, so the gap must be heard of.

        await panel.connect()
        await panel.set_outputs(GREEN)
        await rig.peer.power_cycle()
        with pytest.raises(DeviceError, match="output 0 is off, and should be on"):
            await reads_until_it_fails(panel)

        await panel.connect()
        rig.peer.stuck_outputs.add(2)
        with pytest.raises(DeviceError, match="output 2 is off, and should be on"):
            await panel.set_outputs(PanelOutputs(red=True))


@contextlib.asynccontextmanager
async def blocking_half(**options):
    """Without a child process, so that the test decides when the inputs are sampled."""
    cell = new_cell()
    async with serving(IoBoxEmulator(cell, **options)) as peer:
        box = IoBox(ModbusPanelSettings(**patient(peer.driver_settings, debounce_s=0)))
        try:
            yield cell, peer, box
        finally:
            box.disconnect()


async def test_the_boxs_watchdog_puts_green_out_when_the_link_is_cut():
    async with blocking_half(watchdog_s=0.5) as (cell, peer, box):
        await asyncio.to_thread(box.connect)
        await asyncio.to_thread(box.switch, {0: True})
        await peer.unplug()
        assert cell.outputs.green
        await until(lambda: cell.outputs == OFF)


@pytest.mark.parametrize("layout", ["adam-6060", "iologik-e1212"])
async def test_broken_wires_read_as_the_safe_side(layout):
    async with blocking_half(layout=layout) as (cell, peer, box):
        cell.load_part(cell.next_part())
        peer.broken_inputs = set(peer.driver_settings["inputs"])
        await asyncio.to_thread(box.connect)
        inputs = await asyncio.to_thread(box.read)
        assert inputs.held == {Button.STOP}
        assert not any([inputs.door_closed, inputs.estop_released, inputs.part_present])


async def test_connecting_clears_old_outputs_and_ignores_a_held_button():
    async with blocking_half() as (cell, peer, box):
        await peer.write_coil(0, True)
        cell.hold(Button.START)
        await asyncio.to_thread(box.connect)
        inputs = await asyncio.to_thread(box.read)
        assert cell.outputs == OFF
        assert (inputs.held, inputs.presses[Button.START]) == ({Button.START}, 0)


async def test_a_door_that_opened_between_two_readings_is_reported_once():
    async with blocking_half() as (cell, _, box):
        await asyncio.to_thread(box.connect)
        for closed in (False, True):
            cell.set_door(closed)
            await asyncio.to_thread(box.tend)
        assert [(await asyncio.to_thread(box.read)).door_closed for _ in range(2)] == [False, True]


bounce = st.lists(st.integers(1, 4), max_size=4)


@given(st.lists(st.tuples(bounce, bounce, st.integers(22, 200)), max_size=5), st.booleans())
def test_a_bouncing_press_counts_once(presses, protective):
    levels = []
    for closing, opening, length_ms in presses:
        for active, bounces in ((True, closing), (False, opening)):
            for bounce_ms in bounces:
                levels += [active] * bounce_ms + [not active] * bounce_ms
            levels += [active] * length_ms
    contact = Contact(False, debounce_s=0.02, protective=protective)
    for now_ms, level in enumerate(levels):
        contact.update(level, now_ms / 1000)
    assert (contact.activations, contact.active) == (len(presses), False)


@pytest.mark.parametrize(("protective", "counted"), [(False, 0), (True, 1)])
def test_a_glitch_may_stop_the_cell_but_never_starts_it(protective, counted):
    contact = Contact(False, debounce_s=0.02, protective=protective)
    for tick, level in enumerate([False, True, False, False, False, False]):
        contact.update(level, tick / 100)
    assert contact.activations == counted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lamp_outputs": {"ring": 0}}, "green and lamp ring share output 0"),
        ({"lamp_outputs": {"ring": 8}}, "lamp ring is on output 8, but the box has 0 to 7"),
        ({"layout": "wago"}, "use adam-6060 or iologik-e1212"),
        ({"link": {"host": "127.0.0.1", "serial_port": "/dev/null"}}, "either `host`"),
        ({"inputs": {"start": 0}}, "inputs.stop\n  Field required"),
    ],
)
def test_impossible_wiring_is_refused(change, message):
    peer = IoBoxEmulator(new_cell(), tcp_port=502)
    with pytest.raises(ValidationError, match=message):
        build(peer.driver_settings | change)
