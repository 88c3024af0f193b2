"""Judging a face from scripted evidence, whose right answer can be worked out on paper."""

import cv2
import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.inspection.capture import CannotInspect
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.flaws import MAX_FLAWS_PER_FACE
from cell.inspection.grid import grid_of
from cell.inspection.judgement import Verdict
from cell.inspection.relief import CurvatureMap
from cell.inspection.views import RegisteredView
from models.evidence import UNSEEN_LOGIT, FaceEvidence, ScoreMap, Thresholds
from models.sample import View

KINDS = ["scratch", "dent", "lack_of_paint", "rust"]
SHAPE = (320, 400)
LIMITS = {"dent_depth_um": 25, "scratch_length_mm": 5, "lack_of_paint_width_mm": 1}


def square(left, bottom, right, top):
    return {"corners_mm": [(left, bottom), (right, bottom), (right, top), (left, top)]}


FACE = Face(
    name="front",
    outline=square(0, 0, 100, 80),
    limits=LIMITS,
    zones=[
        {"name": "badge", "limits": {"scratch_length_mm": 2}, **square(80, 60, 100, 80)},
        {"name": "hidden", "limits": {"scratch_length_mm": 15}, **square(0, 0, 30, 20)},
        {"name": "label", "excluded_because": "a sticker", **square(80, 0, 100, 20)},
    ],
)
X_MM, Y_MM = np.meshgrid(np.arange(400) * 0.25 + 0.125, 80 - 0.125 - np.arange(320) * 0.25)


def disc(x_mm, y_mm, diameter_mm):
    return np.hypot(X_MM - x_mm, Y_MM - y_mm) <= diameter_mm / 2


def line(left_mm, y_mm, length_mm):
    return (abs(Y_MM - y_mm) <= 0.25) & (abs(X_MM - left_mm - length_mm / 2) <= length_mm / 2)


class Scene:
    def __init__(self):
        self.outlines = np.full(SHAPE, -10, np.float32)
        self.kinds = np.zeros((len(KINDS), *SHAPE), np.float32)
        self.outline_thresholds = Thresholds(0, 3)
        self.classifier = np.full((80, 100), -10, np.float32)
        self.usable, self.valid = np.ones((2, *SHAPE), bool)
        self.height_mm = 0.01 * np.sin(X_MM / 30) * np.cos(Y_MM / 40)

    def flaw(self, where, kind, logit=8, kind_logit=10):
        self.outlines[where] = logit
        self.kinds[KINDS.index(kind)][where] = kind_logit
        return self

    def dent(self, depth_um, width_mm):
        reach = np.minimum(np.hypot(X_MM - 50, Y_MM - 40) / width_mm, 0.5)
        self.height_mm -= depth_um / 1000 * np.cos(np.pi * reach) ** 2
        return self.flaw(disc(50, 40, 0.8 * width_mm), "dent")

    def judge(self, face=FACE):
        blurred_mm = cv2.GaussianBlur(self.height_mm, (0, 0), np.hypot(0.8, 0.6))
        curvature = cv2.Laplacian(blurred_mm, cv2.CV_64F).astype(np.float32) / 0.25**2
        view = View({"white": np.full((*SHAPE, 3), 110, np.uint8)}, self.valid, np.eye(3))
        maps = [
            ScoreMap("mv_unet", self.outlines, self.kinds, 1, self.outline_thresholds, 0),
            ScoreMap("white", self.classifier, self.kinds[:, ::4, ::4], 4, Thresholds(1, 4), None),
        ]
        seen = [
            RegisteredView(view, self.usable, CurvatureMap(curvature, self.usable), blur_px=1.2)
        ]
        grid = grid_of(face, 0.25) if face else None
        result = judge_face("front", FaceViews(grid, "white", seen), FaceEvidence(KINDS, maps), 0.9)
        return judge_part({"front": result})


def test_the_mask_holds_every_defect_that_only_a_classifier_found():
    scene = Scene()
    scene.classifier[20, 20] = scene.classifier[60, 60] = 9
    mask = scene.judge().masks["front"]
    assert (mask[81, 81], mask[241, 241]) == (255, 255)


