"""Writes a capture's template: what to photograph, from where, and under which light."""

import json
import math
from pathlib import Path

import numpy as np

from cell.commissioning.captures.plan import DESCRIPTION, FORMAT_VERSION, CapturePlan, Stop
from cell.configuration.calibration import CameraCalibration, DisplayCalibration
from cell.geometry.transforms import Array, inverse, planar
from cell.records.png import encode_png
from drivers.camera.interface import PixelFormat
from drivers.device import Provenance
from drivers.display.patterns import Pattern, Uniform, pixel_values
from models.data.images import DataError

_CAMERA_KEYS = {"width_px", "height_px", "fx_px", "fy_px", "cx_px", "cy_px", "distortion"}
_PLACEMENT = "placement"


def write_template(plan: CapturePlan, folder: Path) -> None:
    """Raises DataError, and replaces no file with a different one."""
    files = _lcd_pictures(plan) | {DESCRIPTION: json.dumps(_description(plan), indent=1).encode()}
    try:
        for name, content in files.items():
            if (folder / name).exists() and not _holds(folder / name, content):
                raise DataError(f"{folder / name} would be replaced. Name a new folder for --out")
        for stop in plan.stops():
            (folder / _folder_of(stop)).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise DataError(f"cannot write {error.filename or folder}: {error.strerror}") from error


def _holds(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content


def _description(plan: CapturePlan) -> dict[str, object]:
    camera = plan.calibration.camera if plan.calibration else None
    lcd = _measured_lcd(plan)
    return {
        "format_version": FORMAT_VERSION,
        "pixel_format": getattr(plan.settings.camera, "pixel_format", None)
        or (PixelFormat.BAYER_RG8 if camera else PixelFormat.RGB8),
        "provenance": Provenance.SIMULATED,
        "camera": camera.model_dump(include=_CAMERA_KEYS) if camera else None,
        "lcd": lcd.model_dump(include={"width_mm", "height_mm"}) if lcd else None,
        "stops": [
            {
                "side": stop.side,
                "view": stop.view,
                "joints_deg": stop.station.joints_deg,
                "table_deg": stop.station.table_deg,
                "part_from_camera": _rows(_part_from_device(plan, stop, camera)),
                "part_from_lcd": _rows(_part_from_device(plan, stop, lcd)),
                "part_from_table": _rows(plan.part_from_table.get(stop.side)),
                "shots": [
                    {
                        "name": shot.name,
                        "file": f"{_folder_of(stop)}/{shot.name}.png",
                        "exposure_us": shot.exposure_us,
                        "lamps": sorted(shot.lamps),
                        "lcd": _file_of(shot.pattern) if plan.settings.display else None,
                    }
                    for shot in stop.shots
                ],
            }
            for stop in plan.stops()
        ],
    }


def _measured_lcd(plan: CapturePlan) -> DisplayCalibration | None:
    return plan.calibration.display if plan.calibration and plan.settings.display else None


def _part_from_device(
    plan: CapturePlan, stop: Stop, device: CameraCalibration | DisplayCalibration | None
) -> Array | None:
    if device is None or plan.calibration is None or stop.side not in plan.part_from_table:
        return None
    base_from_mount = plan.base_from_flange(stop.station) if device.mount == "flange" else np.eye(4)
    assert base_from_mount is not None  # `load_plan` refuses a flange without an arm.
    base_from_device = base_from_mount @ device.pose.matrix()
    base_from_table = plan.calibration.table.matrix() @ planar(stop.station.table_deg or 0)
    return np.asarray(plan.part_from_table[stop.side] @ inverse(base_from_table) @ base_from_device)


def _rows(pose: Array | None) -> object:
    return None if pose is None else (pose.round(12) + 0.0).tolist()


def _folder_of(stop: Stop) -> str:
    # No name holds a dot, so a view that is itself named placement gets a folder of its own.
    suffix = ".view" if stop.view and stop.view.casefold() == _PLACEMENT else ""
    return f"{stop.side}/{stop.view or _PLACEMENT}{suffix}"


def _file_of(pattern: Pattern) -> str:
    if isinstance(pattern, Uniform):
        return f"lcd/{'white' if pattern.level else 'black'}.png"
    return f"lcd/{pattern.axis}-{pattern.periods:.15g}-{math.degrees(pattern.phase_rad):.4g}.png"


def _lcd_pictures(plan: CapturePlan) -> dict[str, bytes]:
    display, measured = plan.settings.display, _measured_lcd(plan)
    if display is None:
        return {}
    gamma = (measured.gamma if measured else None) or display.gamma
    patterns = dict.fromkeys(shot.pattern for stop in plan.stops() for shot in stop.shots)
    return {
        _file_of(pattern): encode_png(pixel_values(pattern, *display.resolution_px, gamma))
        for pattern in patterns
    }
