"""The chain from a board's corners to pixels, and fitting any of its links to what was seen."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
from scipy.optimize import least_squares

from cell.commissioning.calibration.errors import CalibrationError
from cell.commissioning.calibration.sightings import Sighting
from cell.geometry.camera import Lens
from cell.geometry.transforms import from_rotvec, planar, transform_points
from cell.inspection.pixels import Matrix

_STEPS = 29


class Unknown(Enum):
    """Its places in a step, where a rigid motion is a rotation vector and then a shift."""

    LENS = tuple(range(8))
    CAMERA = tuple(range(9, 15))
    TABLE_AXIS = (15, 16, 18, 19)
    """A turn about the axis, or a shift along it, looks like one of the board."""
    BOARD = tuple(range(21, 27))
    BOARD_ON_TABLE = (23, 24, 25)
    PRINT_SCALE = (27, 28)


@dataclass(frozen=True)
class Chain:
    lens: Lens
    mount_from_camera: Matrix
    table_from_board: Matrix
    carrier_from_table: Matrix = field(default_factory=lambda: np.eye(4))
    print_scale: Matrix = field(default_factory=lambda: np.ones(2))

    def camera_from_table(self, sighting: Sighting) -> Matrix:
        mount_from_table = sighting.mount_from_carrier @ self.carrier_from_table
        turn = planar(sighting.table_deg)
        return np.asarray(np.linalg.inv(self.mount_from_camera) @ mount_from_table @ turn)

    def errors(self, sighting: Sighting) -> Matrix:
        """Seen minus predicted, in pixels."""
        points_mm = sighting.corners.points_mm * (*self.print_scale, 1)
        seen_mm = transform_points(
            self.camera_from_table(sighting) @ self.table_from_board, points_mm
        )
        return sighting.corners.pixels - self.lens.project(seen_mm)

    def board_placed_by(self, sighting: Sighting) -> "Chain":
        camera_from_board = sighting.camera_from_board(self.lens)
        board = np.linalg.inv(self.camera_from_table(sighting)) @ camera_from_board
        return replace(self, table_from_board=board)

    def fitted(self, sightings: Sequence[Sighting], unknowns: Collection[Unknown]) -> "Chain":
        """With the least squared error over all corners."""
        free = sorted(place for unknown in unknowns for place in unknown.value)

        def after(values: Matrix) -> Chain:
            step = np.zeros(_STEPS)
            step[free] = values
            return self._stepped(step)

        def residuals(values: Matrix) -> Matrix:
            chain = after(values)
            return np.concatenate([chain.errors(sighting) for sighting in sightings]).ravel()

        start = np.zeros(len(free))
        if not np.isfinite(residuals(start)).all():
            raise CalibrationError("The answer is not finite. Check the poses")
        return after(least_squares(residuals, start, x_scale="jac", ftol=1e-6, max_nfev=40).x)

    def _stepped(self, step: Matrix) -> "Chain":
        return Chain(
            replace(self.lens, values=self.lens.values + step[:9]),
            self.mount_from_camera @ from_rotvec(step[9:12], step[12:15]),
            self.table_from_board @ from_rotvec(step[21:24], step[24:27]),
            self.carrier_from_table @ from_rotvec(step[15:18], step[18:21]),
            self.print_scale + step[27:],
        )
