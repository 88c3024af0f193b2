"""Where the camera was, relative to the part, in each view of one loading."""

import numpy as np

from cell.commissioning.planning.frames import Array, carry, inverse
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe, Side
from cell.seeing.capture import Capture
from cell.seeing.placement import locate_part
from cell.seeing.views import register_view

_ENOUGH_EDGE_POINTS = 50
_STRAYED_MM = 0.75


class Poses:
    def __init__(
        self, recipe: Recipe, calibration: Calibration, side: Side, placement: Capture
    ) -> None:
        """Raises CannotInspect."""
        self._recipe, self._calibration = recipe, calibration
        faces = {face.name: face for face in side.faces}
        self._faces = {view.name: faces[view.face] for view in side.views}
        located = locate_part(calibration, placement, side.faces[0], recipe.placement, side.edges)
        self._table_from_part = located.table_from_part
        self._poses: dict[str, Array] = {}
        self._corrections: dict[str, Array] = {}
        self._doubtful: list[Capture] = []

    def add(self, capture: Capture) -> None:
        view = str(capture.view)
        self._poses[view], correction, points = self._register(capture, np.eye(4))
        if points >= _ENOUGH_EDGE_POINTS:
            self._corrections[view] = correction
        else:
            self._doubtful.append(capture)

    def cameras_from_part(self) -> dict[str, Array]:
        """A view that shows few edges starts from its nearest neighbour's correction.

        What a calibration leaves wrong is alike for cameras that stand alike.
        """
        poses = dict(self._poses)
        places_mm = {view: inverse(pose)[:3, 3] for view, pose in poses.items()}
        for capture in self._doubtful:
            view = str(capture.view)
            apart_mm = {
                other: float(np.linalg.norm(places_mm[other] - places_mm[view]))
                for other in self._corrections
            }
            start = np.eye(4)
            if apart_mm:
                start = self._corrections[min(apart_mm, key=apart_mm.__getitem__)]
            poses[view], further, _ = self._register(capture, start)
            face = self._faces[view]
            rim_mm = carry(face.pose.matrix(), np.array(face.surface().envelope.exterior.coords))
            if np.linalg.norm(carry(further, rim_mm) - rim_mm, axis=1).max() > _STRAYED_MM:
                poses[view] = poses[view] @ inverse(further)
        return poses

    def _register(self, capture: Capture, start: Array) -> tuple[Array, Array, int]:
        """The pose, the motion of the part that its edges asked for, and how many were found."""
        face = self._faces[str(capture.view)]
        placed = self._table_from_part @ start
        geometry, fit = register_view(capture, self._recipe, self._calibration, face, placed)
        pose = face.pose.matrix()
        motion = pose @ fit.motion @ inverse(pose)
        return geometry.camera_from_face @ inverse(pose), motion, int(fit.found.sum())
