"""The Aravis driver against Aravis's own GigE Vision camera."""

import asyncio
import sys

import numpy as np
import pytest

from drivers.camera.aravis import AravisCamera, AravisLink, AravisSettings
from drivers.camera.interface import Frame, FrameLostError, PixelFormat
from drivers.device import DeviceError, Provenance
from drivers.emulators.gige_camera import GigeCameraEmulator

EXPOSURE_US = 4000


class Rig:
    def __init__(self):
        self.pixel_format = PixelFormat.BAYER_RG8
        self.exposures_us = []
        self.gate = asyncio.Event()
        self.gate.set()
        self.emulator = GigeCameraEmulator(self._expose)
        self.cameras = []
        self._random = np.random.default_rng(0)
        self.change_scene((120, 160))

    def change_scene(self, shape=None):
        self.scene = self._random.integers(0, 256, shape or self.scene.shape, np.uint8)

    def driver(self, **options):
        options = {"trigger_ready_s": 0.05, "exposure_lag_frames": 0} | options
        self.cameras.append(
            AravisCamera(AravisSettings(driver="aravis", address="127.0.0.1", **options))
        )
        return self.cameras[-1]

    async def connected(self, **options):
        await self.emulator.start()
        camera = self.driver(**options)
        self.info = await camera.connect()
        return camera

    async def sees_the_scene(self, camera):
        return np.array_equal((await camera.capture(EXPOSURE_US)).pixels, self.scene)

    async def _expose(self, exposure_us):
        self.exposures_us.append(exposure_us)
        frame = Frame(self.scene, self.pixel_format, 0)
        await self.gate.wait()
        return frame


@pytest.fixture
async def rig(aravis_network):
    yield (rig := Rig())
    for device in [*rig.cameras, rig.emulator]:
        await device.close()


@pytest.mark.parametrize(
    ("pixel_format", "shape"),
    [
        (PixelFormat.BAYER_GB8, (120, 160)),
        pytest.param(PixelFormat.MONO8, (120, 160), marks=pytest.mark.acceptance),
        (PixelFormat.RGB8, (120, 160, 3)),
    ],
)
async def test_frames_arrive_exact_in_the_sensors_own_format(rig, pixel_format, shape):
    """The camera starts in Mono8, in which its mosaic would pass for grey."""
    rig.pixel_format = pixel_format
    rig.change_scene(shape)
    camera = await rig.connected()
    frame = await camera.capture(12_345)
    assert frame.pixel_format is pixel_format
    assert np.array_equal(frame.pixels, rig.scene)
    assert rig.exposures_us[-1] == 12_345
    assert (rig.info.serial, rig.info.provenance) == ("EMULATED-CAM", Provenance.SIMULATED)


async def test_lost_packets_never_reach_a_frame_and_retries_are_bounded(rig):
    camera = await rig.connected()
    rig.change_scene()
    rig.emulator.damaged_frames = 2
    assert await rig.sees_the_scene(camera)
    assert camera.setbacks == 2

    rig.emulator.damaged_frames = 10
    with pytest.raises(DeviceError, match=r"incomplete frame.*Packets are being lost"):
        await camera.capture(EXPOSURE_US)
    assert rig.emulator.damaged_frames == 7

    rig.emulator.damaged_frames = 0
    rig.change_scene()
    assert await rig.sees_the_scene(camera)


async def test_a_camera_without_a_latch_never_lets_the_light_change_early(rig):
    camera = await rig.connected(trigger_delay_s=0)
    before = rig.scene
    assert np.array_equal((await camera.capture(EXPOSURE_US, rig.change_scene)).pixels, before)
    assert rig.scene is before
    rig.emulator.damaged_frames = 2
    with pytest.raises(FrameLostError, match="incomplete"):
        await camera.capture(EXPOSURE_US, rig.change_scene)
    assert await rig.sees_the_scene(camera)


async def test_a_late_frame_of_the_previous_pattern_is_discarded(rig):
    camera = await rig.connected(attempts=1, frame_timeout_s=1)
    await camera.capture(EXPOSURE_US)
    rig.gate.clear()
    with pytest.raises(DeviceError, match="no frame"):
        await camera.capture(EXPOSURE_US)
    rig.change_scene()
    asyncio.get_running_loop().call_later(0.2, rig.gate.set)  # After the next trigger is sent.
    assert await rig.sees_the_scene(camera)
    assert camera.setbacks == 1


async def test_a_setting_silently_ignored_is_caught(rig):
    rig.emulator.ignores_exposure = True
    camera = await rig.connected()
    with pytest.raises(DeviceError, match=r"ignored ExposureTimeAbs = 4000.0: it reads 1000"):
        await camera.capture(EXPOSURE_US)


async def test_an_original_blackfly_loses_no_trigger_and_keeps_to_its_exposure(rig):
    rig.emulator.original_blackfly = True
    camera = await rig.connected(attempts=1)
    for _ in range(3):
        rig.change_scene()
        assert await rig.sees_the_scene(camera)
    assert rig.exposures_us[-3:] == [EXPOSURE_US] * 3


async def test_it_reconnects_after_an_unplugging(rig):
    camera = await rig.connected(timeout_s=2)
    await rig.emulator.close()
    with pytest.raises(DeviceError, match="camera"):
        await camera.capture(EXPOSURE_US)
    await rig.emulator.start()
    await camera.connect()
    rig.change_scene()
    assert await rig.sees_the_scene(camera)


@pytest.mark.acceptance
async def test_an_absent_or_busy_camera_is_named(rig):
    with pytest.raises(DeviceError, match=r"does not answer at 127\.0\.0\.1"):
        await rig.driver().connect()
    first = await rig.connected()
    with pytest.raises(DeviceError, match="in use by another program"):
        await rig.driver(connect_timeout_s=16).connect()
    assert await rig.sees_the_scene(first)
    await rig.emulator.close()
    with pytest.raises(DeviceError, match=r"stopped answering.*Check its cable and power"):
        await first.capture(EXPOSURE_US)


@pytest.mark.acceptance
async def test_control_is_won_back_from_a_killed_driver(rig):
    camera = await rig.connected()
    rig.gate.clear()
    capturing = asyncio.create_task(camera.capture(EXPOSURE_US))
    await asyncio.sleep(0.5)
    await camera.close()  # In mid-call, this kills the child.
    with pytest.raises(DeviceError):
        await capturing
    rig.change_scene()
    rig.gate.set()
    await camera.connect()
    assert await rig.sees_the_scene(camera)


@pytest.mark.acceptance
async def test_full_frames_under_random_packet_loss(rig):
    rig.change_scene((608, 808))
    camera = await rig.connected(attempts=10)
    rig.emulator.packet_loss = 0.0005
    for _ in range(500):
        rig.change_scene()
        assert await rig.sees_the_scene(camera)
    print(f"500 exact frames, after {camera.setbacks} retries")
    assert camera.setbacks > 20


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gi", None)
    with pytest.raises(DeviceError, match=r"apt install gir1\.2-aravis-0\.8"):
        AravisLink(AravisSettings(driver="aravis", address="127.0.0.1"))
