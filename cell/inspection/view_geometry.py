"""Where the camera and the LCD were, relative to a face, when a view was exposed."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cell.configuration.calibration import Calibration, Mount, lens_of
from cell.configuration.faces import Face
from cell.configuration.schema import Pose
from cell.geometry.transforms import planar
from cell.geometry.view_map import Viewpoint
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.pixels import Matrix, project

_PLANE = [0, 1, 3]  # The columns of a pose that act on points with z = 0.


@dataclass(frozen=True)
class ViewGeometry:
    camera_matrix: Matrix
    camera_from_face: Matrix
    screen_from_face: Matrix | None
    """x and y come out as fractions of the LCD's picture; z is the distance from it."""

    @property
    def view_from_face(self) -> Matrix:
        """The homography from millimetres on the face to undistorted pixels."""
        return self.camera_matrix @ self.camera_from_face[:3, _PLANE]

    @property
    def camera_mm(self) -> Matrix:
        return np.asarray(np.linalg.inv(self.camera_from_face)[:3, 3], np.float64)

    def moved(self, motion: Matrix) -> "ViewGeometry":
        """The same view, had the face been moved within its own plane."""
        screen = None if self.screen_from_face is None else self.screen_from_face @ motion
        return replace(
            self, camera_from_face=self.camera_from_face @ motion, screen_from_face=screen
        )

    def mirrored(self, pixels: Matrix, slope: tuple[float, float] = (0, 0)) -> Matrix:
        """The screen fractions that pixels see in a surface of this slope (∂z/∂x, ∂z/∂y)."""
        if self.screen_from_face is None:
            raise ValueError("fringes need the LCD's pose in the calibration")
        on_face = project(np.linalg.inv(self.view_from_face), pixels)
        points = np.concatenate([on_face, np.zeros_like(on_face[..., :1])], axis=-1)
        normal = np.array([-slope[0], -slope[1], 1]) / np.hypot(np.hypot(*slope), 1)
        incoming = points - self.camera_mm
        outgoing = incoming - 2 * (incoming @ normal)[..., None] * normal
        start = points @ self.screen_from_face[:3, :3].T + self.screen_from_face[:3, 3]
        heading = outgoing @ self.screen_from_face[:3, :3].T
        return np.asarray(start[..., :2] - heading[..., :2] * start[..., 2:] / heading[..., 2:])

    def slope_per_screen(self, pixels: Matrix) -> Matrix:
        """For each pixel, the 2×2 matrix from a reflection's shift to the slope that causes it."""
        flat, tilt = self.mirrored(pixels), 1e-4
        shifts = [(self.mirrored(pixels, slope) - flat) / tilt for slope in ((tilt, 0), (0, tilt))]
        return np.asarray(np.linalg.inv(np.stack(shifts, axis=-1)), np.float64)

    def px_per_mm(self, pixels: Matrix) -> Matrix:
        """For each pixel, the 2×2 matrix from a step on the face to a step in the view."""
        on_face = project(np.linalg.inv(self.view_from_face), pixels)
        steps = [project(self.view_from_face, on_face + step) - pixels for step in np.eye(2)]
        return np.stack(steps, axis=-1)

    def screen_from_view(self, shape: tuple[int, ...]) -> Matrix:
        """A flat mirror shows the LCD through a homography, which four points fix."""
        corners = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * (shape[1], shape[0])
        seen = self.mirrored(corners)
        return np.asarray(
            cv2.getPerspectiveTransform(corners.astype(np.float32), seen.astype(np.float32)),
            np.float64,
        )


def viewpoint_of(calibration: Calibration, capture: Capture, table_from_part: Matrix) -> Viewpoint:
    """From the calibration and the positions measured during the exposure."""
    turn = planar((capture.table_deg or 0) % 360)
    base_from_part = calibration.table.matrix() @ turn @ table_from_part

    def from_part(mount: Mount, pose: Pose) -> Matrix:
        if mount == "base":
            return np.asarray(np.linalg.inv(pose.matrix()) @ base_from_part, np.float64)
        if capture.base_from_flange is None or not np.isfinite(capture.base_from_flange).all():
            raise CannotInspect(
                "no_arm_pose",
                "The calibration mounts a device on the arm, but no arm pose was measured",
                "Check the arm, or set `mount: base` in the calibration",
            )
        base_from_device = capture.base_from_flange @ pose.matrix()
        return np.asarray(np.linalg.inv(base_from_device) @ base_from_part, np.float64)

    camera, display = calibration.camera, calibration.display
    viewpoint = Viewpoint(lens_of(camera).matrix, from_part(camera.mount, camera.pose))
    if display is None:
        return viewpoint
    size_mm = (display.width_mm, display.height_mm)
    return replace(
        viewpoint, lcd_from_part=from_part(display.mount, display.pose), lcd_size_mm=size_mm
    )


def geometry_of(viewpoint: Viewpoint, face: Face) -> ViewGeometry:
    on_face, screen_from_face = viewpoint.moved(face.pose.matrix()), None
    if on_face.lcd_from_part is not None:
        width_mm, height_mm = viewpoint.lcd_size_mm
        screen_from_face = np.diag([1 / width_mm, 1 / height_mm, 1, 1]) @ on_face.lcd_from_part
    return ViewGeometry(viewpoint.camera_matrix, on_face.camera_from_part, screen_from_face)


def view_geometry(
    calibration: Calibration, capture: Capture, face: Face, table_from_part: Matrix
) -> ViewGeometry:
    return geometry_of(viewpoint_of(calibration, capture, table_from_part), face)
