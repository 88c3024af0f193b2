"""One side of a part in one cell: all that its views and moves are checked against."""

import numpy as np

from cell.commissioning.planning.optics import Optics
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Placement
from cell.configuration.settings import Settings
from cell.control.paths import PathChecker, Robot, placement_extremes
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array

_FEW_ANGLES_DEG = 30


class PlanningScene:
    def __init__(
        self, settings: Settings, calibration: Calibration, shape: Mesh, placement: Placement
    ) -> None:
        self.shape = shape
        self.robot = Robot(settings, calibration)
        self.optics = Optics(calibration, settings.workspace)
        self.placements = placement_extremes(placement)
        self.clearance = PathChecker(
            self.robot, calibration, settings.workspace, shape, self.placements
        )
        self.clearance.require_room_to_turn()

    def postures(self, table_from_camera: Array, home: Array, step_deg: float) -> Array:
        """Every clear way to put the camera there, with the table at multiples of a step."""
        angles_deg = self.robot.table_angles_deg(home, step_deg)
        postures, _ = self.robot.reaching(table_from_camera, angles_deg, home)
        return np.asarray(postures[self.clearance.is_clear(postures)])

    def reachable(self, table_from_camera: Array, home: Array) -> Array:
        """For each of many poses, whether there is any such way."""
        reached = np.zeros(len(table_from_camera), bool)
        for angle_deg in self.robot.table_angles_deg(home, _FEW_ANGLES_DEG, 180):
            left = np.flatnonzero(~reached)
            postures, served = self.robot.reaching(table_from_camera[left], angle_deg, home)
            reached[left[served[self.clearance.is_clear(postures)]]] = True
        return reached