def test_a_clean_face_passes():
    judgement = Scene().judge()
    assert (judgement.verdict, judgement.defects) == (Verdict.OK, ())
    assert judgement.score < 0
    assert not judgement.masks["front"].any()


def test_a_deep_dent_is_worse_than_a_wider_shallow_one():
    scene = Scene().dent(150, 6)
    scene.height_mm += 0.06 * 0.5 ** ((np.hypot(X_MM - 20, Y_MM - 60) / 5) ** 2)
    judgement = scene.judge()
    dent, bump = judgement.defects
    assert (dent.kind, bump.kind, judgement.reason.split()[0]) == ("dent", "bump", "dent")
    assert dent.size < bump.size


def test_a_defect_has_its_kind_place_and_size():
    judgement = Scene().flaw(line(40, 50, 12), "scratch").judge()
    (defect,) = judgement.defects
    assert (judgement.verdict, defect.kind, defect.unit) == (Verdict.NOK, "scratch", "mm")
    assert (defect.x, defect.y, defect.size) == pytest.approx((46, 50, 12), abs=0.1)
    assert np.array_equal(judgement.masks["front"] > 0, line(40, 50, 12))


@pytest.mark.parametrize(
    ("where", "kind", "verdict", "zone"),
    [
        (line(40, 50, 3.5), "scratch", Verdict.OK, None),
        (line(40, 50, 3) | line(44.5, 50, 3), "scratch", Verdict.NOK, None),
        (line(85, 70, 3.5), "scratch", Verdict.NOK, "badge"),
        (line(77.5, 70, 3.5), "scratch", Verdict.NOK, "badge"),
        (line(10, 10, 10), "scratch", Verdict.OK, "hidden"),
        (line(25, 10, 10), "scratch", Verdict.NOK, "hidden"),
        (disc(50, 40, 0.75), "lack_of_paint", Verdict.OK, None),
        (disc(50, 40, 1.3), "lack_of_paint", Verdict.NOK, None),
        (disc(50, 40, 0.5), "rust", Verdict.NOK, None),
    ],
)
def test_the_strictest_limit_that_a_flaw_touches_applies(where, kind, verdict, zone):
    judgement = Scene().flaw(where, kind).judge()
    (finding,) = judgement.defects + judgement.tolerated
    assert (judgement.verdict, finding.verdict, finding.zone) == (verdict, verdict, zone)


@pytest.mark.parametrize("width_mm", [2, 5, 15])
@pytest.mark.parametrize(("depth_um", "verdict"), [(18, Verdict.OK), (32, Verdict.NOK)])
def test_dents_are_judged_by_depth(width_mm, depth_um, verdict):
    judgement = Scene().dent(depth_um, width_mm).judge()
    (dent,) = judgement.defects + judgement.tolerated
    assert judgement.verdict is verdict
    assert dent.depth_um == pytest.approx(depth_um, rel=0.15)


@pytest.mark.parametrize(
    ("where", "kind", "defects"),
    [
        (disc(52, 41, 1.5), "lack_of_paint", ["lack_of_paint"]),
        (line(46, 41, 7), "scratch", ["scratch"]),
        (line(57, 40, 7), "scratch", ["scratch"]),
        (line(46, 41, 3), "scratch", []),
    ],
)
def test_a_shallow_dent_excuses_no_other_defect_in_or_beside_it(where, kind, defects):
    scene = Scene().dent(12, 15)
    scene.kinds[:, where] = 0
    judgement = scene.flaw(where, kind).judge()
    assert [defect.kind for defect in judgement.defects] == defects
    assert judgement.verdict is (Verdict.NOK if defects else Verdict.OK)


def test_a_dent_too_steep_to_measure_does_not_pass():
    scene = Scene().dent(10, 4)
    scene.usable &= ~disc(50, 40, 2)
    assert scene.judge().verdict is Verdict.REVIEW


def test_a_small_flaw_of_unsure_kind_is_not_rounded_down():
    judgement = Scene().flaw(disc(50, 40, 0.5), "lack_of_paint", kind_logit=3).judge()
    assert judgement.verdict is Verdict.REVIEW
    assert "87% certain" in judgement.reason


