"""The pygame driver against Xvfb's framebuffer."""

import asyncio

import numpy as np
import pytest

from drivers.device import DeviceError, Provenance
from drivers.display.lcd import PygameDisplay
from drivers.display.patterns import WHITE, Sinusoid, Uniform, pixel_values
from drivers.display.settings import PygameSettings
from drivers.emulators.x_screen import XScreenEmulator

SIZE_PX = (322, 200)
FRINGES = Sinusoid("x", 7, 1)


class Desk:
    def __init__(self, enter_network):
        self._enter_network = enter_network
        self.devices = []

    async def start(self, *sizes_px, **options):
        self.screen = XScreenEmulator(*sizes_px, **options)
        self.devices.append(self.screen)
        await self.screen.start()

    async def connected(self, **options):
        options = {"x_display": self.screen.x_display, "resolution_px": SIZE_PX} | options
        settings = PygameSettings(driver="pygame", settle_s=0, **options)
        self.devices.append(display := PygameDisplay(settings))
        self.info = await display.connect()
        return display

    def shows(self, pattern, gamma=2.2, monitor=0):
        pixels = self.screen.pixels(monitor)
        levels = pixel_values(pattern, pixels.shape[1], pixels.shape[0], gamma)
        return bool((pixels == levels[..., None]).all())

    async def run(self, program, *words, x_screen=0):
        display = f"{self.screen.x_display}.{x_screen}"
        command = [*self._enter_network, program, "-display", display, *words]
        assert await (await asyncio.create_subprocess_exec(*command)).wait() == 0


@pytest.fixture
async def desk(x_network):
    yield (desk := Desk(x_network))
    for device in reversed(desk.devices):
        await device.close()


async def test_every_pixel_is_exact_with_no_cursor(desk):
    await desk.start((1920, 1080))
    await desk.run("xsetroot", "-cursor_name", "left_ptr")
    assert desk.screen.pixels().any(), "this test could not have seen a cursor"
    display = await desk.connected(resolution_px=(1920, 1080), gamma=2.4)
    assert desk.shows(Uniform(0))
    assert desk.info.provenance is Provenance.SIMULATED
    for pattern in (WHITE, Sinusoid("x", 960, 1), Sinusoid("y", 7.3, 2), Uniform(0.5)):
        await display.show(pattern)
        assert desk.shows(pattern, gamma=2.4)
    assert np.unique(desk.screen.pixels()[::100]).tolist() == [191]


async def test_the_operators_screen_is_left_alone(desk):
    await desk.start((400, 300), SIZE_PX)
    with pytest.raises(DeviceError, match=r"shares its place with monitor 0.*400×300"):
        await desk.connected(monitor=1)
    before = desk.screen.pixels(0)
    await desk.run("xrandr", "--output", "screen", "--primary", x_screen=1)
    await (await desk.connected(monitor=0, x_display=f"{desk.screen.x_display}.1")).show(FRINGES)
    assert desk.shows(FRINGES, monitor=1)
    assert np.array_equal(desk.screen.pixels(0), before)


async def test_neither_the_screen_saver_nor_a_second_daemon_covers_the_pattern(desk):
    await desk.start(SIZE_PX)
    await (await desk.connected()).show(FRINGES)
    with pytest.raises(DeviceError, match="is in use"):
        await desk.connected()
    await desk.run("xset", "s", "noblank", "s", "1")
    await asyncio.sleep(1.5)
    assert desk.shows(FRINGES)
    await desk.run("xset", "s", "activate")
    assert not desk.shows(FRINGES), "this test could not have seen the screen saver"


async def test_it_reconnects_after_the_x_server_dies(desk):
    await desk.start(SIZE_PX)
    display = await desk.connected()
    await desk.screen.close()
    with pytest.raises(DeviceError, match="display"):
        await display.show(FRINGES)
    await desk.screen.start()
    await display.connect()
    await display.show(FRINGES)
    assert desk.shows(FRINGES)


async def test_too_few_grey_levels_are_refused(desk):
    await desk.start(SIZE_PX, depth=16)
    with pytest.raises(DeviceError, match="Set its colour depth to 24 bits"):
        await desk.connected()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"x_display": ":4093"}, "display.x_display"), ({"output": "kms", "kms_card": 63}, "video")],
)
async def test_a_missing_output_is_named(loopback_only, options, remedy):
    display = PygameDisplay(PygameSettings(driver="pygame", resolution_px=SIZE_PX, **options))
    with pytest.raises(DeviceError, match=f"cannot be opened.*{remedy}"):
        await display.connect()
