import asyncio
import itertools

import pytest

from drivers.device import DeviceError, Provenance
from drivers.emulators.scanner import ScannerEmulator
from hil_tests.contracts import scanner
from tests.drivers.rigs import new_cell, rigged


@pytest.fixture
async def rig(tmp_path):
    cell = new_cell()
    async with rigged(cell, ScannerEmulator(cell, tmp_path), timeout_s=0.4) as rig:
        assert (await rig.device.connect()).provenance is Provenance.SIMULATED
        yield rig


def bench(cell, device):
    numbers = itertools.count()

    async def scan():
        cell.scan(code := f"PANEL-{next(numbers)}")
        return code

    return scanner.ScannerBench(device, scan)


@pytest.mark.parametrize("check", scanner.CHECKS)
async def test_the_simulated_scanner(check):
    cell = new_cell()
    await cell.scanner.connect()
    await check(bench(cell, cell.scanner))


@pytest.mark.parametrize("check", scanner.CHECKS)
async def test_the_serial_driver(check, rig):
    await check(bench(rig.cell, rig.device))


@pytest.mark.parametrize(
    "framing", [b"%s\r", b"%s\n", b"%s\r\n", b"%s\t", b"\x02%s\x03", b"\x02%s\x03\r\n", b"%s \r"]
)
async def test_common_framings_give_the_same_codes(rig, framing):
    codes = ["A 1", "Öl-42", "0104012345\x1d21XY"]
    for text in [codes[0], "NOREAD", *codes[1:]]:
        rig.peer.line.write(framing % text.encode())
    assert [await rig.device.next_code() for _ in codes] == codes


async def test_a_code_in_pieces_survives_an_abandoned_wait(rig):
    rig.peer.line.write(b"PAN")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(rig.device.next_code(), 0.05)
    rig.peer.line.write(b"EL-7\r")
    assert await rig.device.next_code() == "PANEL-7"


@pytest.mark.parametrize(
    ("sent", "message"),
    [(b"HALF", "b'HALF' and no end of line"), (b"\xfe\x80\r", "no text"), (b"x\0\r", "`baud`")],
)
async def test_a_broken_scan_is_an_error_and_spoils_no_other(rig, sent, message):
    rig.peer.line.write(sent)
    with pytest.raises(DeviceError, match=message):
        await rig.device.next_code()
    rig.cell.scan("WHOLE")
    assert await rig.device.next_code() == "WHOLE"


async def test_an_endless_stream_is_refused(rig):
    waiting = asyncio.create_task(rig.device.next_code())
    for _ in range(100):
        rig.peer.line.write(b"x" * 1000)
        if (await asyncio.wait([waiting], timeout=0.005))[0]:
            break
    with pytest.raises(DeviceError, match="over 8192 bytes"):
        await waiting


async def test_it_reconnects_after_unplugging_and_forgets_old_scans(rig):
    waiting = asyncio.create_task(rig.device.next_code())
    await rig.peer.unplug()
    with pytest.raises(DeviceError, match="unplugged"):
        await waiting
    with pytest.raises(DeviceError, match="cannot be opened"):
        await rig.device.connect()
    await rig.peer.plug()
    rig.peer.line.write(b"OLD\r")
    await asyncio.sleep(0.05)
    await rig.device.connect()
    rig.cell.scan("NEW")
    assert await rig.device.next_code() == "NEW"
