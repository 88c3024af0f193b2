"""The lens, the camera's pose and the table's axis together, from a board lying on the table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cell.commissioning.calibration import fitting
from cell.commissioning.calibration.capture import Tour
from cell.commissioning.calibration.chain import Chain, Unknown
from cell.commissioning.calibration.errors import CalibrationError, require
from cell.commissioning.calibration.hand_eye import pose_figures, turns_about_two_axes
from cell.commissioning.calibration.lens import first_lens, lens_figures, require_size, with_lens
from cell.commissioning.calibration.sightings import Sighting
from cell.commissioning.calibration.tour import varied_aims
from cell.configuration.calibration import Calibration, Target
from cell.geometry.transforms import from_rotvec, separation
from cell.inspection.pixels import Matrix, lens_of
from cell.reports.criteria import Criterion, Report

LAY_THE_TARGET = "Lay the printed target flat in the middle of the table, square to the fixture."
_AIMS = varied_aims(18, tilt_deg=12, yaw_deg=25, turns_table=True)


async def measure_layout(tour: Tour, target: Target, most_px: float) -> tuple[Calibration, Report]:
    nominal, serial = tour.calibration, tour.session.infos["camera"].serial
    knows_lens = nominal.camera.serial == serial and {"camera", "hand-eye"} & set(nominal.measured)
    if nominal.camera.mount == "base" and not knows_lens:
        raise CalibrationError(
            "A fixed camera sees the table from one angle, which cannot give its lens. First run"
            f" `cell calibrate camera DIR --save FILE --serial {serial}`"
        )
    async with tour.under_way(LAY_THE_TARGET, _AIMS, target.height_mm) as stations:
        sightings = await tour.sight_board(stations, target.board)
    has_table = tour.session.devices.turntable is not None
    calibration, report = solve_layout(sightings, nominal, target, has_table, most_px)
    camera = calibration.camera.model_copy(update={"serial": serial})
    kept = nominal.measured if camera.mount == "base" else {}
    return calibration.model_copy(update={"camera": camera, "measured": kept}), report


def solve_layout(
    sightings: Sequence[Sighting],
    nominal: Calibration,
    target: Target,
    has_table: bool,
    most_px: float,
) -> tuple[Calibration, Report]:
    """A fixed camera keeps its lens and pose, and the table is placed relative to it."""
    lens, unknowns = lens_of(nominal.camera), [Unknown.BOARD]
    criteria: list[Criterion] = []
    if nominal.camera.mount == "flange":
        lens, criteria = first_lens(sightings)
        criteria += require(turns_about_two_axes(sightings))
        # The arm's moves are a better ruler than a printer.
        unknowns += [Unknown.LENS, Unknown.CAMERA, Unknown.PRINT_SCALE]
    require_size(lens, sightings[0].size_px)
    if has_table:
        criteria += require(*_table_turned(sightings))
        unknowns.append(Unknown.TABLE_AXIS)
    first = Chain(lens, nominal.camera.pose.matrix(), np.eye(4), nominal.table.matrix())
    chain = first.board_placed_by(sightings[0]).fitted(sightings, unknowns)
    fitted = errors = [chain.errors(sighting) for sighting in sightings]
    remedy = (
        "Check that the target lies flat and cannot slide, that the camera is tight, and the"
        " table's direction and degrees per turn"
    )
    figures = {"rms_px": fitting.rms(fitted), "views": len(sightings)}
    if len(sightings) > 1:
        errors = fitting.held_out_errors(
            sightings, lambda some: chain.fitted(some, unknowns), Chain.errors
        )
        names = [sighting.name for sighting in sightings]
        criteria += fitting.held_out_criteria(names, errors, most_px, " px", remedy)
        figures["held_out_px"] = fitting.rms(errors)
    else:
        criteria.append(Criterion("Error", figures["rms_px"], " px", remedy, most=most_px))

    table = _table_frame(chain, target.height_mm, has_table)
    criteria += _plausible(chain, unknowns, table, nominal)
    figures |= lens_figures(chain.lens) | pose_figures("camera_", chain.mount_from_camera)
    figures |= pose_figures("table_", table)
    report = Report(figures, criteria, fitting.error_tiles(sightings, errors))
    if not report.passed:
        return nominal, report
    camera = with_lens(nominal.camera, chain.lens)
    found = {
        "camera": camera.model_copy(update={"pose": fitting.pose_of(chain.mount_from_camera)}),
        "table": fitting.pose_of(table),
        "target": target.model_copy(
            update={"print_scale": tuple(chain.print_scale.round(6).tolist())}
        ),
    }
    return nominal.model_copy(update=found), report


def _table_turned(sightings: Sequence[Sighting]) -> list[Criterion]:
    angles_deg = np.unique(np.rint([sighting.table_deg for sighting in sightings]) % 360)
    span_deg = 360 - np.diff(angles_deg, append=angles_deg[0] + 360).max()
    remedy = "The board must be seen at more angles of the table"
    return [
        Criterion("Table angles", len(angles_deg), "", remedy, least=4),
        Criterion("Range of table angles", span_deg, "°", remedy, least=90),
    ]


def _table_frame(chain: Chain, height_mm: float, has_table: bool) -> Matrix:
    """The axis fixes four freedoms. The board gives the other two: the x direction and the top."""
    board = chain.table_from_board
    if not has_table:
        chain = replace(chain, carrier_from_table=chain.carrier_from_table @ board)
        board = np.eye(4)
    turn_rad = np.array([0, 0, np.arctan2(board[1, 0], board[0, 0])])
    return chain.carrier_from_table @ from_rotvec(
        turn_rad, np.array([0, 0, board[2, 3] - height_mm])
    )


def _plausible(
    chain: Chain, unknowns: Collection[Unknown], table: Matrix, nominal: Calibration
) -> Iterator[Criterion]:
    """A fit can be good and the set-up wrong."""
    if Unknown.PRINT_SCALE in unknowns:
        error = np.abs(chain.print_scale - 1).max()
        remedy = "Print at actual size, not fitted to the page, and check --square-mm"
        yield Criterion("Error of the print's scale", 100 * error, "%", remedy, most=1)
    if Unknown.TABLE_AXIS in unknowns:
        tilt_deg = np.degrees(np.arccos(np.clip(chain.table_from_board[2, 2], -1, 1)))
        remedy = "Lay it flat, or level the table top"
        yield Criterion("Tilt of the target on the table", tilt_deg, "°", remedy, most=0.5)
    shift_mm, turn_deg = separation(nominal.table.matrix(), table)
    remedy = "Lay the target with its arrow along the fixture's +x, or correct `table` in the file"
    yield Criterion("Turn of the table from the file's", turn_deg, "°", remedy, most=10)
    remedy = "Check --height-mm, or correct `table` in the file"
    yield Criterion("Shift of the table from the file's", shift_mm, " mm", remedy, most=50)
