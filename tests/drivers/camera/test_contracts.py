"""The camera and display contracts, on the simulated drivers and on each real one with its peer."""

import contextlib
import json

import numpy as np
import pytest

from drivers.camera.aravis import AravisCamera, AravisSettings
from drivers.camera.interface import Frame, PixelFormat
from drivers.camera.spinnaker import PySpinCamera, PySpinSettings
from drivers.device import DeviceError, Provenance
from drivers.display.lcd import PygameDisplay
from drivers.display.patterns import BLACK, WHITE
from drivers.display.settings import PygameSettings
from drivers.emulators.optics import EmulatedOptics
from drivers.sim.cell import Fault, SimulatedCell
from hil_tests.contracts import camera as camera_contract
from hil_tests.contracts import display as display_contract

EXPOSURE_US = 16_000
FIRST_VIEW_DEG = (173.24, -65.65, 97.59, -121.94, -90, -6.76)


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as stack:

        async def connect(device):
            stack.push_async_callback(device.close)
            assert (await device.connect()).provenance is Provenance.SIMULATED
            return device

        yield connect


@pytest.fixture
def cell():
    cell = SimulatedCell(0, "painted_panel", time_scale=0, joints_deg=FIRST_VIEW_DEG)
    cell.load_part(cell.next_part(defective=False))
    return cell


def benches(camera, display):
    return (
        camera_contract.CameraBench(
            camera, lambda lit: display.show(WHITE if lit else BLACK), EXPOSURE_US
        ),
        display_contract.DisplayBench(display, display_contract.seen_by(camera, EXPOSURE_US)),
    )


async def check_both(camera, display):
    camera_bench, display_bench = benches(camera, display)
    for check in display_contract.CHECKS:
        await check(display_bench)
    for check in camera_contract.CHECKS:
        await check(camera_bench)


async def test_the_simulated_camera_and_display(cell, connect):
    await check_both(await connect(cell.camera), await connect(cell.display))


@pytest.fixture
async def emulated(aravis_network, x_network, cell):
    optics = EmulatedOptics(cell)
    try:
        await optics.start()
        yield optics.settings()
    finally:
        await optics.close()


async def test_aravis_and_pygame_on_the_emulated_cell(emulated, connect):
    camera = await connect(AravisCamera(AravisSettings(**emulated["camera"])))
    display = await connect(PygameDisplay(PygameSettings(**emulated["display"])))
    await check_both(camera, display)
    await display.close()
    wrong_gamma = PygameDisplay(PygameSettings(**emulated["display"], gamma=1.7))
    with pytest.raises(AssertionError, match=r"Correct `display\.gamma`"):
        await display_contract.check_greys_are_linear(
            benches(camera, await connect(wrong_gamma))[1]
        )


@pytest.fixture
def stand_in_bench(sdk, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_BENCH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    "generation", ["original", pytest.param("s", marks=pytest.mark.acceptance)]
)
async def test_pyspin_on_its_stand_in(stand_in_bench, connect, generation):
    (stand_in_bench / "generation").write_text(generation)
    switch = stand_in_bench / "lit"

    async def set_light(lit):
        switch.touch() if lit else switch.unlink(missing_ok=True)

    settings = PySpinSettings(driver="pyspin", address="192.0.2.17", trigger_delay_s=0)
    camera = await connect(PySpinCamera(settings))
    for check in camera_contract.CHECKS:
        await check(camera_contract.CameraBench(camera, set_light, 10_000))
    await set_light(True)
    lit = await camera.capture(10_000, on_exposed=switch.unlink)
    assert lit.pixels.mean() > 2 * (await camera.capture(10_000)).pixels.mean()
    await camera.close()
    assert audits(stand_in_bench) == [[], []]


async def test_no_camera_reference_is_alive_at_shutdown_after_a_failed_start(stand_in_bench):
    (stand_in_bench / "generation").write_text("s")
    settings = PySpinSettings(
        driver="pyspin", serial="EMULATED-17", features={"BinningHorizontal": 2}
    )
    with pytest.raises(DeviceError, match="refused BinningHorizontal"):
        await PySpinCamera(settings).connect()
    assert audits(stand_in_bench) == [[]]


def audits(folder):
    """For each child process that has ended, the SDK's rules that it broke."""
    return [json.loads(line) for line in (folder / "audits").read_text().splitlines()]


async def test_the_contracts_fail_on_a_faulty_cell(cell, connect):
    camera_bench, display_bench = benches(await connect(cell.camera), await connect(cell.display))
    for fault, check, bench in (
        (Fault.STALE_FRAME, camera_contract.check_frames_describe_themselves, camera_bench),
        (Fault.SLOW_LCD, camera_contract.check_each_frame_shows_the_present_light, camera_bench),
        (Fault.SLOW_LCD, display_contract.check_it_has_settled_when_show_returns, display_bench),
        (Fault.FROZEN_LCD, display_contract.check_fringes_are_sinusoids, display_bench),
    ):
        cell.inject(fault)
        with pytest.raises(AssertionError):
            await check(bench)
        cell.clear(fault)


class BareCamera:
    """A camera with the faults that the simulated one cannot have."""

    def __init__(self, gamma=1.0, exposure_lags=False, reuses_buffer=False):
        self._gamma, self._exposure_lags, self._reuses_buffer = gamma, exposure_lags, reuses_buffer
        self._lit, self._previous_us, self._buffer = True, 0, np.zeros((4, 4), np.uint8)

    async def set_light(self, lit):
        self._lit = lit

    async def capture(self, exposure_us):
        applied_us = self._previous_us if self._exposure_lags else exposure_us
        self._previous_us = exposure_us
        self._buffer[:] = 200 * (self._lit * applied_us / EXPOSURE_US) ** (1 / self._gamma)
        return Frame(
            self._buffer if self._reuses_buffer else self._buffer.copy(), PixelFormat.MONO8, 0
        )


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"gamma": 2.2}, camera_contract.check_exposure_applies_at_once_and_linearly),
        ({"exposure_lags": True}, camera_contract.check_exposure_applies_at_once_and_linearly),
        ({"reuses_buffer": True}, camera_contract.check_frames_are_kept_intact),
    ],
)
async def test_the_camera_contract_fails_on_a_faulty_camera(fault, check):
    sound, faulty = BareCamera(), BareCamera(**fault)
    await check(camera_contract.CameraBench(sound, sound.set_light, EXPOSURE_US))
    with pytest.raises(AssertionError):
        await check(camera_contract.CameraBench(faulty, faulty.set_light, EXPOSURE_US))
