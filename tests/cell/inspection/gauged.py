"""Faces of a known shape, handed to the gauge as one perfect view with the optics' usual blur."""

from functools import cache

import cv2
import numpy as np

from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.pixels import project
from cell.inspection.relief import CurvatureMap
from cell.inspection.views import RegisteredView
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from models.sample import View


@cache
def places_mm(grid):
    pixels = np.stack(np.indices(grid.shape)[::-1], axis=-1)
    return np.moveaxis(project(grid.face_from_grid, pixels), -1, 0).astype(np.float32)


def view_of(grid, slope_x, slope_y):
    slopes = (cv2.GaussianBlur(np.float32(each), (0, 0), 0.85) for each in (slope_x, slope_y))
    (xy, xx), (yy, yx) = (np.gradient(each, -grid.mm_per_px, grid.mm_per_px) for each in slopes)
    shown = grid.shown
    planes = np.dstack([xx, (xy + yx) / 2, yy, np.ones_like(xx)]) * shown[..., None]
    cells = cv2.resize(planes, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    relief = CurvatureMap(np.where(shown, xx + yy, np.nan), shown, cells)
    view = View({"white": np.full((*grid.shape, 3), 110, np.uint8)}, shown, np.eye(3))
    return RegisteredView(view, shown, relief, blur_px=1.2)


def silent_networks(shape):
    logits = np.full(shape, -10, np.float32)
    nothing = ScoreMap("mv_unet", logits, logits[None], 1, Thresholds(0, 1), 0)
    return FaceEvidence(["scratch"], [nothing])


def passed_by_the_networks(views):
    """The judgement of a face, had the networks found nothing."""
    face = judge_face("front", views, silent_networks(views.shape), 0.9)
    return judge_part({"front": face})


def gauged(grid, slope_x, slope_y):
    views = [view_of(grid, slope_x, slope_y)] * grid.face.min_views
    return passed_by_the_networks(FaceViews(grid, "white", views))
