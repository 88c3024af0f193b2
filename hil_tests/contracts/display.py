"""What every LCD promises. Each check takes a connected display, and leaves it connected."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from drivers.camera.interface import Camera
from drivers.device import DeviceError
from drivers.display.interface import Display
from drivers.display.patterns import BLACK, WHITE, Pattern, Sinusoid, Uniform

Light = NDArray[np.float32]

_TOLERANCE = 0.05
"""Of white."""
_PERIODS = 4
# Pale paint scatters far more of the LCD than it mirrors.
_LEAST_CONTRAST = 0.1


@dataclass(frozen=True)
class DisplayBench:
    display: Display
    look: Callable[[], Awaitable[Light]]
    """A picture that includes the LCD, as linear light from 0 to 1, which is saturation."""


def seen_by(camera: Camera, exposure_us: float) -> Callable[[], Awaitable[Light]]:
    """Looking through a camera that sees the LCD mirrored in a glossy part."""

    async def look() -> Light:
        return np.asarray((await camera.capture(exposure_us)).pixels / 256, np.float32)

    return look


async def check_it_has_settled_when_show_returns(bench: DisplayBench) -> None:
    measure = await _meter(bench)
    for level in (1, 0, 1, 1, 0):
        seen = float((await measure(Uniform(level))).mean())
        assert abs(seen - level) < _TOLERANCE, f"asked for {level}, and saw {seen:.2f} of white"


async def check_greys_are_linear(bench: DisplayBench) -> None:
    measure = await _meter(bench)
    for level in (0.25, 0.5, 0.75):
        seen = float((await measure(Uniform(level))).mean())
        problem = f"asked for {level}, and saw {seen:.2f} of white. Correct `display.gamma`"
        assert abs(seen - level) < _TOLERANCE, problem


async def check_fringes_are_sinusoids(bench: DisplayBench) -> None:
    measure = await _meter(bench)
    axes: tuple[Literal["x", "y"], ...] = ("x", "y")
    phases = []
    for axis in axes:
        a, b, c, d = [await measure(Sinusoid(axis, _PERIODS, k * math.pi / 2)) for k in range(4)]
        # Opposite phases add up to white at every point, wherever on the LCD it looks.
        error = max(float(np.median(np.abs(pair - 1))) for pair in (a + c, b + d))
        assert error < _TOLERANCE, f"opposite {axis} fringes miss white by {error:.2f}"
        wave = (a - c) + 1j * (b - d)
        contrast = float(np.median(np.abs(wave)))
        assert contrast > _LEAST_CONTRAST, (
            f"the {axis} fringes have a contrast of only {contrast:.2f}"
        )
        phases.append(np.exp(1j * np.angle(wave)))
    alike = abs(np.mean(phases[0] * phases[1].conj()))
    assert alike < 0.9, "the x and y fringes run the same way"


async def check_the_last_pattern_wins_over_a_cancelled_one(bench: DisplayBench) -> None:
    measure = await _meter(bench)
    abandoned = asyncio.create_task(bench.display.show(WHITE))
    await asyncio.sleep(0)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    seen = float((await measure(BLACK)).mean())
    assert seen < _TOLERANCE, f"asked for black, and saw {seen:.2f} of white"


async def check_it_closes_and_connects_again(bench: DisplayBench) -> None:
    measure = await _meter(bench)
    await bench.display.close()
    await bench.display.close()
    try:
        await bench.display.show(WHITE)
    except DeviceError:
        info = await bench.display.connect()
    else:
        raise AssertionError("a closed display claimed to show a pattern")
    assert info.model, f"it names no model: {info}"
    seen = float((await measure(WHITE)).mean())
    assert abs(seen - 1) < _TOLERANCE, f"white is now {seen:.2f} of what it was"


async def _meter(bench: DisplayBench) -> Callable[[Pattern], Awaitable[Light]]:
    """Measures a pattern at the pixels that see the LCD, from 0 for black to 1 for white."""

    async def picture(pattern: Pattern, times: int = 1) -> Light:
        for _ in range(times):
            await bench.display.show(pattern)
        return await bench.look()

    # Shown twice, so that a panel a little too slow still gives true references.
    white, black = await picture(WHITE, times=2), await picture(BLACK, times=2)
    span = white - black
    sees_lcd = (span > max(0.1, float(np.quantile(span, 0.99)) / 2)) & (white < 0.99)
    assert sees_lcd.mean() > 0.01, "white and black look alike: the LCD is off, late or not in view"

    async def measure(pattern: Pattern) -> Light:
        relative: Light = (await picture(pattern) - black)[sees_lcd] / span[sees_lcd]
        return relative

    return measure


CHECKS = (
    check_it_has_settled_when_show_returns,
    check_greys_are_linear,
    check_fringes_are_sinusoids,
    check_the_last_pattern_wins_over_a_cancelled_one,
    check_it_closes_and_connects_again,
)
