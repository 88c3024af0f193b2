"""The LCD, which takes a while to change its picture."""

import numpy as np
from numpy.typing import NDArray

from drivers.display.patterns import BLACK, Pattern
from drivers.sim.devices.world import SimulatedDevice, World, now_s
from drivers.sim.faults import Fault
from drivers.sim.optics.lcd import FramebufferLine, Picture

LATENCY_S = 0.05
_SETTLING_S = 0.07


class SimulatedDisplay(SimulatedDevice):
    def __init__(self, world: World) -> None:
        super().__init__(world, "display", "21.5-inch LCD")
        self._previous: Picture = BLACK
        self._latest: Picture = BLACK
        self._appears_s = 0.0

    @property
    def visible(self) -> Picture:
        """What the panel really shows now."""
        if Fault.DARK_LCD in self._world.faults:
            return BLACK
        if Fault.SLOW_LCD in self._world.faults or now_s() < self._appears_s:
            return self._previous
        return self._latest

    async def show(self, pattern: Pattern) -> None:
        await self._answer()
        self._change(pattern, now_s() + LATENCY_S * self._world.time_scale)
        await self._world.wait(_SETTLING_S)

    def show_pixels(self, levels: NDArray[np.uint8]) -> None:
        """Show a framebuffer's grey levels at once. They may vary along only one axis."""
        if (levels == levels[:1]).all():
            self._change(FramebufferLine("x", levels[0].tobytes()), 0)
        elif (levels == levels[:, :1]).all():
            self._change(FramebufferLine("y", levels[:, 0].tobytes()), 0)
        else:
            raise ValueError("the simulated LCD shows only pictures that vary along one axis")

    async def close(self) -> None:
        self._previous = self._latest = BLACK
        await super().close()

    def _change(self, picture: Picture, appears_s: float) -> None:
        if Fault.FROZEN_LCD not in self._world.faults and picture != self._latest:
            self._previous, self._latest, self._appears_s = self._latest, picture, appears_s
