"""The camera model: OpenCV's pinhole, with radial and tangential distortion."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cell.geometry.transforms import Array, from_rotvec

_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 0.005)
"""OpenCV's own five rounds leave pixels of error in the corners of a wide lens."""
_UNRELIABLE_BORDER_PX = 3
"""Left by demosaicing."""


@dataclass(frozen=True, eq=False)
class Lens:
    """Pixels are (x, y). An undistorted image is that of an ideal pinhole with the same matrix."""

    size_px: tuple[int, int]
    """Width and height."""
    values: Array
    """fx, fy, cx, cy, k1, k2, p1, p2, k3."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.size_px[::-1]

    @property
    def whole(self) -> tuple[slice, slice]:
        return slice(0, self.size_px[1]), slice(0, self.size_px[0])

    @cached_property
    def matrix(self) -> Array:
        fx, fy, cx, cy = self.values[:4]
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    def project(self, points_mm: Array) -> Array:
        """From the camera's coordinates to raw pixels. OpenCV's would add a costly Jacobian."""
        k1, k2, p1, p2, k3 = self.values[4:]
        x, y = (points_mm[:, :2] / points_mm[:, 2:]).T
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
        bent_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        bent_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.asarray(np.column_stack([bent_x, bent_y]) * self.values[:2] + self.values[2:4])

    def rays(self, pixels: Array) -> Array:
        """The directions (x, y, 1) that raw pixels see."""
        ideal = cv2.undistortPoints(
            pixels[:, None], self.matrix, self.values[4:], criteria=_CONVERGED
        )
        return np.column_stack([ideal.reshape(-1, 2), np.ones(len(pixels), pixels.dtype)])

    @cached_property
    def pixel_rays(self) -> Array:
        """The ray of every raw pixel, as an image."""
        pixels = np.dstack(list(np.indices(self.shape, np.float32)[::-1])).reshape(-1, 2)
        return self.rays(pixels).reshape(*self.shape, 3)

    def camera_from_points(self, points_mm: Array, pixels: Array) -> Array:
        """The pose in which these points are seen at these raw pixels."""
        given = (points_mm, pixels, self.matrix, self.values[4:])
        _, turn_rad, shift_mm = cv2.solvePnP(*given, flags=cv2.SOLVEPNP_SQPNP)
        return from_rotvec(*cv2.solvePnPRefineLM(*given, turn_rad, shift_mm))

    def undistort(self, image: Array, window: tuple[slice, slice]) -> Array:
        """One window of the undistorted image. Its slices may have steps."""
        x, y = self._raw_pixels
        return cv2.remap(
            image, x[window], y[window], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )

    @cached_property
    def in_frame(self) -> Array:
        """A mask of the undistorted pixels that come from reliable raw ones."""
        across, down = (
            np.abs(raw - size / 2) < size / 2 - _UNRELIABLE_BORDER_PX
            for raw, size in zip(self._raw_pixels, self.size_px, strict=True)
        )
        return np.asarray(across & down)

    @cached_property
    def _raw_pixels(self) -> tuple[Array, Array]:
        """For each undistorted pixel, its x and its y in the raw frame."""
        return cv2.initUndistortRectifyMap(
            self.matrix, self.values[4:], np.eye(3), self.matrix, self.size_px, cv2.CV_32FC1
        )
