"""The whole daemon on rendered frames. Its networks pass everything, so only its checks can object.

Hidden defects meet the demo's trained networks too.
"""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from cell.cli.demo import demo_models
from cell.configuration.documents import load_document
from cell.configuration.recipe import Recipe
from cell.control.state_machine import Command, State
from cell.daemon import inference, inspectors
from cell.daemon.configuration import load_configuration
from cell.daemon.daemon import open_daemon
from drivers.sim import cell as simulator
from drivers.sim.devices.camera import RenderWorker
from drivers.sim.parts import make_part
from drivers.sim.surface.flaws import Dent, MissingPaint, Scratch
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.runtime.bundle import write_manifest
from tests.cell.inspection.test_turning import rectangle, two_sided
from tests.reliability.stamps import InProcess
from tests.support.example_daemons import EXAMPLES
from tests.support.scripted_scoring import ScriptedFace
from tests.support.stored_parts import make_bundle
from tests.virtual_time import virtually

PANEL, PLATE = "painted_panel", "brushed_plate"
_ANY_PART = [
    *("capped_lens", "defocus", "knocked_camera", "sunlight", "stale_frame", "lens_dirt"),
    *("empty_fixture", "wrong_part", "shifted_part", "stuck_table", "slipping_table"),
    *("thin_lens_dirt", "smeared_lens"),
]
_LCD_MARKS = ["dead_lcd_patch", "dim_lcd_patch"]
FAULTS = {
    PANEL: [*_ANY_PART, "frozen_lcd", "dark_lcd", "slow_lcd", *_LCD_MARKS],
    PLATE: [*_ANY_PART, "dead_lamps", "dead_corner_lamp"],
}
_FRAME_CHECKS = {
    *("placement_exposure", "part_missing", "wrong_part", "part_misplaced"),
    *("dark", "saturated", "wrong_light", "blurred", "view_misaligned"),
}
_NAMED = {"stale_frame": {"camera"}, "stuck_table": {"turntable"}, "dead_corner_lamp": {"lamp"}}
_NAMED |= {fault: {"lcd_marked"} for fault in [*_LCD_MARKS, "dead_lcd_lines"]}
_NAMED |= {"lens_dirt": {"lens_dirty"}, "thin_lens_dirt": {"lens_dirty"}}
_NAMED |= {"smeared_lens": {"lens_smeared", "blurred"}}
_NAMED |= {"slipping_table": {"view_misaligned"}, "defocus": {"blurred"}}
_NAMED |= {"knocked_camera": {"wrong_part", "part_misplaced", "view_misaligned"}}
_QUICK = {(PANEL, "frozen_lcd", 0), (PLATE, "dead_corner_lamp", 0), (PLATE, "knocked_camera", 0)}


class PassesEverything:
    reference = None

    def __init__(self, bundle, *_):
        self.bundle = bundle

    def begin_face(self, grid_shape):
        logits, kinds = np.full(grid_shape, -9, np.float32), np.zeros((1, *grid_shape), np.float32)
        scores = ScoreMap("white", logits, kinds, 1, Thresholds(0, 1), 0)
        return ScriptedFace(grid_shape, lambda *_: FaceEvidence(["scratch"], [scores]))


class RecyclingRenderer(RenderWorker):
    """Keeps faultless frames for the next test."""

    _frames = {}  # noqa: RUF012

    def develop(self, subject, exposure):
        if subject.faults:
            return super().develop(subject, exposure)
        key = (subject.part, subject.side, subject.loading, exposure)
        if key not in self._frames:
            self._frames[key] = super().develop(subject, exposure)
        return self._frames[key]


class Cell:
    def __init__(self, daemon):
        self.simulation, self._sequencer = daemon.device_set.simulation, daemon.sequencer
        self.feed = daemon.sequencer.status

    async def press(self, command):
        refusal = self._sequencer.command(command, "test")
        await self.feed.wait_for(lambda status: status.at_rest)
        return refusal

    async def inspect(self, part, turn=None):
        self.simulation.load_part(part)
        await asyncio.sleep(0.1)
        await self.press(Command.START)
        if self.feed.current.machine.state is State.HELD:
            await (turn or self._turn)()
            await self.press(Command.START)
        return self.feed.current.last

    async def _turn(self):
        self.simulation.turn_part_over()


@asynccontextmanager
async def ready(folder, monkeypatch, part_type, models=None, path=None):
    monkeypatch.setattr(simulator, "RenderWorker", RecyclingRenderer)
    for module in (simulator, inference):
        monkeypatch.setattr(module, "ChildProcess", InProcess)
    path = path or EXAMPLES / "recipes" / f"{part_type.replace('_', '-')}.yaml"
    if models is None:
        monkeypatch.setattr(inspectors, "Detector", PassesEverything)
        lights = {light.name: light.signature() for light in load_document(path, Recipe).lights}
        manifest = make_bundle(models := folder / "bundle").manifest
        write_manifest(models, manifest.model_copy(update={"lights": lights, "mm_per_px": 0.25}))
    settings = [f"recipes=[{path}]", f"inference.models={models}", "panel.poll_s=0.05"]
    settings += [f"storage.data_dir={folder / 'data'}", "first_run.speed_fraction=1"]
    with open_daemon(load_configuration(EXAMPLES / "simulated-cell.yaml", settings)) as daemon:
        serving, cell = asyncio.create_task(daemon.serve()), Cell(daemon)
        try:
            await cell.feed.wait_for(lambda status: status.at_rest)
            await cell.press(Command.RESET)
            yield cell
        finally:
            daemon.sequencer.shut_down("the test")
            await serving


