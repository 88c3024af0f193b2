"""Where the part lay in one view: as the positions predict, corrected by its edges."""

from dataclasses import dataclass

import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.geometry.camera import Lens
from cell.geometry.transforms import inverse
from cell.geometry.view_map import Viewpoint
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.pixels import (
    Floats,
    Matrix,
    to_rgb,
)
from cell.inspection.registration.edges import EdgeFit, SolidEdges, fit_edges
from cell.inspection.view_geometry import geometry_of, viewpoint_of

_MAX_MISALIGNMENT_MM = 1.5
_MIN_EDGE_POINTS = 20
_MIN_EDGES_FOUND = 0.5


@dataclass(frozen=True)
class ViewFit:
    name: str
    viewpoint: Viewpoint
    picture: Floats
    """Undistorted, under the plainest light."""
    edges: EdgeFit

    @property
    def blur_px(self) -> float | None:
        return self.edges.blur_px

    def require_aligned(self) -> None:
        """Ask once the lights are known to be right: a dark frame has no edges either."""
        fit = self.edges
        if fit.in_view.sum() >= _MIN_EDGE_POINTS:
            points_mm = fit.contours.points_mm[fit.in_view]
            moved_mm = points_mm @ fit.motion[:2, :2].T + fit.motion[:2, 3]
            error_mm = np.linalg.norm(moved_mm - points_mm, axis=1).mean()
            if fit.found[fit.in_view].mean() < _MIN_EDGES_FOUND or error_mm > _MAX_MISALIGNMENT_MM:
                raise CannotInspect(
                    "view_misaligned",
                    f"In view {self.name} the part's edges are not where the calibration puts them",
                    "Check that the part is held, the table turns, the lens is in focus"
                    " and the camera was not knocked",
                )


def register_view(
    capture: Capture,
    recipe: Recipe,
    calibration: Calibration,
    side: RecipeSide,
    planned: RecipeView,
    table_from_part: Matrix,
) -> ViewFit:
    lens, face = lens_of(calibration.camera), side.face_named(planned.face)
    picture = _plainest_picture(capture, recipe, lens)
    predicted, pose = viewpoint_of(calibration, capture, table_from_part), face.pose.matrix()
    solid = None if planned.edges is None else SolidEdges(planned.edges, pose)
    fit = fit_edges(picture, lens.in_frame, geometry_of(predicted, face), face, solid)
    return ViewFit(planned.name, predicted.moved(pose @ fit.motion @ inverse(pose)), picture, fit)


def _plainest_picture(capture: Capture, recipe: Recipe, lens: Lens) -> Floats:
    first, *others = (capture.frames[shot.name] for shot in recipe.plainest_light().shots())
    colours = to_rgb(first).astype(np.float32)
    for frame in others:
        colours += to_rgb(frame)
    colours /= 1 + len(others)
    return np.asarray(lens.undistort(colours, lens.whole), np.float32)
