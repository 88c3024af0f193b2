"""What every panel promises. Each check takes a connected panel, and leaves its outputs off."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Protocol

from drivers.panel.interface import Button, Panel, PanelInputs, PanelOutputs
from hil_tests.contracts import require_refusal


class PanelOperator(Protocol):
    """A technician who is prompted, or the simulated cell. Each action returns once done."""

    async def press(self, button: Button) -> None:
        """Press briefly, and let go."""

    async def hold(self, button: Button, held: bool) -> None: ...

    async def set_door(self, closed: bool) -> None: ...

    async def set_estop(self, pressed: bool) -> None: ...

    async def set_part(self, present: bool) -> None: ...

    async def lit(self) -> frozenset[str]:
        """The names of the stack light's segments and of the lamps that are seen to be on."""


@dataclass(frozen=True)
class PanelBench:
    panel: Panel
    operator: PanelOperator
    lamps: tuple[str, ...] = ()
    patience_s: float = 10

    async def until(self, condition: Callable[[PanelInputs], bool], failure: str) -> PanelInputs:
        give_up_s = asyncio.get_running_loop().time() + self.patience_s
        while not condition(inputs := await self.panel.read()):
            assert asyncio.get_running_loop().time() < give_up_s, failure
            await asyncio.sleep(0.02)
        return inputs


async def _check_one_press(bench: PanelBench, button: Button) -> None:
    before = (await bench.panel.read()).presses
    await bench.operator.press(button)
    await asyncio.sleep(0.2)  # The press is over before anyone reads.
    after = await bench.until(
        lambda inputs: inputs.presses != before and not inputs.held, f"{button} was missed"
    )
    counted = {
        str(b): after.presses[b] - before[b] for b in Button if after.presses[b] != before[b]
    }
    assert counted == {button: 1}, f"one press of {button} was counted as {counted}"


async def check_each_short_press_counts_once(bench: PanelBench) -> None:
    for button in Button:
        await _check_one_press(bench, button)


async def check_a_held_button_is_one_press(bench: PanelBench) -> None:
    before = (await bench.panel.read()).presses[Button.START]
    await bench.operator.hold(Button.START, True)
    await bench.until(lambda inputs: inputs.held == {Button.START}, "start is not seen held")
    await bench.operator.hold(Button.START, False)
    after = await bench.until(lambda inputs: not inputs.held, "start stays held")
    assert after.presses[Button.START] == before + 1, "holding start did not count as one press"


async def check_the_interlocks_follow(bench: PanelBench) -> None:
    await bench.operator.set_door(closed=False)
    await bench.until(lambda inputs: not inputs.door_closed, "the open door reads closed")
    await bench.operator.set_door(closed=True)
    await bench.until(lambda inputs: inputs.door_closed, "the closed door reads open")
    await bench.operator.set_estop(pressed=True)
    await bench.until(lambda inputs: not inputs.estop_released, "the emergency stop is not seen")
    await bench.operator.set_estop(pressed=False)
    await bench.until(lambda inputs: inputs.estop_released, "the emergency stop stays pressed")


async def check_the_part_sensor_follows(bench: PanelBench) -> None:
    if (await bench.panel.read()).part_present is None:
        return
    await bench.operator.set_part(present=True)
    await bench.until(lambda inputs: inputs.part_present is True, "the part is not seen")
    await bench.operator.set_part(present=False)
    await bench.until(lambda inputs: inputs.part_present is False, "an absent part is seen")


async def _require_lit(bench: PanelBench, *names: str) -> None:
    seen = await bench.operator.lit()
    assert seen == set(names), f"lit: {sorted(seen)}; should be: {sorted(names)}"


async def check_each_light_and_lamp_lights_alone(bench: PanelBench) -> None:
    panel = bench.panel
    try:
        for field in fields(PanelOutputs):
            await panel.set_outputs(PanelOutputs(**{field.name: True}))
            await _require_lit(bench, field.name)
        await panel.set_outputs(PanelOutputs())
        for lamp in bench.lamps:
            await panel.set_lamps(frozenset({lamp}))
            await _require_lit(bench, lamp)
        await require_refusal(panel.set_lamps(frozenset({"no such lamp"})), "an unknown lamp")
    finally:
        await panel.set_outputs(PanelOutputs())
        await panel.set_lamps(frozenset())
    await _require_lit(bench)


async def check_closing_puts_everything_out(bench: PanelBench) -> None:
    await bench.panel.set_outputs(PanelOutputs(amber=True))
    await bench.panel.set_lamps(frozenset(bench.lamps))
    await _require_lit(bench, "amber", *bench.lamps)
    await bench.panel.close()
    await bench.panel.close()
    await _require_lit(bench)
    await require_refusal(bench.panel.read(), "reading a closed panel")
    await bench.panel.connect()
    assert not any((await bench.panel.read()).presses.values()), "old presses were kept"


CHECKS = (
    check_each_short_press_counts_once,
    check_a_held_button_is_one_press,
    check_the_interlocks_follow,
    check_the_part_sensor_follows,
    check_each_light_and_lamp_lights_alone,
    check_closing_puts_everything_out,
)
