"""What the operator touches: the buttons, the lights and the barcode scanner."""

from collections import deque
from collections.abc import Iterable

from drivers.device import DeviceError, DeviceInfo
from drivers.panel.interface import Button, PanelInputs, PanelOutputs
from drivers.sim.devices.world import SimulatedDevice, World

_LAMP_SETTLING_S = 0.02


class SimulatedPanel(SimulatedDevice):
    def __init__(self, world: World, lamp_names: Iterable[str]) -> None:
        super().__init__(world, "panel", "I/O box")
        self._lamp_names = frozenset(lamp_names)
        self._presses = dict.fromkeys(Button, 0)
        self._held: set[Button] = set()
        self.outputs = PanelOutputs()
        self.lit: frozenset[str] = frozenset()

    def hold(self, button: Button) -> None:
        if button not in self._held:
            self._held.add(button)
            self._presses[button] += 1

    def release(self, button: Button) -> None:
        self._held.discard(button)

    async def connect(self) -> DeviceInfo:
        info = await super().connect()
        self._presses = dict.fromkeys(Button, 0)
        return info

    async def close(self) -> None:
        self.outputs, self.lit = PanelOutputs(), frozenset()
        await super().close()

    async def read(self) -> PanelInputs:
        await self._answer()
        lifted, self._world.lifted = self._world.lifted, False
        return PanelInputs(
            presses=dict(self._presses),
            held=frozenset(self._held),
            door_closed=self._world.door_closed,
            estop_released=not self._world.estop_pressed,
            part_present=self._world.part is not None,
            part_lifted=lifted,
        )

    async def set_outputs(self, outputs: PanelOutputs) -> None:
        await self._answer()
        self.outputs = outputs

    async def set_lamps(self, lit: frozenset[str]) -> None:
        await self._answer()
        if unknown := sorted(lit - self._lamp_names):
            remedy = f"Name one of {', '.join(sorted(self._lamp_names))} in the recipe"
            raise DeviceError("panel", f"has no lamp called {unknown[0]}", remedy)
        self.lit = lit
        await self._world.wait(_LAMP_SETTLING_S)


class SimulatedScanner(SimulatedDevice):
    def __init__(self, world: World) -> None:
        super().__init__(world, "scanner", "barcode scanner")
        self._codes: deque[str] = deque()

    def scan(self, code: str) -> None:
        self._codes.append(code)
        self._world.wake()

    async def next_code(self) -> str:
        await self._answer()
        while not self._codes:
            await self._world.next_change()
            await self._answer()
        return self._codes.popleft()

    async def close(self) -> None:
        await super().close()
        self._world.wake()
