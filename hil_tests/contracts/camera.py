"""What every camera promises. Each check takes a connected camera, and leaves it connected."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from drivers.camera.interface import Camera, Frame, PixelFormat
from drivers.device import DeviceError

_FRAMES = 4
_LEAST_GREY_LEVEL = 8


@dataclass(frozen=True)
class CameraBench:
    """The camera looks at something still, under a light that can be switched."""

    camera: Camera
    set_light: Callable[[bool], Awaitable[None]]
    """Returns once the light has settled."""
    exposure_us: float
    """Exposes the lit scene well, without saturating most of it."""


async def check_frames_describe_themselves(bench: CameraBench) -> None:
    frames = [await bench.camera.capture(bench.exposure_us) for _ in range(_FRAMES)]
    ids = [frame.frame_id for frame in frames]
    assert all(earlier < later for earlier, later in pairwise(ids)), f"frame IDs were {ids}"
    layouts = {(frame.pixel_format, frame.pixels.shape, frame.pixels.dtype) for frame in frames}
    assert len(layouts) == 1, f"the frames differ in layout: {layouts}"
    ((pixel_format, shape, dtype),) = layouts
    channels = (3,) if pixel_format is PixelFormat.RGB8 else ()
    assert (shape[2:], dtype.name) == (channels, "uint8"), f"{pixel_format} came as {dtype} {shape}"


async def check_each_frame_shows_the_present_light(bench: CameraBench) -> None:
    # Uneven, so that no fixed lag can reproduce it.
    switching = [True, False, True, True, False, False, True]
    levels = [_level(await _capture(bench, lit)) for lit in switching]
    middle = (min(levels) + max(levels)) / 2
    seen = f"lit {switching} gave grey levels {[round(level) for level in levels]}"
    assert max(levels) - min(levels) >= _LEAST_GREY_LEVEL, f"the light makes no difference: {seen}"
    assert [level > middle for level in levels] == switching, f"frames are stale: {seen}"


async def check_exposure_applies_at_once_and_linearly(bench: CameraBench) -> None:
    dark = (await _capture(bench, lit=False, share=0.25)).pixels
    await bench.set_light(True)
    full, quarter, half = [
        (await bench.camera.capture(bench.exposure_us * share)).pixels for share in (1, 0.25, 0.5)
    ]
    usable = (full >= 4 * _LEAST_GREY_LEVEL) & (full < 250)
    assert usable.mean() > 0.01, "too few pixels are well exposed. Change the exposure time"
    # Differences cancel the black level. A gamma of 2.2 would give 1.37.
    high, low, middle = (float(pixels[usable].mean()) for pixels in (full, quarter, half))
    seen = f"full, half and quarter exposures gave {high:.1f}, {middle:.1f} and {low:.1f}"
    assert high > middle > low > dark[usable].mean(), f"exposure is late or ignored: {seen}"
    assert 1.8 < (high - middle) / (middle - low) < 2.2, f"the response is not linear: {seen}"


async def check_frames_are_kept_intact(bench: CameraBench) -> None:
    frame = await _capture(bench, lit=True)
    before = frame.pixels.copy()
    for _ in range(_FRAMES):
        await _capture(bench, lit=False)
    assert np.array_equal(frame.pixels, before), "later frames overwrote an earlier one"


async def check_a_cancelled_capture_leaves_no_frame_behind(bench: CameraBench) -> None:
    dark = _level(await _capture(bench, lit=False))
    lit = _level(await _capture(bench, lit=True))
    abandoned = asyncio.create_task(bench.camera.capture(bench.exposure_us))
    await asyncio.sleep(bench.exposure_us / 2e6)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    level = _level(await _capture(bench, lit=False))
    assert level < (dark + lit) / 2, f"got {level:.0f} in the dark ({dark:.0f}; lit is {lit:.0f})"


async def check_an_impossible_exposure_is_refused(bench: CameraBench) -> None:
    try:
        await bench.camera.capture(0.001)
    except DeviceError:
        await bench.camera.capture(bench.exposure_us)
    else:
        raise AssertionError("an exposure of a nanosecond was accepted")


async def check_it_closes_and_connects_again(bench: CameraBench) -> None:
    before = await _capture(bench, lit=True)
    await bench.camera.close()
    await bench.camera.close()
    try:
        await bench.camera.capture(bench.exposure_us)
    except DeviceError:
        info = await bench.camera.connect()
    else:
        raise AssertionError("a closed camera delivered a frame")
    assert info.model, f"it names no model: {info}"
    assert info.serial, f"it names no serial number: {info}"
    after = await _capture(bench, lit=True)
    assert (after.pixel_format, after.pixels.shape) == (before.pixel_format, before.pixels.shape)
    levels = _level(before), _level(after)
    assert abs(levels[1] - levels[0]) <= 0.05 * levels[0], f"its grey level changed: {levels}"


async def _capture(bench: CameraBench, lit: bool, share: float = 1) -> Frame:
    await bench.set_light(lit)
    return await bench.camera.capture(bench.exposure_us * share)


def _level(frame: Frame) -> float:
    return float(frame.pixels.mean())


CHECKS = (
    check_frames_describe_themselves,
    check_each_frame_shows_the_present_light,
    check_exposure_applies_at_once_and_linearly,
    check_frames_are_kept_intact,
    check_a_cancelled_capture_leaves_no_frame_behind,
    check_an_impossible_exposure_is_refused,
    check_it_closes_and_connects_again,
)
