"""Exposures and the live picture's figures, on rendered frames."""

import io
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cell import EXAMPLES
from cell.commissioning import live_picture
from cell.commissioning.exposures.metering import Reading, better_exposure_us
from cell.commissioning.exposures.search import search_exposures
from cell.commissioning.exposures.standpoint import standpoint_of
from cell.commissioning.exposures.stored import exposures_from_parts
from cell.configuration.calibration import Calibration
from cell.configuration.documents import load_document
from cell.configuration.exposures import PLACEMENT, exposures_of, with_exposures
from cell.configuration.lights import WhiteLight
from cell.configuration.recipe import PlacementCheck, Recipe
from cell.configuration.recipe_text import as_yaml, content_of, edited, parsed
from cell.control.motion import AxisStates
from cell.inspection.capture import Capture
from drivers.arm.interface import ArmState
from drivers.camera.interface import Frame, PixelFormat
from drivers.display.patterns import BLACK, WHITE
from drivers.sim.faults import Fault
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.turntable.interface import TableState
from tests.support.stored_parts import begin, make_bundle, make_judgement, open_store
from tests.virtual_time import run_virtually

CALIBRATION = load_document(EXAMPLES / "sim-calibration.yaml", Calibration)
PANEL = load_document(EXAMPLES / "recipes/painted-panel.yaml", Recipe)
PLATE = load_document(EXAMPLES / "recipes/brushed-plate.yaml", Recipe)
VIEW = PANEL.sides[0].views[0]


@cache
def traced(position, part_type, faults):
    part = make_part(part_type, 1, defective=False, colour="white")
    return Studio(0).trace(part, 0, position.joints_deg, position.table_deg, faults)


class Head:
    """A `StillCamera` that stands at one position, over a white panel or a plate."""

    def __init__(self, position=VIEW, part_type="painted_panel", faults=()):
        self.trace, self.position = traced(position, part_type, frozenset(faults)), position
        self.present, self.lcd_works, self.turning_deg = True, True, 0

    def expose(self, shot):
        pattern = shot.pattern if self.lcd_works else BLACK
        return self.trace.expose(pattern, shot.lamps, shot.exposure_us)

    async def take(self, shot):
        return self.expose(shot)

    async def axes(self):
        self.turning_deg *= -1
        return self.states()

    def states(self):
        arm = ArmState(self.position.joints_deg, self.trace.base_from_flange, moving=False)
        angle_deg = self.position.table_deg + self.turning_deg
        return AxisStates(arm, TableState(angle_deg=angle_deg, moving=False, homed=True))

    def part_present(self):
        return self.present

    def search(self, recipe):
        found = run_virtually(search_exposures(self, recipe, CALIBRATION, has_lcd=True))
        return {each.light: each for each in found}


def only_white(exposure_us):
    return with_exposures(
        PANEL.model_copy(update={"lights": PANEL.lights[:1]}), {"white": exposure_us}
    )


def test_at_a_view_a_far_too_long_and_a_far_too_short_exposure_come_near_the_shipped_ones():
    found = Head().search(with_exposures(PANEL, {"white": 400_000, "fringes": 4000}))
    assert 8000 < found["white"].found_us <= 17_000
    assert found["fringes"].found_us == pytest.approx(26_000, rel=0.1)
    assert "palest" in found["fringes"].note
    assert found[PLACEMENT].found_us is None


def test_at_the_load_pose_only_the_placement_is_found_and_a_good_exposure_is_kept():
    found = Head(PANEL.load_pose).search(PANEL)
    assert {name: each.found_us for name, each in found.items()} == {
        "white": None,
        "fringes": None,
        PLACEMENT: 16_000,
    }
    assert "not at a view" in found["white"].note


def test_a_light_with_grey_levels_is_brought_within_them():
    head = Head(PLATE.sides[0].views[0], "brushed_plate")
    found = head.search(with_exposures(PLATE, {"lamps": 30_000}))
    assert 3500 < found["lamps"].found_us < 5200


@pytest.mark.parametrize(
    ("spoilt", "note"),
    [
        ({"present": False}, "no part"),
        ({"lcd_works": False}, "too dark"),
        ({"turning_deg": 2}, "moved"),
    ],
)
def test_nothing_is_found_in_a_cell_that_would_mislead(spoilt, note):
    head = Head()
    vars(head).update(spoilt)
    found = head.search(only_white(16_000))["white"]
    assert found.found_us is None
    assert note in found.note


def test_no_exposure_is_fitted_to_sunlight():
    found = Head(faults=[Fault.SUNLIGHT]).search(only_white(1000))["white"]
    assert (found.found_us, "with this light off" in found.note) == (None, True)


