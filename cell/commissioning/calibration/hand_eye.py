"""Where the camera is: on the flange, or in the base frame if the arm carries the board."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from cell.commissioning.calibration import fitting
from cell.commissioning.calibration.chain import Chain, Unknown
from cell.commissioning.calibration.errors import CalibrationError, require
from cell.commissioning.calibration.lens import first_lens, lens_figures, require_size
from cell.commissioning.calibration.sightings import Sighting
from cell.configuration.calibration import Mount
from cell.geometry.camera import Lens
from cell.inspection.pixels import Matrix
from cell.reports.criteria import Criterion, Report

_POSE_NAMES = ("x_mm", "y_mm", "z_mm", "rx_deg", "ry_deg", "rz_deg")


def calibrate_hand_eye(
    sightings: Sequence[Sighting],
    base_from_flanges: Mapping[str, Matrix],
    mount: Mount,
    lens: Lens | None,
    most_px: float,
) -> tuple[Chain, Report]:
    """Poses go by the sightings' names. Without `lens`, that is solved too."""
    poses = [base_from_flanges[sighting.name] for sighting in sightings]
    sightings = [
        replace(sighting, mount_from_carrier=pose if mount == "base" else np.linalg.inv(pose))
        for sighting, pose in zip(sightings, poses, strict=True)
    ]
    unknowns = [Unknown.CAMERA, Unknown.BOARD]
    if lens is None:
        lens, criteria = first_lens(sightings)
        unknowns.append(Unknown.LENS)
    else:
        require_size(lens, sightings[0].size_px)
        criteria = require(fitting.enough_poses([s.camera_from_board(lens) for s in sightings]))
    criteria += require(turns_about_two_axes(sightings))
    chain = _closed_form(sightings, lens).fitted(sightings, unknowns)
    errors = fitting.held_out_errors(
        sightings, lambda some: chain.fitted(some, unknowns), Chain.errors
    )
    remedy = (
        f"Check that the camera is on the {mount} (--mount), the square's size, and that each"
        " row gives the flange's pose in the base frame for its own photograph"
    )
    names = [sighting.name for sighting in sightings]
    criteria += fitting.held_out_criteria(names, errors, most_px, " px", remedy)
    figures = pose_figures("", chain.mount_from_camera) | lens_figures(chain.lens)
    figures |= {
        "rms_px": fitting.rms([chain.errors(sighting) for sighting in sightings]),
        "held_out_px": fitting.rms(errors),
        "views": len(sightings),
    }
    return chain, Report(figures, criteria, fitting.error_tiles(sightings, errors))


def turns_about_two_axes(sightings: Sequence[Sighting]) -> Criterion:
    """Turns about one axis alone leave the camera's place along that axis unknown."""
    rotations = Rotation.from_matrix([s.mount_from_carrier[:3, :3] for s in sightings])
    turns_deg = (rotations * rotations.mean().inv()).as_rotvec(degrees=True)
    second_deg = np.linalg.svd(turns_deg, compute_uv=False)[1] / np.sqrt(len(sightings))
    remedy = "Turn the wrist by 15° or more about two different axes"
    return Criterion("Spread of the wrist's turns about a second axis", second_deg, "°", remedy, 3)


def pose_figures(prefix: str, transform: Matrix) -> dict[str, float]:
    pose = fitting.pose_of(transform)
    values = (*pose.position_mm, *pose.rotation_deg)
    return {prefix + name: value for name, value in zip(_POSE_NAMES, values, strict=True)}


def _closed_form(sightings: Sequence[Sighting], lens: Lens) -> Chain:
    """Park and Martin's solution, as a start for the least squares."""
    hands = [np.linalg.inv(sighting.mount_from_carrier) for sighting in sightings]
    eyes = [sighting.camera_from_board(lens) for sighting in sightings]
    camera = np.eye(4)
    camera[:3, :3], camera[:3, 3:] = cv2.calibrateHandEye(
        [hand[:3, :3] for hand in hands],
        [hand[:3, 3] for hand in hands],
        [eye[:3, :3] for eye in eyes],
        [eye[:3, 3] for eye in eyes],
        method=cv2.CALIB_HAND_EYE_PARK,
    )
    if not np.isfinite(camera).all() or np.linalg.det(camera) < 0.5:
        raise CalibrationError(
            "No finite camera pose fits these poses. Check --mount, and that each row gives the"
            " flange's pose in the base frame for its own photograph"
        )
    return Chain(lens, camera, np.eye(4)).board_placed_by(sightings[0])
