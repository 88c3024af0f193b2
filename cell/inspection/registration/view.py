"""Where the part lay in one view: as the positions predict, corrected by its edges."""

from dataclasses import dataclass, replace

import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.lights import PhaseShiftLight
from cell.configuration.recipe import Recipe, RecipeSide, RecipeView
from cell.configuration.surface import mesh_of
from cell.geometry.camera import Lens
from cell.geometry.transforms import transform_points
from cell.geometry.view_map import Viewpoint
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.pixels import (
    Floats,
    Matrix,
    to_rgb,
)
from cell.inspection.registration.edges import EdgeFit, EdgeFitter
from cell.inspection.registration.landmarks import (
    contours_of,
    edges_in_view,
    mirroring_edges,
    stated,
)
from cell.inspection.registration.reflections import MirroredFringes
from cell.inspection.view_geometry import viewpoint_of

_MAX_MISALIGNMENT_MM = 1.5
_FORM_SHARE = 0.6
"""Of a face's tolerated form: how far that moves an edge, as a slanted view sees it."""
_MIN_EDGE_POINTS = 20
_MIN_EDGES_FOUND = 0.5


@dataclass(frozen=True)
class ViewFit:
    name: str
    viewpoint: Viewpoint
    picture: Floats
    """Undistorted, under the plainest light."""
    edges: EdgeFit
    most_shift_mm: float

    @property
    def blur_px(self) -> float | None:
        return self.edges.blur_px

    def require_aligned(self) -> None:
        """Ask once the lights are known to be right: a dark frame has no edges either."""
        fit = self.edges
        if fit.in_view.sum() >= _MIN_EDGE_POINTS:
            points_mm = fit.contours.points_mm[fit.in_view]
            moved_mm = transform_points(fit.motion, points_mm)
            error_mm = np.linalg.norm(moved_mm - points_mm, axis=1).mean()
            if fit.found[fit.in_view].mean() < _MIN_EDGES_FOUND or error_mm > self.most_shift_mm:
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
    predicted, most_mm = viewpoint_of(calibration, capture, table_from_part), _MAX_MISALIGNMENT_MM
    is_sheet = not recipe.mesh and planned.edges is None
    image, placed = picture, predicted
    if recipe.mesh:
        mesh, most_mm = mesh_of(recipe, side), most_mm + _FORM_SHARE * face.floors.form_mm
        lights = (each for each in recipe.lights_of(planned) if isinstance(each, PhaseShiftLight))
        if light := next(lights, None):
            fringes = MirroredFringes(light, capture.frames, lens)
            image, placed = fringes.amplitude, predicted.moved(fringes.motion(mesh, predicted))
        if face.finish == "gloss" and predicted.lcd_from_part is not None:
            contours = mirroring_edges(mesh, placed)
        else:
            contours = edges_in_view(mesh, placed, lens.size_px)
    else:
        contours = contours_of(face) if planned.edges is None else stated(planned.edges)
    # On a solid, all that the edges can tell is how it lies across the line of sight.
    axes = face.pose.matrix()[:3, :3] if is_sheet else predicted.camera_from_part[:3, :3].T
    if not is_sheet and len(contours.points_mm):
        contours = replace(contours, centre_mm=contours.points_mm.mean(axis=0))
    fit = EdgeFitter(image, lens.in_frame, placed, axes).fit(contours, is_sheet)
    return ViewFit(planned.name, placed.moved(fit.motion), picture, fit, most_mm)


def _plainest_picture(capture: Capture, recipe: Recipe, lens: Lens) -> Floats:
    first, *others = (capture.frames[shot.name] for shot in recipe.plainest_light().shots())
    colours = to_rgb(first).astype(np.float32)
    for frame in others:
        colours += to_rgb(frame)
    colours /= 1 + len(others)
    return np.asarray(lens.undistort(colours, lens.whole), np.float32)