@given(
    st.floats(10, 1e6),
    st.floats(0.003, 2),
    st.floats(0.3, 1),
    st.sampled_from([(0, 255), (88, 135), (100, 108), (0, 100), (150, 255)]),
)
def test_from_any_start_the_steps_end_within_the_lights_levels(start_us, per_us, share, levels):
    light = WhiteLight(name="white", kind="white", exposure_us=start_us, grey_levels=levels)
    for _ in range(16):
        highlights = per_us * light.exposure_us
        reading = Reading(min(highlights, 255), min(share * highlights, 255))
        if (better_us := better_exposure_us("white", light, [reading])) is None:
            break
        light = light.model_copy(update={"exposure_us": better_us})
    assert better_us is None
    assert levels[0] <= reading.median <= levels[1]
    assert levels[0] or not reading.clipped


def test_stored_parts_give_the_exposure_that_the_camera_finds(tmp_path):
    head, dim = Head(), with_exposures(PANEL, {"white": 4000})
    frames = {shot.name: head.expose(shot) for shot in dim.shots()}
    capture = Capture("front", VIEW.name, frames, head.trace.base_from_flange, VIEW.table_deg)
    with open_store(tmp_path / "data") as store:
        started = begin(store, store.keep(dim, CALIBRATION, make_bundle(tmp_path / "bundle")))
        store.add_capture(started, capture)
        store.finish(started, make_judgement(), 1)
        white, fringes, placement = exposures_from_parts(store.records, dim)
        assert white.found_us == pytest.approx(
            head.search(only_white(4000))["white"].found_us, rel=0.08
        )
        assert (fringes.found_us, placement.found_us) == (26_000, None)
        # Those frames say nothing sure about another exposure.
        assert exposures_from_parts(store.records, only_white(9000))[0].found_us is None


def test_changing_exposures_changes_nothing_else():
    changed = with_exposures(PANEL, {PLACEMENT: 50, "white": 60})
    assert exposures_of(changed) == {"white": 60, "fringes": 26_000, PLACEMENT: 50}
    assert with_exposures(changed, exposures_of(PANEL)) == PANEL
    unstated = PANEL.model_copy(update={"placement": PlacementCheck()})
    text = edited(
        as_yaml(content_of(unstated)), EXAMPLES, unstated, with_exposures(unstated, {PLACEMENT: 50})
    )
    assert exposures_of(parsed(text, EXAMPLES))[PLACEMENT] == 50
    with pytest.raises(ValueError, match="greater than or equal to 10"):
        with_exposures(PANEL, {"white": 0})


def test_focus_falls_with_blur_but_not_with_exposure_and_is_withheld_when_it_cannot_tell():
    sharp, soft = Head().trace, Head(faults=[Fault.DEFOCUS]).trace
    part = standpoint_of(PANEL, CALIBRATION, Head().states()).part
    hole = np.argwhere(~part.on_part[40:-40, 40:-40])[0][::-1] + 40
    window = live_picture.spot_window(part.frame_shape, hole / part.on_part.shape[::-1])

    def figure(trace, exposure_us):
        return live_picture.sharpness(trace.expose(WHITE, set(), exposure_us), window)

    assert figure(soft, 16_000) < 0.6 * figure(sharp, 16_000)
    assert figure(sharp, 4000) == pytest.approx(figure(sharp, 16_000), rel=0.05)
    assert figure(sharp, 100) is figure(sharp, 60_000) is None
    plain = np.random.default_rng(0).normal(100, 2, (128, 128)).astype(np.uint8)
    assert live_picture.sharpness(Frame(plain, PixelFormat.MONO8, 1), np.s_[:, :]) is None


def test_focus_falls_at_every_step_of_blur():
    squares = np.kron(np.indices((8, 8)).sum(axis=0) % 2, np.ones((16, 16))) * 150 + 40
    noise = np.random.default_rng(0).normal(0, 1.5, squares.shape)
    blurred = (cv2.GaussianBlur(squares, (0, 0), px) + noise for px in (0.5, 0.8, 1.2, 2, 4, 8))
    frames = (Frame(each.astype(np.uint8), PixelFormat.BAYER_RG8, 1) for each in blurred)
    figures = [live_picture.sharpness(frame, np.s_[:, :]) for frame in frames]
    assert (np.divide(figures[1:], figures[:-1]) < 0.9).all()


@pytest.mark.parametrize("pixel_format", [PixelFormat.BAYER_RG8, PixelFormat.RGB8])
def test_a_patch_that_clips_in_red_alone_is_counted_and_marked(pixel_format):
    is_rgb = pixel_format is PixelFormat.RGB8
    pixels = np.full((100, 200, 3) if is_rgb else (100, 200), 40, np.uint8)
    pixels[np.s_[20:40, 50:100, 0] if is_rgb else np.s_[20:40:2, 50:100:2]] = 255
    frame = Frame(pixels, pixel_format, 1)
    levels = live_picture.levels_of(frame, None)
    assert levels.clipped_share == levels.histogram[-1] == 0.05
    assert levels.histogram[40 // 4] == 0.95
    with Image.open(io.BytesIO(live_picture.marks_png(frame, None))) as marks:
        marked = np.asarray(marks.convert("RGBA"))[..., 3] > 0
    assert marked[20:40, 50:100].all()
    assert marked.sum() == marked[19:41, 49:101].sum()
