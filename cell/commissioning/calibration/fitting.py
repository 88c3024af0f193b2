"""What every solver needs: held-out errors, and whether poses differ."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from cell.commissioning.calibration.errors import CalibrationError
from cell.commissioning.calibration.pictures import error_tile
from cell.commissioning.calibration.sightings import Sighting
from cell.configuration.schema import Pose
from cell.geometry.transforms import separation
from cell.inspection.pixels import Bytes, Matrix
from cell.reports.criteria import Criterion

View = TypeVar("View")
Model = TypeVar("Model")

FEWEST_POSES = 6
_FOLDS = 5
_SAME_POSE_DEG = 2
_SAME_POSE_SHARE = 0.02
"""Of the board's distance from the camera."""
_MOST_TILES = 23


def pose_of(transform: Matrix) -> Pose:
    if not np.isfinite(transform).all() or np.abs(transform).max() > 5000:
        raise CalibrationError(
            "The answer is not finite, or over 5 m away. Check the board's size and the poses' unit"
        )
    rotation = Rotation.from_matrix(transform[:3, :3])
    angles_deg = rotation.as_euler("xyz", degrees=True, suppress_warnings=True)
    return Pose(
        position_mm=tuple(transform[:3, 3].round(3).tolist()),
        rotation_deg=tuple(angles_deg.round(5).tolist()),
    )


def rms(errors: Sequence[Matrix]) -> float:
    """Of each point's distance, over all views."""
    return float(np.sqrt(np.mean(np.sum(np.concatenate(errors) ** 2, axis=1))))


def held_out_errors(
    views: Sequence[View],
    fit: Callable[[list[View]], Model],
    errors: Callable[[Model, View], Matrix],
) -> list[Matrix]:
    """Each view's errors under a model that was fitted without it."""
    models = [
        fit([view for index, view in enumerate(views) if index % _FOLDS != fold])
        for fold in range(min(_FOLDS, len(views)))
    ]
    return [errors(models[index % _FOLDS], view) for index, view in enumerate(views)]


def held_out_criteria(
    names: Sequence[str], errors: Sequence[Matrix], most: float, unit: str, remedy: str
) -> list[Criterion]:
    """One bad view must not hide among many good ones."""
    worst = int(np.argmax([rms([each]) for each in errors]))
    return [
        Criterion("Held-out error", rms(errors), unit, remedy, most=most),
        Criterion(
            f"Held-out error of the worst view, {names[worst]}",
            rms([errors[worst]]),
            unit,
            "If it stands out from the others, take that view again or leave it out",
            most=2 * most,
        ),
    ]


def enough_poses(camera_from_boards: Sequence[Matrix]) -> Criterion:
    distinct: list[Matrix] = []
    for pose in camera_from_boards:
        same_mm = _SAME_POSE_SHARE * np.linalg.norm(pose[:3, 3])
        gaps = (separation(pose, other) for other in distinct)
        if all(mm > same_mm or degrees > _SAME_POSE_DEG for mm, degrees in gaps):
            distinct.append(pose)
    remedy = "Take more views of the board, each from another place and angle"
    return Criterion("Different poses", len(distinct), "", remedy, least=FEWEST_POSES)


def error_tiles(sightings: Sequence[Sighting], errors: Sequence[Matrix]) -> list[Bytes]:
    """All corners on one frame, then the views from worst to best."""
    size_px = np.array(sightings[0].size_px)
    gain = float(f"{np.clip(0.015 * size_px[0] / max(rms(errors), 1e-6), 1, 100):.1g}")
    places = [sighting.corners.pixels / size_px for sighting in sightings]
    arrows = [each * gain / size_px for each in errors]
    everywhere = np.concatenate(places)
    tiles = [error_tile("Every corner", everywhere, np.zeros_like(everywhere))]
    for index in np.argsort([-rms([each]) for each in errors])[:_MOST_TILES]:
        caption = f"{sightings[index].name}: {rms([errors[index]]):.2f} px, errors x{gain:g}"
        tiles.append(error_tile(caption, places[index], arrows[index], sightings[index].thumbnail))
    return tiles
