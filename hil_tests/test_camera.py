"""The camera. Nothing moves."""

import math
import statistics
import time

import numpy as np

from drivers.device import DeviceError
from hil_tests.bench import Bench, NotApplicable
from hil_tests.contracts import camera as contract
from hil_tests.gauges import can_switch_light, under_lamps
from hil_tests.marks import Check, device, each_check

pytestmark = device("camera")

_TIMED_FRAMES = 5
_PATIENT = {"frame_timeout_s": 15, "timeout_s": 60, "connect_timeout_s": 120}
_MOST_LAG_FRAMES = 3
_WELL_EXPOSED = (100, 200)


async def test_timing(bench: Bench) -> None:
    exposure_us = bench.recipe.placement.light.exposure_us
    delays_s = []
    async with bench.adjusted("camera", **_PATIENT) as camera:
        await camera.capture(exposure_us)
        for _ in range(_TIMED_FRAMES):
            asked_s = time.monotonic()
            await camera.capture(exposure_us)
            delays_s.append(time.monotonic() - asked_s - exposure_us / 1e6)
    bench.measured("trigger to frame", statistics.median(delays_s), "s", "frame_delay_s")
    frame_timeout_s = min(math.ceil(3 * max(delays_s)), 30)
    bench.suggest("camera.frame_timeout_s", frame_timeout_s)
    if attempts := getattr(bench.settings.camera, "attempts", None):
        bench.suggest("camera.timeout_s", (attempts + 2) * frame_timeout_s)


async def test_dropped_frames(bench: Bench) -> None:
    camera, frames = await bench.device("camera"), bench.limits.frames
    exposure_us, dropped = bench.recipe.placement.light.exposure_us, 0
    for _ in range(frames):
        setbacks = getattr(camera, "setbacks", 0)  # The driver hides those that it makes good.
        try:
            await camera.capture(exposure_us)
            dropped += getattr(camera, "setbacks", 0) > setbacks
        except DeviceError:
            dropped += 1
        if 100 * dropped / frames > bench.limits.dropped_percent:
            break
    bench.measured(f"dropped, of {frames} frames", 100 * dropped / frames, "%", "dropped_percent")


async def test_noise(bench: Bench) -> None:
    probe = await under_lamps(bench)
    one, two, three = [(await probe.look()).astype(np.float32) for _ in range(3)]
    # Chosen in a frame of their own, since choosing by a noisy level would bias that noise.
    chosen = (one > _WELL_EXPOSED[0]) & (one < _WELL_EXPOSED[1])
    assert chosen.mean() > 0.01, "too few pixels are well exposed"
    two, three = two[chosen], three[chosen]
    difference = two - three * two.mean() / three.mean()  # The light's own flicker is not noise.
    bench.measured("noise", difference.std() / math.sqrt(2), "grey levels", "noise_levels")


async def test_exposure_lag(bench: Bench) -> None:
    async with bench.adjusted("camera", exposure_lag_frames=0) as camera:
        long_us = (await under_lamps(bench)).exposure_us
        for _ in range(_MOST_LAG_FRAMES):
            await camera.capture(long_us)
        before = (await camera.capture(long_us)).pixels.mean()
        levels = [
            (await camera.capture(long_us / 4)).pixels.mean() for _ in range(_MOST_LAG_FRAMES + 1)
        ]
    assert levels[-1] < before / 2, "the exposure time makes too little difference"
    lag = sum(abs(level - levels[-1]) > 0.1 * (before - levels[-1]) for level in levels)
    bench.measured("exposure applies after", lag, "frames", "camera.exposure_lag_frames")
    bench.suggest("camera.exposure_lag_frames", int(lag))


@each_check(contract.CHECKS)
async def test_contract(bench: Bench, check: Check) -> None:
    if not can_switch_light(bench):
        raise NotApplicable("the cell has no light that can be switched")
    probe = await under_lamps(bench)
    await check(contract.CameraBench(probe.camera, probe.set_light, probe.exposure_us))
