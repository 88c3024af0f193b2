"""A load pose from which the camera finds the part, and under which the table can turn it."""

from collections.abc import Sequence

import numpy as np

from cell.commissioning.planning.errors import PlanError
from cell.commissioning.planning.frames import Array, carry, inverse, shifted
from cell.commissioning.planning.landmarks import landmarks
from cell.commissioning.planning.stage import Stage

_LEAST_IN_FRAME = 0.9
_LEAST_EDGE_MM = 15
_BACKINGS_MM = np.arange(0, 801, 50)


def choose_load_pose(stages: Sequence[Stage], usual: Array) -> Array:
    """The usual one if it serves; otherwise the same slant, aimed at the part from further off."""
    problem = _problem(stages, usual)
    if problem is None:
        return usual
    robot, usual_pose = stages[0].robot, stages[0].robot.table_from_camera(usual)
    for backing_mm in _BACKINGS_MM:
        pose = usual_pose.copy()
        pose[:3, 3] = stages[0].shape.bounds_mm.mean(axis=0)
        pose = pose @ shifted((0, 0, -2 * stages[0].optics.workspace.focus_mm - backing_mm))
        postures, _ = robot.reaching(pose[None], usual[6], usual)
        for posture in sorted(postures, key=lambda each: float(robot.move_s(usual, each))):
            if _problem(stages, posture) is None:
                return np.asarray(posture)
    raise PlanError(
        f"From the load pose {problem}, and no other pose in reach does better."
        " Lay the part another way up, or teach a load pose in the recipe given to --like"
    )


def _problem(stages: Sequence[Stage], posture: Array) -> str | None:
    for stage in stages:
        if not stage.robot.within_limits(posture):
            return "an axis is beyond its limits"
        angles_deg = stage.robot.table_angles_deg(posture, 90, 180)
        ends = (np.append(posture[:6], angle_deg) for angle_deg in angles_deg[[0, -1]])
        if conflict := stage.clearance.conflict(*ends):
            return conflict
        pose = stage.robot.table_from_camera(posture)
        spread_mm = stage.shape.vertices_mm[:: 1 + len(stage.shape.vertices_mm) // 5000]
        middle_mm = stage.shape.bounds_mm.mean(axis=0)
        inner_mm = middle_mm + _LEAST_IN_FRAME * (spread_mm - middle_mm)
        if not stage.optics.in_frame(carry(inverse(pose), inner_mm)).all():
            return "the camera does not see the whole part"
        edges = landmarks(stage, pose)
        if edges is not None:
            runs_mm = np.vstack([np.zeros((1, 3)), *(np.diff(edge, axis=0) for edge in edges)])[
                :, :2
            ]
            lengths_mm = np.maximum(np.linalg.norm(runs_mm, axis=1), 1e-9)
            if np.linalg.eigvalsh((runs_mm.T / lengths_mm) @ runs_mm)[0] < _LEAST_EDGE_MM:
                return "too few of the part's edges stand against the background to find it by"
    return None
