"""What the cell does at the same time, and what that must never cost."""

from itertools import pairwise

import pytest

from drivers.camera.interface import FrameLostError
from drivers.display.patterns import BLACK, WHITE
from tests.cell.sequencing.bench import running
from tests.virtual_time import virtually

EXPOSURE_S, READOUT_S, LCD_S, LAMP_S = 0.008, 0.02, 0.07, 0.02


def gaps_within_views_s(exposures):
    return [b.time_s - a.time_s for a, b in pairwise(exposures) if b.pattern == BLACK]


@pytest.mark.parametrize("tells", [True, False])
@virtually
async def test_the_light_changes_during_read_out_only_if_the_camera_says_when(tmp_path, tells):
    async with running(tmp_path) as bench:
        capture = bench.cell.camera.capture
        if not tells:
            bench.cell.camera.capture = lambda exposure_us, _: capture(exposure_us)
        await bench.press("reset", "start")
        gap_s = EXPOSURE_S + LCD_S + LAMP_S + (0 if tells else READOUT_S)
        assert gaps_within_views_s(bench.exposures) == pytest.approx([gap_s] * 3)


@pytest.mark.parametrize("lost", range(7))
@virtually
async def test_a_frame_lost_in_read_out_is_taken_again_under_its_own_light(tmp_path, lost):
    async with running(tmp_path) as bench:
        capture = bench.cell.camera.capture

        async def losing_one(*arguments):
            frame = await capture(*arguments)
            if len(bench.exposures) == lost + 1:
                await bench.cell.world.wait(1 / 5)
                raise FrameLostError("camera", "answered with no frame", "Expose it again")
            return frame

        bench.cell.camera.capture = losing_one
        await bench.press("reset", "start")
        due = [(WHITE, set()), *[(WHITE, set()), (BLACK, {"ring"})] * 3]
        due.insert(lost, due[lost])
        assert [(each.pattern, each.lamps) for each in bench.exposures] == due
        assert bench.records[0].verdict == "OK"