def test_a_short_scratch_with_a_faint_tail_goes_to_review():
    scene = Scene().flaw(line(40, 50, 12), "scratch", logit=-1).flaw(line(40, 50, 3), "scratch")
    assert scene.judge().verdict is Verdict.REVIEW


def test_a_classifier_is_excused_only_on_a_measured_flaw():
    scene = Scene().flaw(line(40, 50, 3), "scratch")
    scene.classifier[29:31, 39:44] = 9
    assert scene.judge().verdict is Verdict.OK
    scene.classifier[29:31, 39:60] = 9
    assert scene.judge().verdict is not Verdict.OK


def test_a_weak_outline_still_measures_what_a_classifier_fails():
    scene = Scene().flaw(disc(50, 40, 0.5), "lack_of_paint", logit=1)
    scene.outline_thresholds = Thresholds(2, 3)
    assert scene.judge().tolerated == ()
    scene.classifier[39:41, 49:51] = 9
    judgement = scene.judge()
    assert (judgement.verdict, len(judgement.tolerated)) == (Verdict.OK, 1)


def test_flaws_past_the_measuring_limit_are_not_excused():
    scene = Scene()
    specks = np.zeros(SHAPE, bool)
    specks[90:230:13, 20:380:13] = True
    assert specks.sum() > MAX_FLAWS_PER_FACE
    assert scene.flaw(specks, "lack_of_paint").judge().verdict is not Verdict.OK


@pytest.mark.parametrize(
    ("mask", "where", "verdict"),
    [
        ("usable", disc(50, 40, 3), Verdict.ERROR),
        ("usable", disc(50, 40, 0.5), Verdict.OK),
        ("usable", disc(90, 10, 10), Verdict.OK),
        ("valid", disc(50, 40, 0.5), Verdict.ERROR),
    ],
)
def test_coverage(mask, where, verdict):
    scene = Scene()
    getattr(scene, mask)[where] = False
    assert scene.judge().verdict is verdict


def test_the_picture_rings_an_uncovered_area_too_small_to_notice():
    scene = Scene()
    scene.usable[disc(50, 40, 1.5)] = False
    bgr = cv2.imdecode(np.frombuffer(scene.judge().pictures["front"], np.uint8), cv2.IMREAD_COLOR)
    purple = bgr[..., 0].astype(int) - bgr[..., 1] > 60
    ringed = purple & disc(50, 40, 12)
    assert ringed.sum() > 10 * disc(50, 40, 1.5).sum()
    assert np.argwhere(ringed).mean(axis=0) == pytest.approx([160, 200], abs=2)
    assert purple[100:185, 175:400].sum() == purple.sum()


def test_too_few_views_leave_a_face_uncovered():
    judgement = Scene().judge(FACE.model_copy(update={"min_views": 2}))
    assert judgement.verdict is Verdict.ERROR
    assert judgement.uncovered_mm2["front"] == pytest.approx(FACE.inspected().area, rel=0.02)


@pytest.mark.parametrize(
    ("layer", "where", "value"),
    [("outlines", (5, 5), np.nan), ("kinds", (0, 0, 0), np.inf), ("classifier", ..., UNSEEN_LOGIT)],
)
def test_a_broken_model_gives_no_verdict(layer, where, value):
    scene = Scene()
    getattr(scene, layer)[where] = value
    with pytest.raises(CannotInspect, match="Model"):
        scene.judge()


def test_a_photograph_tolerates_nothing_and_is_measured_in_pixels():
    judgement = Scene().flaw(line(40, 50, 1), "scratch").judge(face=None)
    (defect,) = judgement.defects
    assert (judgement.verdict, defect.unit) == (Verdict.NOK, "px")
    assert (defect.x, defect.y, defect.size) == pytest.approx((161.5, 119.5, 4.2), abs=0.1)


@pytest.mark.parametrize(("logit", "drawn"), [(1, False), (5, True)])
def test_a_faint_crumb_counts_towards_a_size_but_is_not_drawn(logit, drawn):
    crumb = line(51, 40, 1)
    scene = Scene().flaw(line(40, 40, 10), "scratch").flaw(crumb, "scratch", logit)
    judgement = scene.judge()
    assert judgement.defects[0].size == pytest.approx(12, abs=0.3)
    assert judgement.masks["front"][crumb].any() == drawn
