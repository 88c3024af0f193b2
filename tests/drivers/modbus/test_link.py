import asyncio
import contextlib

import pytest
from pymodbus.client import ModbusSerialClient
from pymodbus.exceptions import ModbusException

from drivers.device import DeviceError
from drivers.emulators.icl_rs import IclRsEmulator
from drivers.modbus.link import ModbusLink, ModbusRefusal
from drivers.modbus.settings import ModbusSettings
from tests.drivers.rigs import new_cell, serving

PULSES, ZERO = 0x0001, 0x000F
"""Two registers of the drive, which hold 10000 and 0."""


@pytest.fixture
async def drive(tmp_path):
    async with serving(IclRsEmulator(new_cell(), tmp_path / "rs485")) as drive:
        yield drive


@pytest.fixture
def link(drive):
    link = ModbusLink("turntable", ModbusSettings(**drive.link_settings, reply_timeout_s=0.2))
    yield link
    link.close()


async def read(link, address):
    """Asks until it gets an answer, right or wrong."""
    for _ in range(10):
        with contextlib.suppress(DeviceError):
            return (await asyncio.to_thread(link.read_registers, address, 1))[0]
    pytest.fail("the link did not recover")


async def test_the_emulator_does_fool_a_plain_client_with_a_late_reply(drive):
    port = drive.link_settings["serial_port"]
    drive.delay_reply(PULSES, 0.4)
    with ModbusSerialClient(port, timeout=0.05, retries=0) as client:
        with pytest.raises(ModbusException):
            await asyncio.to_thread(client.read_holding_registers, PULSES)
        client.comm_params.timeout_connect = 10
        assert (await asyncio.to_thread(client.read_holding_registers, ZERO)).registers == [10000]


@pytest.mark.parametrize("delay_s", [0.3, 0.7])
async def test_a_late_reply_never_answers_another_request(drive, link, delay_s):
    drive.delay_reply(PULSES, delay_s)
    with contextlib.suppress(DeviceError):
        await asyncio.to_thread(link.read_registers, PULSES, 1)
    assert [await read(link, address) for address in (ZERO, PULSES, ZERO)] == [0, 10000, 0]


@pytest.mark.parametrize("garbled", ["garbled_replies", "garbled_requests"])
async def test_one_garbled_exchange_is_tried_again(drive, link, garbled):
    await read(link, ZERO)
    setattr(drive, garbled, 1)
    assert await asyncio.to_thread(link.read_registers, PULSES, 1) == [10000]


async def test_a_refusal_names_the_address(link):
    with pytest.raises(ModbusRefusal, match=r"reading register 0x1234 \(illegal address\)"):
        await asyncio.to_thread(link.read_registers, 0x1234, 1)


async def test_the_emulator_gives_the_manuals_own_example_replies(drive):
    drive.registers[0x0191] = 10
    with contextlib.closing(ModbusSerialClient(drive.link_settings["serial_port"])) as client:
        client.connect()
        for request, reply in [
            ("010301910001D41B", "010302000A3843"),
            ("010200010001E80A", "0182018160"),
        ]:
            client.socket.write(bytes.fromhex(request))
            assert await asyncio.to_thread(client.socket.read, len(reply) // 2) == bytes.fromhex(
                reply
            )