def good(part_type):
    return replace(make_part(part_type, 2, colour="silver"), flaws=())


@pytest.mark.acceptance
@pytest.mark.parametrize("part_type", FAULTS)
@virtually
async def test_without_a_fault_the_same_part_passes(tmp_path, monkeypatch, part_type):
    async with ready(tmp_path, monkeypatch, part_type) as cell:
        assert (await cell.inspect(good(part_type))).verdict == "OK"


@pytest.mark.parametrize(
    ("part_type", "fault", "views_before"),
    [
        pytest.param(*case, marks=[pytest.mark.acceptance] * (case not in _QUICK))
        for part_type, faults in FAULTS.items()
        for fault in faults
        for case in [(part_type, fault, 0), (part_type, fault, 4 if "corner" in fault else 6)]
    ],
)
@virtually
async def test_a_fault_from_the_start_or_in_the_last_views_never_gives_ok(
    tmp_path, monkeypatch, part_type, fault, views_before
):
    """Lamps are checked before each side, so the one that fails late does so between the sides."""

    def strike(status):
        if (status.part.captured if status.part else 0) >= views_before:
            cell.simulation.inject(fault)

    async with ready(tmp_path, monkeypatch, part_type) as cell:
        strike(cell.feed.current)
        cell.feed.subscribe(strike)
        record = await cell.inspect(good(part_type))
    print(f"{part_type} {fault} after {views_before}: {record.outcome.error_code}")
    assert record.verdict == "ERROR"
    assert record.outcome.error_code in _NAMED.get(fault, _FRAME_CHECKS)


@pytest.mark.acceptance
@pytest.mark.parametrize("lifted", [False, True])
@virtually
async def test_a_part_that_was_not_turned_over_never_gives_ok(tmp_path, monkeypatch, lifted):
    async def leave_unturned():
        if lifted:
            cell.simulation.turn_part_over()
            cell.simulation.load_part(good(PLATE))

    async with ready(tmp_path, monkeypatch, PLATE) as cell:
        record = await cell.inspect(good(PLATE), leave_unturned)
    assert record.outcome.error_code == ("wrong_part" if lifted else "not_turned_over")


@pytest.mark.acceptance
@pytest.mark.parametrize(("side_up", "code"), [(0, "not_turned_over"), (1, None)])
@virtually
async def test_a_plain_symmetrical_part_passes_only_if_it_was_turned(
    tmp_path, monkeypatch, side_up, code
):
    names = ("painted-panel.yaml", "brushed-plate.yaml")
    recipe = two_sided(*(load_document(EXAMPLES / "recipes" / name, Recipe) for name in names))
    (path := tmp_path / "sheet.yaml").write_text(recipe.model_dump_json())
    async with ready(tmp_path, monkeypatch, PANEL, path=path) as cell:
        record = await cell.inspect(rectangle(PANEL, 2, side_up, None))
    assert (record.verdict, record.outcome.error_code) == ("ERROR" if code else "OK", code)


_FLAWS = [
    partial(Dent, size_mm=4, depth_um=60),
    partial(Scratch, size_mm=8, width_mm=0.2),
    partial(MissingPaint, size_mm=2),
]


@pytest.mark.acceptance
@pytest.mark.parametrize("fault", ["lens_dirt", "smeared_lens", "dead_lcd_patch"])
@pytest.mark.parametrize("flaw", _FLAWS, ids=lambda flaw: flaw.func.kind)
def test_a_defect_behind_a_blind_spot_never_gives_ok(tmp_path, monkeypatch, fault, flaw):
    @virtually
    async def inspect(models):
        # The middle of a quadrant, where both of its views have their blind spot.
        part = replace(good(PANEL), flaws=(flaw(x_mm=-72, y_mm=58),))
        async with ready(tmp_path, monkeypatch, PANEL, models) as cell:
            cell.simulation.inject(fault)
            record = await cell.inspect(part)
        print(f"{fault} over a {part.truth}: {record.verdict}, {record.outcome.reason}")
        assert record.verdict == "ERROR"
        assert record.outcome.error_code in _NAMED[fault]

    inspect(demo_models(None))


@pytest.mark.acceptance
@pytest.mark.parametrize("fault", [*_LCD_MARKS, "dead_lcd_lines", "lens_dirt", "thin_lens_dirt"])
def test_a_mark_on_the_optics_is_not_held_against_a_good_part(tmp_path, monkeypatch, fault):
    @virtually
    async def inspect(models):
        async with ready(tmp_path, monkeypatch, PANEL, models) as cell:
            cell.simulation.inject(fault)
            outcome = (await cell.inspect(good(PANEL))).outcome
            assert outcome.error_code in _NAMED[fault]
            assert not outcome.defects

    inspect(demo_models(None))
