"""What the cell does at the same time, and what that must never cost."""

from itertools import pairwise

import pytest

from cell.control.state_machine import State
from drivers.camera.interface import FrameLostError
from drivers.display.patterns import BLACK, WHITE
from tests.support.bench import running
from tests.virtual_time import virtually

EXPOSURE_S, READOUT_S, LCD_S, LAMP_S = 0.008, 0.02, 0.07, 0.02


def gaps_within_views_s(exposures):
    in_views = [each for each in exposures if any(each.joints_deg)]
    return [b.time_s - a.time_s for a, b in pairwise(in_views) if b.pattern == BLACK]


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


@pytest.mark.parametrize("lost", range(9))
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
        lamp_check = [(BLACK, set()), (BLACK, {"ring"})]
        due = [(WHITE, set()), *lamp_check, *[(WHITE, set()), (BLACK, {"ring"})] * 3]
        due.insert(lost, due[lost])
        assert [(each.pattern, each.lamps) for each in bench.exposures] == due
        assert bench.records[0].verdict == "OK"


@virtually
async def test_the_first_pattern_settles_while_the_axes_do(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset", "start")
        table, first = bench.motions[3], bench.exposures[5]
        assert first.pattern == WHITE
        assert first.time_s - table.time_s == pytest.approx(20 / 40 + 40 / 200 + 0.15)


@virtually
async def test_the_verdict_is_stored_on_the_way_home_but_lit_only_there(tmp_path):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.until(lambda status: status.part and status.part.judged)
        assert (bench.cell.moving, bench.lit, bench.status.last) == (True, set(), None)
        assert [record.verdict for record in bench.records] == ["OK"]
        await bench.rest()
        assert bench.lit == {"green", "safe_to_load"}
        assert bench.status.totals["OK"] == 1


@pytest.mark.parametrize(("judged", "verdict"), [(False, "ERROR"), (True, "OK")])
@virtually
async def test_a_stop_on_the_way_home_leaves_only_a_stored_verdict(tmp_path, judged, verdict):
    async with running(tmp_path) as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.until(lambda s: s.part and s.part.inspected == 3 and s.part.judged == judged)
        await bench.press("stop")
        assert bench.state is State.STOPPED
        assert [record.verdict for record in bench.records] == [verdict]
        assert bench.status.last == bench.records[0]
        assert not bench.lit & {"green", "safe_to_load"}
