"""Where the camera, table and LCD are, what the lens does, and how all that was measured."""

import hashlib
import json
from functools import cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, ModelWrapValidatorHandler, model_validator

from cell.configuration.schema import Pose, Section
from cell.geometry.camera import Lens
from models.data.images import MAX_MEGAPIXELS

Mount = Literal["flange", "base"]
Step = Literal["camera", "hand-eye", "cell", "lcd"]
"""The `cell calibrate` commands that measure something."""


class CameraCalibration(Section):
    """OpenCV's pinhole model: x to the right, y down, z along the line of sight."""

    serial: str | None = Field(default=None, min_length=1, max_length=128)
    """The camera that was measured. Any other is refused."""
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

    @model_validator(mode="after")
    def _frames_fit(self) -> Self:
        if self.width_px * self.height_px > MAX_MEGAPIXELS * 1e6:
            raise ValueError(f"frames may have {MAX_MEGAPIXELS} megapixels at most")
        return self


class DisplayCalibration(Section):
    """The origin is the picture's top-left corner; x runs along its rows and y down its columns."""

    width_mm: float = Field(gt=10, le=3000)
    height_mm: float = Field(gt=10, le=3000)
    mount: Mount = "flange"
    pose: Pose
    gamma: float | None = Field(default=None, ge=1, le=3.5)
    """Takes the place of the setting `display.gamma`."""
    latency_s: float | None = Field(default=None, ge=0, le=2)
    """The setting `display.settle_s` is raised to this."""


class Board(Section):
    """A ChArUco board: a chessboard with a numbered marker in each white square."""

    columns: int = Field(default=17, ge=3, le=60)
    rows: int = Field(default=11, ge=3, le=60)
    """Like `columns`, counted in squares."""
    square_mm: float = Field(default=16, ge=1, le=500)
    marker_mm: float = Field(default=11, ge=0.5, le=500)
    dictionary: str = Field(default="DICT_4X4_250", max_length=32)

    @model_validator(mode="after")
    def _marker_fits(self) -> Self:
        if self.marker_mm > 0.9 * self.square_mm:
            raise ValueError("a marker can be at most 0.9 of a square's side")
        return self


class CalibrationTarget(Section):
    """The board that the cell was calibrated with, which the quick check needs again."""

    board: Board
    height_mm: float = Field(ge=0, le=1000)
    """Of its face above the table top."""
    print_scale: tuple[float, float] = (1, 1)


class MeasuredStep(Section):
    time: AwareDatetime
    figures: dict[str, float]


class Calibration(Section):
    format_version: Literal[1] = 1
    revision: int = Field(default=0, ge=0)
    """Counts the saved measurements. At 0 the figures are nominal."""
    camera: CameraCalibration
    display: DisplayCalibration | None = None
    table: Pose = Pose()
    """In the arm's base frame, at 0°. The origin is on the table top and z is its axis, upwards."""
    target: CalibrationTarget | None = None
    measured: dict[Step, MeasuredStep] = Field(default={})
    """The steps whose results still stand."""

    def checksum(self) -> str:
        """Of the values, so that comments, layout and keys that a release adds do not count."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    @model_validator(mode="wrap")
    @classmethod
    def _is_as_saved(cls, content: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """The checksum belongs to the file, and is no part of the calibration or of its hash."""
        if not (isinstance(content, dict) and "checksum" in content):
            return validate(content)
        calibration = validate({key: value for key, value in content.items() if key != "checksum"})
        if calibration.checksum() != content["checksum"]:
            raise ValueError(
                "a value has changed since `cell calibrate` saved this file, for its checksum"
                " does not match. Get it back with `cell calibrate history` and `restore`"
            )
        return calibration


@cache
def lens_of(camera: CameraCalibration) -> Lens:
    """Cached, because a lens keeps its undistortion maps."""
    values = (camera.fx_px, camera.fy_px, camera.cx_px, camera.cy_px, *camera.distortion)
    return Lens((camera.width_px, camera.height_px), np.array(values, float))
