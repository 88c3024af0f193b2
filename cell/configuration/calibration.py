"""Where the camera, table and LCD are, and what the lens does."""

from typing import Literal

from pydantic import Field

from cell.configuration.schema import Pose, Section

Mount = Literal["flange", "base"]


class CameraCalibration(Section):
    """OpenCV's pinhole model: x to the right, y down, z along the line of sight."""

    width_px: int = Field(ge=32, le=10_000)
    height_px: int = Field(ge=32, le=10_000)
    fx_px: float = Field(gt=10, le=100_000)
    fy_px: float = Field(gt=10, le=100_000)
    cx_px: float = Field(ge=0, le=10_000)
    cy_px: float = Field(ge=0, le=10_000)
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)
    """k1, k2, p1, p2, k3."""
    mount: Mount = "flange"
    pose: Pose


class DisplayCalibration(Section):
    """The origin is the picture's top-left corner; x runs along its rows and y down its columns."""

    width_mm: float = Field(gt=10, le=3000)
    height_mm: float = Field(gt=10, le=3000)
    mount: Mount = "flange"
    pose: Pose


class Calibration(Section):
    format_version: Literal[1] = 1
    camera: CameraCalibration
    display: DisplayCalibration | None = None
    table: Pose = Pose()
    """In the arm's base frame, at 0°. The origin is on the table top and z is its axis, upwards."""
