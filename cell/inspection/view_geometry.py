"""Where the camera and the LCD were, relative to a face, when a view was exposed."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cell.configuration.calibration import Calibration, Mount, lens_of
from cell.configuration.faces import Face
from cell.configuration.schema import Pose
from cell.geometry.transforms import planar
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


def view_geometry(
    calibration: Calibration, capture: Capture, face: Face, table_from_part: Matrix
) -> ViewGeometry:
    """From the calibration and the positions measured during the exposure."""
    turn = planar((capture.table_deg or 0) % 360)
    base_from_face = calibration.table.matrix() @ turn @ table_from_part @ face.pose.matrix()

    def from_face(mount: Mount, pose: Pose) -> Matrix:
        if mount == "base":
            return np.asarray(np.linalg.inv(pose.matrix()) @ base_from_face, np.float64)
        if capture.base_from_flange is None or not np.isfinite(capture.base_from_flange).all():
            raise CannotInspect(
                "no_arm_pose",
                "The calibration mounts a device on the arm, but no arm pose was measured",
                "Check the arm, or set `mount: base` in the calibration",
            )
        base_from_device = capture.base_from_flange @ pose.matrix()
        return np.asarray(np.linalg.inv(base_from_device) @ base_from_face, np.float64)

    camera, display = calibration.camera, calibration.display
    screen_from_face = None
    if display is not None:
        to_fractions = np.diag([1 / display.width_mm, 1 / display.height_mm, 1, 1])
        screen_from_face = to_fractions @ from_face(display.mount, display.pose)
    return ViewGeometry(
        lens_of(camera).matrix, from_face(camera.mount, camera.pose), screen_from_face
    )
