"""Whether the calibration still holds: a few views of the board must agree on where it lies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cell.commissioning.calibration import fitting
from cell.commissioning.calibration.capture import Tour
from cell.commissioning.calibration.chain import Chain, Unknown
from cell.commissioning.calibration.errors import CalibrationError
from cell.commissioning.calibration.layout import LAY_THE_TARGET
from cell.commissioning.calibration.lens import require_size
from cell.commissioning.calibration.sightings import Sighting
from cell.commissioning.calibration.tour import Aim
from cell.configuration.calibration import Calibration, Target
from cell.configuration.recipe import Position
from cell.geometry.transforms import from_rotvec
from cell.inspection.pixels import lens_of
from cell.reports.criteria import Criterion, Report

_AIMS = [Aim((0, 0), 0, 1, (0.35 * (-1) ** n, 0), 90 * n) for n in range(4)]
"""Off centre, or a camera turned about its own axis would look like a turned target."""
_FEWEST_STATIONS, _LEAST_SPAN_DEG = 3, 45
_REMEDY = (
    "If the target lay as it did for the calibration, the camera, lens or table has moved. Tighten"
    " it, calibrate again, and review the parts passed since the last good check"
)


def calibrated_target(calibration: Calibration) -> Target:
    if calibration.target is None or "cell" not in calibration.measured:
        raise CalibrationError("The cell has not been calibrated. First run `cell calibrate cell`")
    return calibration.target


async def check_calibration(tour: Tour, most_px: float) -> Report:
    target = calibrated_target(tour.calibration)
    if tour.taught:
        _require_variety(tour.taught)
    async with tour.under_way(LAY_THE_TARGET, _AIMS, target.height_mm) as stations:
        sightings = await tour.sight_board(stations, target.board)
    return judge_sightings(sightings, len(stations), tour.calibration, most_px)


def _require_variety(stations: Sequence[Position]) -> None:
    """From one place, a knocked camera looks like a target that lies elsewhere."""
    spans_deg = [
        np.ptp(angles_deg, axis=0).max()
        for axis in ("joints_deg", "table_deg")
        if (angles_deg := [deg for each in stations if (deg := getattr(each, axis)) is not None])
    ]
    if len(set(stations)) < _FEWEST_STATIONS or max(spans_deg, default=0) < _LEAST_SPAN_DEG:
        raise CalibrationError(
            f"The check needs {_FEWEST_STATIONS} different stations, between which the table or a"
            f" joint turns by {_LEAST_SPAN_DEG}° or more. Add some to --stations"
        )


def judge_sightings(
    sightings: Sequence[Sighting], expected: int, calibration: Calibration, most_px: float
) -> Report:
    """Only the board's place on the table is fitted; everything else is as calibrated."""
    target, lens = calibrated_target(calibration), lens_of(calibration.camera)
    require_size(lens, sightings[0].size_px)
    chain = Chain(
        lens,
        calibration.camera.pose.matrix(),
        np.eye(4),
        calibration.table.matrix(),
        np.array(target.print_scale),
    )
    rough = chain.board_placed_by(sightings[0]).table_from_board
    turn_rad = np.array([0, 0, np.arctan2(rough[1, 0], rough[0, 0])])
    flat = from_rotvec(turn_rad, np.append(rough[:2, 3], target.height_mm))
    chain = replace(chain, table_from_board=flat).fitted(sightings, [Unknown.BOARD_ON_TABLE])
    errors = [chain.errors(sighting) for sighting in sightings]
    worst_px = max(fitting.rms([each]) for each in errors)
    criteria = [
        Criterion("Views that show the board", len(sightings), "", _REMEDY, least=expected),
        Criterion("Error of the worst view", worst_px, " px", _REMEDY, most=most_px),
    ]
    figures = {"rms_px": fitting.rms(errors), "worst_view_px": worst_px, "views": len(sightings)}
    return Report(figures, criteria, fitting.error_tiles(sightings, errors))
