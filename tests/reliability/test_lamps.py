"""A lamp that fails or dims never gives OK, though the recipe sets no grey levels."""

from dataclasses import replace

import numpy as np
import pytest

from cell.configuration.recipe import Recipe
from cell.control.faults import FaultError
from cell.control.lamp_check import LampHistory, check_lamps
from cell.control.state_machine import Command
from drivers.device import DeviceError
from drivers.sim.faults import Fault
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from tests.reliability.test_optics import PLATE, good, ready
from tests.support import examples
from tests.support.bench import make_recipe, make_settings, running
from tests.virtual_time import virtually

FIVE_LAMPS = ["ring", "corner-1", "corner-2", "corner-3", "corner-4"]


def plate_recipe(lamps=FIVE_LAMPS, exposure_us=4000):
    """One side, with no grey levels."""
    recipe = examples.PLATE.model_dump()
    light = {"name": "lamps", "kind": "lamps", "lamps": lamps, "exposure_us": exposure_us}
    return Recipe(**recipe | {"lights": [light], "sides": recipe["sides"][:1]})


def plate_cell(tmp_path, monkeypatch):
    (path := tmp_path / "plate.yaml").write_text(plate_recipe().model_dump_json())
    return ready(tmp_path, monkeypatch, PLATE, path=path)


@pytest.mark.parametrize(
    "fault",
    [
        "dim_corner_lamp",
        *(pytest.param(f, marks=pytest.mark.acceptance) for f in ("dead_corner_lamp", "dim_lamps")),
    ],
)
@virtually
async def test_a_lamp_that_fails_during_the_last_side_is_found(tmp_path, monkeypatch, fault):
    def strike(status):
        if status.part and status.part.captured == 2:
            cell.simulation.inject(fault)

    async with plate_cell(tmp_path, monkeypatch) as cell:
        cell.feed.subscribe(strike)
        record = await cell.inspect(good(PLATE))
    assert (record.verdict, record.outcome.error_code) == ("ERROR", "lamp")
    assert ("ring" if fault == "dim_lamps" else "corner-2") in record.outcome.reason


@virtually
async def test_a_lamp_that_dimmed_while_the_daemon_was_off_is_found(tmp_path, monkeypatch):
    async with plate_cell(tmp_path, monkeypatch) as cell:
        assert (await cell.inspect(good(PLATE))).verdict == "OK"
    async with ready(
        tmp_path, monkeypatch, PLATE, tmp_path / "bundle", tmp_path / "plate.yaml"
    ) as cell:
        cell.simulation.inject("dim_corner_lamp")
        record = await cell.inspect(good(PLATE))
        assert (record.verdict, record.outcome.error_code) == ("ERROR", "lamp")
        assert "Lamp corner-2 gives 70% of the light" in record.outcome.reason
        await cell.press(Command.RESET)
        assert (await cell.inspect(good(PLATE))).outcome.error_code == "lamp"


class Imaging:
    """The load pose of a simulated cell."""

    def __init__(self, recipe, part, *faults):
        pose = recipe.load_pose
        self._view = Studio(part.seed).trace(part, 0, pose.joints_deg, pose.table_deg, {*faults})

    async def expose(self, shots):
        return {s.name: self._view.expose(s.pattern, s.lamps, s.exposure_us) for s in shots}


@virtually
async def test_a_darker_part_is_not_taken_for_a_dimmer_lamp(tmp_path):
    recipe = plate_recipe(["ring"], 16000)
    history = LampHistory(make_settings(storage={"data_dir": tmp_path}))

    async def check(seed, colour, *faults):
        part = make_part("painted_panel", seed, False, colour)
        levels = await check_lamps(Imaging(recipe, part, *faults), recipe)
        await history.require_undimmed(recipe, levels)

    # The first sight of the lamp is already dim, and then it is mended.
    await check(0, "black", Fault.DIM_LAMPS)
    await check(1, "white")
    await check(2, "black")
    with pytest.raises(FaultError, match="ring gives 70%"):
        await check(3, "white", Fault.DIM_LAMPS)

    [file] = (tmp_path / "lamp-levels").iterdir()
    file.write_bytes(b"")
    with pytest.raises(DeviceError, match=f"lamp ring in .*{file.name}"):
        await check(4, "red")
    file.unlink()
    await check(5, "red", Fault.DIM_LAMPS)


def photographs():
    recipe = make_recipe().model_dump()
    side = recipe["sides"][0]
    side |= {"faces": [{"name": "front"}], "views": side["views"][:1]}
    return Recipe(**recipe | {"sides": [side]})


def light_by(bench, lamp_levels):
    """Frames in daylight, to which the lamp adds the levels that a function gives."""
    capture = bench.cell.camera.capture

    async def capture_in_daylight(*arguments):
        level = 60 + lamp_levels() * len(bench.cell.lamps)
        return replace(await capture(*arguments), pixels=np.full((32, 32), level, np.uint8))

    bench.cell.camera.capture = capture_in_daylight


@pytest.mark.parametrize("recipe", [make_recipe, photographs])
@pytest.mark.parametrize(
    ("before", "during", "judged", "stored"),
    [
        (40, 40, "OK", "OK"),
        (0, 0, "OK", "ERROR"),
        (40, 0, "OK", "ERROR"),
        (40, 28, "OK", "ERROR"),
        (40, 28, "REVIEW", "ERROR"),
        (40, 28, "NOK", "NOK"),
    ],
)
@virtually
async def test_a_single_lamp_must_last_the_side(tmp_path, recipe, before, during, judged, stored):
    async with running(tmp_path, [recipe()]) as bench:
        light_by(bench, lambda: during if bench.motions else before)
        bench.inference.verdict = judged
        await bench.press("reset", "start")
        fault = bench.status.machine.fault
        assert bench.status.last.verdict == stored
        assert (fault and fault.code) == (None if during == 40 else "lamp")
