"""A new or changed path is run slowly, until it has been run to its end."""

import asyncio

import pytest

from cell.commissioning.planning.workflow import calibrated_cell
from cell.configuration.recipe import Recipe
from cell.control.proven_paths import ProvenPaths
from cell.control.state_machine import State
from tests.cell.commissioning.planning.cells import CONFIG
from tests.support.bench import SPEED_DEG_S, make_recipe, running
from tests.virtual_time import virtually

SLOW_DEG_S = SPEED_DEG_S / 4


@pytest.fixture
def restarted(tmp_path):
    def restart(recipe=None, *changes, **sections):
        paths = ProvenPaths(tmp_path / "proven", *calibrated_cell(CONFIG, list(changes)))

        def before(bench):
            bench.sequencer.policy.proven_paths = paths

        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return running(folder, recipe and [recipe], before=before, **sections)

    return restart


async def top_speed(bench, *buttons):
    bench.cell.log.clear()
    await bench.press(*buttons)
    return max(motion.speed_deg_s for motion in bench.motions)


@virtually
async def test_only_the_first_run_is_slow_even_across_a_restart(restarted):
    async with restarted() as bench:
        assert await top_speed(bench, "reset", "start") == SLOW_DEG_S
        assert await top_speed(bench, "start") == SPEED_DEG_S
    async with restarted(make_recipe(name="renamed")) as bench:
        assert await top_speed(bench, "reset", "start") == SPEED_DEG_S
    changed = make_recipe().model_dump()
    changed["sides"][0]["views"][0]["via"][0]["table_deg"] = 1
    async with restarted(type(make_recipe())(**changed)) as bench:
        assert await top_speed(bench, "reset", "start") == SLOW_DEG_S


@pytest.mark.parametrize("change", ["workspace.obstacles=[]", "arm.speed_deg_s=50", "moved"])
@virtually
async def test_a_path_is_new_again_in_a_changed_cell(restarted, tmp_path, change):
    async with restarted() as bench:
        await bench.press("reset", "start")
    if change == "moved":
        text = (CONFIG.parent / "sim-calibration.yaml").read_text()
        (tmp_path / "moved.yaml").write_text(text.replace("[850,", "[840,"))
        change = f"calibration={tmp_path / 'moved.yaml'}"
    async with restarted(None, change) as bench:
        assert await top_speed(bench, "reset", "start") == SLOW_DEG_S


@virtually
async def test_a_run_that_was_stopped_proves_nothing(restarted):
    async with restarted() as bench:
        await bench.press("reset")
        bench.tap("start")
        await bench.reach(State.EXECUTE)
        await asyncio.sleep(2)
        await bench.press("stop", "reset", "start")
        assert await top_speed(bench, "start") == SLOW_DEG_S


@virtually
async def test_a_cell_without_axes_has_no_path_to_prove(restarted, tmp_path):
    view = {"name": "photograph", "face": "top"}
    side = {"name": "top", "faces": [{"name": "top"}], "views": [view]}
    lights = [{"name": "white", "kind": "white"}]
    still = Recipe(name="plate", models="bundle", lights=lights, sides=[side])
    async with restarted(still, arm=None, turntable=None) as bench:
        await bench.press("reset", "start")
        assert bench.status.last.verdict == "OK"
    assert not (tmp_path / "proven").exists()
