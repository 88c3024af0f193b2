"""The LCD, which takes a while to change its picture."""

from drivers.display.patterns import BLACK, Pattern
from drivers.sim.devices.world import SimulatedDevice, World, now_s
from drivers.sim.faults import Fault

_LATENCY_S = 0.05
_SETTLING_S = 0.07


class SimulatedDisplay(SimulatedDevice):
    def __init__(self, world: World) -> None:
        super().__init__(world, "display", "21.5-inch LCD")
        self._previous: Pattern = BLACK
        self._latest: Pattern = BLACK
        self._appears_s = 0.0

    @property
    def visible(self) -> Pattern:
        """What the panel really shows now."""
        if Fault.DARK_LCD in self._world.faults:
            return BLACK
        if Fault.SLOW_LCD in self._world.faults or now_s() < self._appears_s:
            return self._previous
        return self._latest

    async def show(self, pattern: Pattern) -> None:
        await self._answer()
        if Fault.FROZEN_LCD not in self._world.faults:
            self._previous, self._latest = self._latest, pattern
            self._appears_s = now_s() + _LATENCY_S * self._world.time_scale
        await self._world.wait(_SETTLING_S)

    async def close(self) -> None:
        self._previous = self._latest = BLACK
        await super().close()
