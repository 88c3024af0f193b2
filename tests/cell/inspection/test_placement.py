"""Placement against the simulator, which shares no geometry code with it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely
import trimesh

from cell.configuration.faces import FaceRegion
from cell.geometry.view_map import Viewpoint
from cell.inspection.capture import CannotInspect
from cell.inspection.pixels import project
from cell.inspection.registration.edges import EdgeFitter
from cell.inspection.registration.landmarks import contours_of
from cell.inspection.registration.placement import locate_part, require_another_surface
from cell.inspection.view_geometry import view_geometry
from cell.simulation.captures import captures_of
from drivers.sim.faults import Fault
from drivers.sim.parts import Placement, make_part
from drivers.sim.solids.parts import FormError
from drivers.sim.studio import Studio
from tests.cell.commissioning.planning.rendering import clean_part

PANEL = make_part("painted_panel", 1)
PLATE = make_part("brushed_plate", 1)


def locate(calibration, recipe, part, faults=frozenset(), seed=0):
    capture = next(captures_of(Studio(seed), part, recipe, faults))
    return locate_part(calibration, capture, recipe, recipe.sides[0])


@pytest.mark.parametrize(
    ("seed", "colour"), list(enumerate(["white", "silver", "yellow", "red", "blue", "black"]))
)
def test_every_colour_is_located(calibration, panel_recipe, seed, colour):
    part = make_part("painted_panel", seed, colour=colour)
    found = locate(calibration, panel_recipe, part, seed=seed).table_from_part
    truth = part.sides[0].placement
    assert found[:2, 3] == pytest.approx([truth.x_mm, truth.y_mm], abs=0.5)
    assert np.degrees(np.arcsin(found[1, 0])) == pytest.approx(truth.turn_deg, abs=0.1)


@pytest.mark.parametrize(
    ("part", "faults", "code"),
    [
        (None, set(), "part_missing"),
        (make_part("brushed_plate", 1), set(), "part_missing"),
        (replace(PANEL, sides=PANEL.sides[::-1]), set(), "wrong_part"),
        (PANEL.placed(Placement(turn_deg=180)), set(), "wrong_part"),
        (PANEL.placed(Placement(x_mm=7)), set(), "part_misplaced"),
        (PANEL.placed(Placement(turn_deg=5)), set(), "part_misplaced"),
        (PANEL, {Fault.CAPPED_LENS}, "placement_exposure"),
        (make_part("painted_panel", 0, colour="white"), {Fault.SUNLIGHT}, "saturated"),
        (make_part("painted_panel", 0, colour="white"), {Fault.DEFOCUS}, "blurred"),
    ],
)
def test_a_wrong_loading_is_named(calibration, panel_recipe, part, faults, code):
    with pytest.raises(CannotInspect) as refusal:
        locate(calibration, panel_recipe, part, faults)
    assert refusal.value.code == code


@pytest.mark.parametrize("y_mm", [-42.6, 42.6])
def test_a_bright_scratch_along_the_edge_does_not_hide_it(calibration, plate_recipe, y_mm):
    capture = next(captures_of(Studio(0), PLATE.placed(Placement()), plate_recipe))
    face, (frame,) = plate_recipe.faces()[0], capture.frames.values()
    view_from_face = view_geometry(calibration, capture, face, np.eye(4)).view_from_face
    ends = project(view_from_face, np.array([[-20, y_mm], [20, y_mm]]))
    cv2.line(frame.pixels, *np.rint(ends).astype(int).tolist(), 160, 1)
    found = locate_part(calibration, capture, plate_recipe, plate_recipe.sides[0]).table_from_part
    assert found[:2, 3] == pytest.approx((0, 0), abs=0.5)


def test_a_few_edges_that_disagree_with_the_rest_do_not_move_a_view(plate_recipe):
    """Only a shadow shows, 2 mm beside one side of the face."""
    face, image = plate_recipe.faces()[0], np.full((500, 700, 3), 100, np.float32)
    image[:, 618:] = 60
    camera_from_face = np.diag([1.0, -1, -1, 1])
    camera_from_face[2, 3] = 250
    lens = np.array([[1000, 0, 350], [0, 1000, 250], [0, 0, 1.0]])
    viewpoint = Viewpoint(lens, camera_from_face @ np.linalg.inv(face.pose.matrix()))
    fitter = EdgeFitter(cv2.GaussianBlur(image, (0, 0), 1), image[..., 0] > 0, viewpoint, np.eye(3))
    fit = fitter.fit(contours_of(face), is_sheet=True)
    assert np.array_equal(fit.motion, np.eye(4))
    assert not fit.found.any()


@pytest.mark.parametrize(
    ("fades_over_px", "shadow_px"), [(8, 0), (0.01, 3)], ids=["rounded", "sharp, with a shadow"]
)
def test_an_outline_is_found_where_it_is_though_darker_than_paint_and_table(
    plate_recipe, fades_over_px, shadow_px
):
    face, table, darkest, paint = plate_recipe.faces()[0], 16, 9, 35
    camera_from_face = np.diag([1.0, -1, -1, 1])
    camera_from_face[2, 3] = 500
    lens = np.array([[1000, 0, 350], [0, 1000, 250], [0, 0, 1.0]])
    viewpoint = Viewpoint(lens, camera_from_face @ np.linalg.inv(face.pose.matrix()))
    outline = contours_of(face)[contours_of(face).contour == 0]
    polygon = shapely.Polygon(viewpoint.project(outline.points_mm)[0] + (3, -2))
    x, y = np.meshgrid(np.arange(700), np.arange(500))
    mask = shapely.contains_xy(polygon, x, y).view(np.uint8)
    inside_px, outside_px = (cv2.distanceTransform(m, cv2.DIST_L2, 5) for m in (mask, 1 - mask))
    grey = paint + (darkest - paint) * np.exp(-inside_px / fades_over_px)
    grey[outside_px > shadow_px] = table
    image = cv2.GaussianBlur(np.dstack([grey] * 3), (0, 0), 0.9)
    fitter = EdgeFitter(image, grey > 0, viewpoint, np.eye(3), 4, may_be_rounded=True)
    fit = fitter.fit(outline, is_sheet=False, start_is_measured=False)
    assert fit.found.mean() > 0.97
    fitted_px = viewpoint.moved(fit.motion).project(fit.contours.points_mm)[0]
    assert shapely.distance(polygon.exterior, shapely.points(fitted_px)).max() < 1


def test_a_part_that_lacks_one_hole_is_the_wrong_part(calibration, panel_recipe):
    face = panel_recipe.faces()[0]
    extra = face.holes[0].model_copy(update={"centre_mm": (20, -30)})
    drilled = face.model_copy(update={"holes": (*face.holes, extra)})
    capture = next(captures_of(Studio(0), PANEL, panel_recipe))
    with pytest.raises(CannotInspect, match=r"hole near \(20, -30\)"):
        locate_part(
            calibration,
            capture,
            panel_recipe,
            panel_recipe.sides[0].model_copy(update={"faces": [drilled]}),
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_surface_is_known_again_when_its_outline_cannot_tell(calibration, plate_recipe, seed):
    plate = make_part("brushed_plate", seed)
    first = locate(calibration, plate_recipe, plate)
    another = locate(calibration, plate_recipe, make_part("brushed_plate", seed + 10))
    require_another_surface(another, first, "front")
    put_back = locate(calibration, plate_recipe, plate.placed(Placement(1, -1, 1.5)), seed=1)
    with pytest.raises(CannotInspect, match="like side front again"):
        require_another_surface(put_back, first, "front")


@pytest.mark.parametrize(
    ("colour", "thickness_mm", "bow_mm"),
    [("black", 2, 0), ("black", 0.6, 0), ("red", 0.6, 2), ("white", 2, 2)],
)
def test_a_sheet_is_found_despite_its_wall_and_its_bow(
    calibration, panel_recipe, tmp_path, colour, thickness_mm, bow_mm
):
    (face,), (side,) = panel_recipe.faces(), panel_recipe.sides
    plain = face.model_copy(
        update={
            "holes": (),
            "outline": FaceRegion(corners_mm=[(-150, -110), (150, -110), (150, 110), (-150, 110)]),
        }
    )
    recipe = panel_recipe.model_copy(update={"sides": [side.model_copy(update={"faces": [plain]})]})
    box = trimesh.creation.box((300, 220, thickness_mm))
    box.export(tmp_path / "sheet.stl")
    part = clean_part(tmp_path / "sheet.stl", 3, colour, Placement(2, -1, 1), 20 - thickness_mm)
    found = locate(
        calibration, recipe, replace(part, form=FormError(bow_mm, (1, 1, 0)))
    ).table_from_part
    assert found[:2, 3] == pytest.approx((2, -1), abs=0.7)
