"""The LCD's pose, gamma and latency, in one tour over a mirror."""

from dataclasses import replace

from cell.commissioning.calibration.capture import Tour
from cell.commissioning.calibration.errors import CalibrationError, require
from cell.commissioning.calibration.fitting import pose_of
from cell.commissioning.calibration.lcd_pose import FRINGES, decode, solve_lcd_pose
from cell.commissioning.calibration.lcd_response import Photometer
from cell.commissioning.calibration.lens import require_size
from cell.commissioning.calibration.tour import varied_aims
from cell.configuration.calibration import Calibration
from cell.configuration.lights import Shot
from cell.inspection.pixels import lens_of
from cell.reports.criteria import Criterion, Report
from drivers.display.patterns import WHITE

_AIMS = varied_aims(5, tilt_deg=5, yaw_deg=15, turns_table=False)
_LAY_THE_MIRROR = "Lay a flat mirror in the middle of the table."


async def measure_lcd(tour: Tour, height_mm: float, most_mm: float) -> tuple[Calibration, Report]:
    cell, session = tour.calibration, tour.session
    if cell.display is None or session.devices.display is None:
        raise CalibrationError(
            "Add `display` to the settings, and to the calibration with its size and rough pose"
        )
    if cell.display.mount == "flange" and session.devices.arm is None:
        raise CalibrationError(
            "The LCD cannot be on an arm that the cell lacks. Write `mount: base`"
        )
    views = []
    async with tour.under_way(_LAY_THE_MIRROR, _AIMS, height_mm) as stations:
        await tour.visit(stations[0])
        response = await Photometer(tour).measure()
        for number, station in enumerate(stations, 1):
            await tour.visit(station)
            grey, _ = await tour.expose_well(Shot("white", WHITE, frozenset(), tour.exposure_us))
            require_size(lens_of(cell.camera), (grey.shape[1], grey.shape[0]))
            shots = [replace(shot, exposure_us=tour.exposure_us) for shot in FRINGES.shots()]
            frames, position = await session.expose(shots)
            flange = position.arm.base_from_flange if position.arm else None
            view = decode(f"view {number}", frames, flange, cell)
            found = f"{len(view.rays)} points on the LCD" if view else "no fringes, left out"
            tour.progress(f"{number}/{len(stations)}: {found}")
            views += [view] if view else []
    remedy = "Use a larger mirror, in the middle of the table"
    seen = require(Criterion("Views of the LCD", len(views), "", remedy, min(3, len(stations))))
    mount_from_lcd, pose = solve_lcd_pose(views, cell, height_mm, most_mm)
    found_display = {
        "pose": pose_of(mount_from_lcd),
        "gamma": response.figures["gamma"],
        "latency_s": round(response.figures["latency_s"], 3),
    }
    report = Report(
        response.figures | pose.figures,
        response.criteria + seen + pose.criteria,
        response.tiles + pose.tiles,
    )
    return cell.model_copy(
        update={"display": cell.display.model_copy(update=found_display)}
    ), report
