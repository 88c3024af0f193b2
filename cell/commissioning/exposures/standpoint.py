"""Where the head stands, and where the part should then lie in the frame."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cell.configuration.calibration import Calibration, lens_of
from cell.configuration.recipe import Position, Recipe
from cell.configuration.surface import mesh_of
from cell.control.camera_loan import StillCamera
from cell.control.motion import AxisStates
from cell.geometry.camera import Lens
from cell.geometry.transforms import Array
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.pixels import Mask, Window
from cell.inspection.view_geometry import viewpoint_of

STEP_PX = 4
LATTICE: Window = (slice(None, None, STEP_PX),) * 2
_NEAR_DEG = 5
"""On every joint. That near to a pose, the light on the part is much the same."""
_STILL_DEG = 0.5


@dataclass(frozen=True)
class PartInFrame:
    """On the frame's `LATTICE`, for a part that lies exactly in place."""

    frame_shape: tuple[int, int]
    on_part: Mask
    mirrors_lcd: Mask
    distance_mm: float | None
    """The median, along the camera's axis. None if the part is out of sight."""


@dataclass(frozen=True)
class Standpoint:
    position: Position | None
    """None while an axis moves, or does not answer."""
    at_load_pose: bool = False
    view: str | None = None
    """One that the head stands at, or near, whatever the table's angle."""
    part: PartInFrame | None = None
    """None for plain photographs, and where an axis does not know its position."""

    @property
    def in_words(self) -> str:
        if self.position is None:
            return "The head's position is not known"
        if self.view:
            return f"At or near view {self.view}"
        return "At the load pose" if self.at_load_pose else "At neither a view nor the load pose"

    def is_same_as(self, other: "Standpoint") -> bool:
        if self.position is None or other.position is None:
            return False
        apart_deg = (each(self.position, other.position) for each in (_arm_deg, _table_deg))
        return max(apart_deg) < _STILL_DEG


async def find_standpoint(
    camera: StillCamera, recipe: Recipe, calibration: Calibration | None
) -> Standpoint:
    return await asyncio.to_thread(standpoint_of, recipe, calibration, await camera.axes())


def standpoint_of(
    recipe: Recipe, calibration: Calibration | None, axes: AxisStates | None
) -> Standpoint:
    if axes is None or axes.moving:
        return Standpoint(None)
    here = axes.position
    views = [(side, view) for side in recipe.sides for view in side.views]
    side, view = min(views, key=lambda pair: (_arm_deg(pair[1], here), _table_deg(pair[1], here)))
    at_view, at_load_pose = (_arm_deg(each, here) <= _NEAR_DEG for each in (view, recipe.load_pose))
    if at_load_pose or not at_view:
        side = recipe.sides[0]
    flange = axes.arm.base_from_flange if axes.arm else None
    taught = view if at_view else recipe.load_pose if at_load_pose else None
    if flange is None and taught and taught.flange:
        flange = taught.flange.matrix()
    part = None
    if axes.table is None or axes.table.homed:
        part = part_in_frame(
            recipe, calibration, Capture(side.name, None, {}, flange, here.table_deg)
        )
    return Standpoint(here, at_load_pose, view.name if at_view else None, part)


def part_in_frame(
    recipe: Recipe, calibration: Calibration | None, capture: Capture
) -> PartInFrame | None:
    """From the capture's side and positions alone, so that no frame is too dark or too bright."""
    side = next(each for each in recipe.sides if each.name == capture.side)
    if calibration is None or not side.has_geometry:
        return None
    try:
        viewpoint = viewpoint_of(calibration, capture, np.eye(4))
    except CannotInspect:
        return None
    lens, mesh = lens_of(calibration.camera), mesh_of(recipe, side)
    rays = viewpoint.rays(_undistorted_lattice(lens))
    triangles, depths_mm = mesh.cast(viewpoint.camera_mm, rays)
    on_part = triangles >= 0
    mirrors_lcd = np.zeros_like(on_part)
    if viewpoint.lcd_from_part is not None:
        points_mm = viewpoint.camera_mm + rays[on_part] * depths_mm[on_part, None]
        lcd_mm, away_mm = viewpoint.mirrored(points_mm, mesh.normals[triangles[on_part]])
        on_lcd = (lcd_mm > 0) & (lcd_mm < viewpoint.lcd_size_mm)
        mirrors_lcd[on_part] = (away_mm > 0) & on_lcd.all(axis=-1)
    distance_mm = float(np.median(depths_mm[on_part])) if on_part.any() else None
    return PartInFrame(lens.shape, on_part, mirrors_lcd, distance_mm)


@lru_cache(maxsize=2)
def _undistorted_lattice(lens: Lens) -> Array:
    raw = np.dstack(list(np.indices(lens.shape, np.float32)[::-1]))[LATTICE]
    return np.asarray(lens.rays(raw.reshape(-1, 2)) @ lens.matrix[:2].T).reshape(raw.shape)


def _arm_deg(target: Position, here: Position) -> float:
    if target.joints_deg and here.joints_deg:
        return float(np.abs(np.subtract(target.joints_deg, here.joints_deg)).max())
    return 0 if target.arm_position == here.arm_position else np.inf


def _table_deg(target: Position, here: Position) -> float:
    return abs((target.table_deg or 0) - (here.table_deg or 0))
