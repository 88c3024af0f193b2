"""What the frames cannot show: a part that was not turned over, and one dead lamp of several."""

from dataclasses import replace

import numpy as np
import pytest

from cell.configuration.lights import LampLight
from tests.support.bench import make_recipe, running
from tests.virtual_time import virtually

TWO_SIDED = [make_recipe(sides=("front", "back"))]


@pytest.mark.parametrize(
    ("has_sensor", "opens_door", "lifts", "code"),
    [
        (True, False, False, "not_turned_over"),
        (True, True, False, "not_turned_over"),
        (True, True, True, None),
        (False, False, False, "not_turned_over"),
        (False, True, False, None),
    ],
)
@virtually
async def test_a_second_side_needs_a_sign_that_the_part_was_handled(
    tmp_path, has_sensor, opens_door, lifts, code
):
    async with running(tmp_path, TWO_SIDED) as bench:
        read, part, bench.turns_parts = bench.cell.panel.read, bench.cell.part, False

        async def read_without_sensor():
            return replace(await read(), part_present=None)

        bench.cell.panel.read = read if has_sensor else read_without_sensor
        await bench.press("reset", "start")
        first_side = bench.motions
        bench.cell.set_door(closed=not opens_door)
        if lifts:
            bench.cell.remove_part()
        await bench.rest()
        bench.cell.load_part(part)
        bench.cell.set_door(closed=True)
        await bench.rest()
        await bench.press("start")
        assert (bench.status.last.outcome.error_code, bench.status.machine.fault) == (code, None)
        assert (bench.motions == first_side) == bool(code)


@pytest.mark.parametrize(
    ("fault", "code"), [(None, None), ("dead_corner_lamp", "lamp"), ("dead_lamps", "lamp")]
)
@virtually
async def test_each_lamp_of_several_must_show(tmp_path, fault, code):
    """Daylight alone is bright enough for every frame check."""
    light = LampLight(name="lamps", kind="lamps", lamps=["ring", "corner-1", "corner-2"])
    async with running(tmp_path, [make_recipe().model_copy(update={"lights": (light,)})]) as bench:
        capture = bench.cell.camera.capture

        async def capture_in_daylight(*arguments):
            level = 60 + 10 * len(bench.cell.lamps)
            return replace(await capture(*arguments), pixels=np.full((32, 32), level, np.uint8))

        bench.cell.camera.capture = capture_in_daylight
        if fault:
            bench.cell.inject(fault)
        await bench.press("reset", "start")
        assert bench.status.last.outcome.error_code == code
        assert ("corner-2 gives" in bench.status.instruction) == (bench.motions == [])
