from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from cell.configuration.lights import LampLight, StripeLight, WhiteLight
from cell.inspection.close_ups import GLOSS, SHAPE, CloseUps
from cell.inspection.finish import FinishMap
from cell.inspection.flaws import Flaw
from cell.inspection.relief import CurvatureMap
from cell.inspection.views import RegisteredView
from models.data.images import read_rgb
from models.sample import View
from tests.support.stored_parts import make_judgement

GRID = (120, 160)
WHITE = WhiteLight(name="white", kind="white")
RAKING = LampLight(name="raking", kind="lamps", lamps=["ring"])
STRIPES = StripeLight(name="striped", kind="stripes")


def flaw_at(row, column, side=8):
    core = np.ones((side, side), bool)
    window = np.s_[row : row + side, column : column + side]
    return Flaw(window, core, core, True, np.empty(0), {})


def view(flaw, lights, curvature=None, gloss_lost=0, seed=0):
    """`lights` gives each light's change of grey on the flaw."""
    rng, on, whole = np.random.default_rng(seed), np.zeros(GRID), np.ones(GRID, bool)
    on[flaw.window] = 1

    def noisy(level, spread):
        return (level * on + rng.normal(0, spread, GRID)).astype(np.float32)

    images = {n: np.dstack([110 + noisy(by, 2)] * 3).astype(np.uint8) for n, by in lights.items()}
    relief = None if curvature is None else CurvatureMap(noisy(curvature, 0.002), whole)
    finish = FinishMap(noisy(gloss_lost, 0.02), noisy(0, 0.02))
    return RegisteredView(View(images, whole, np.eye(3)), whole, relief, 1, finish)


def close_up(kind, flaw, lights, *views):
    close_ups = CloseUps(lights)
    for seen in views:
        close_ups.add(seen, seen.for_the_gauge())
    (finding,) = make_judgement("NOK", [kind]).defects
    return next(close_ups.of([(finding, flaw)], np.eye(3)), None)


FLAW = flaw_at(50, 70)


@pytest.mark.parametrize(
    ("kind", "white", "curvature", "gloss_lost", "light"),
    [
        ("dent", 3, 0.01, 0, SHAPE),
        ("dull_patch", 3, 0, 0.7, GLOSS),
        ("lack_of_paint", 70, 0, 1, "White light"),
    ],
)
def test_a_flaw_is_shown_by_what_shows_it(kind, white, curvature, gloss_lost, light):
    shown = close_up(kind, FLAW, [WHITE], view(FLAW, {"white": white}, curvature, gloss_lost))
    assert shown.light == light
    rgb = read_rgb("close-up.jpg", shown.jpeg).astype(int)
    assert np.abs(rgb[36, 36] - np.median(rgb, axis=(0, 1))).max() > 50


def test_a_scratch_is_shown_from_the_view_and_under_the_lamp_that_it_does_not_hide_from():
    views = [view(FLAW, {"white": 4, "raking": grey}, seed=grey) for grey in (0, 90, 10)]
    shown = close_up("scratch", FLAW, [WHITE, RAKING], *views)
    assert shown.light == "Lamps: ring"
    assert read_rgb("close-up.jpg", shown.jpeg)[36, 36, 0] == pytest.approx(200, abs=10)


def test_another_view_fills_in_what_the_best_one_misses():
    best, other = view(FLAW, {"white": 90}), view(FLAW, {"white": 0})
    best.view.valid[70:] = False
    rgb = read_rgb("close-up.jpg", close_up("scratch", FLAW, [WHITE], best, other).jpeg)
    assert (rgb[36, 36, 0], rgb[68, 36, 0]) == pytest.approx((200, 110), abs=10)


def test_without_a_gauge_relief_is_shown_under_stripes():
    seen = view(FLAW, {"white": 9, "striped": 0})
    assert close_up("dent", FLAW, [WHITE, STRIPES], seen).light == "Stripes: striped"


@pytest.mark.parametrize(("row", "column", "side"), [(0, 0, 1), (119, 159, 1), (0, 20, 120)])
def test_a_flaw_of_any_size_at_any_edge_is_in_the_middle_of_its_close_up(row, column, side):
    flaw = flaw_at(row, column, side)
    shown = close_up("dent", flaw, [WHITE], view(flaw, {"white": 0}, 0.01))
    middle = np.reshape(shown.edges, (2, 2)).mean(axis=0)
    assert middle == pytest.approx(np.array([column, row]) + (side - 1) / 2, abs=1)


def test_a_flaw_that_no_view_shows_has_none():
    seen = view(FLAW, {"white": 50}, 0.01)
    seen.view.valid[:] = False
    assert close_up("dent", FLAW, [WHITE], seen) is None


def test_each_image_is_decoded_once_however_many_flaws_it_shows(monkeypatch):
    close_ups = CloseUps([WHITE, RAKING])
    for seed in range(3):
        seen = view(FLAW, {"white": 4, "raking": 90}, seed=seed)
        close_ups.add(seen, seen.for_the_gauge())
    monkeypatch.setattr(cv2, "imdecode", decode := Mock(wraps=cv2.imdecode))
    (finding,) = make_judgement("NOK", ["scratch"]).defects
    flaws = [flaw_at(5, 5), FLAW, flaw_at(100, 140)]
    shown = list(close_ups.of([(finding, flaw) for flaw in flaws], np.eye(3)))
    assert decode.call_count == 3 * 2
    assert [read_rgb("a.jpg", each.jpeg)[36, 36, 0] > 180 for each in shown] == [0, 1, 0]


def test_a_photograph_is_cut_as_it_is_and_in_its_own_colours(monkeypatch):
    seen, close_ups = view(FLAW, {"white": 0}), CloseUps([WHITE])
    seen.view.images["white"][FLAW.window] = (200, 0, 0)
    with monkeypatch.context() as patch:
        patch.setattr(cv2, "imencode", None)
        close_ups.add(seen, seen)
    (finding,) = make_judgement("NOK", ["stain"]).defects
    for shown in (
        *close_ups.of([(finding, FLAW)], np.eye(3)),
        close_up("stain", FLAW, [WHITE], seen),
    ):
        assert read_rgb("a.jpg", shown.jpeg)[36, 36].tolist() == pytest.approx((200, 0, 0), abs=20)
