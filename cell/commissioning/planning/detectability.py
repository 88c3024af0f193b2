"""The smallest flaws that the optics resolve. How often the models find them is for trials."""

import math
from collections.abc import Iterator

from cell.commissioning.planning.optics import Optics
from cell.configuration.faces import Face, Limits
from cell.configuration.workspace import WorkspaceSettings
from cell.control.paths import PlanError

_PIXELS_NEEDED = {"scratch_length_mm": 8, "lack_of_paint_width_mm": 2}
_COARSEST_PIXEL_MM = 0.55
"""Inspection drops pixels over 0.625 mm."""
_WIDEST_DENT_MM = 15
_BOWL_SLOPE = 1.72
"""A bowl's steepest slope, over its depth per radius."""
_SLOPE_OVER_WAVINESS = 3


def zones_of(face: Face) -> Iterator[tuple[str, Limits]]:
    """The face's own limits, then each zone's."""
    yield face.name, face.limits
    yield from ((f"{face.name}/{zone.name}", zone.limits) for zone in face.zones if zone.limits)


def smallest_flaws(pixel_mm: float, workspace: WorkspaceSettings, measures_depth: bool) -> Limits:
    """Zero for dents where no light measures them."""
    sizes = {name: math.ceil(100 * px * pixel_mm) / 100 for name, px in _PIXELS_NEEDED.items()}
    return Limits(dent_depth_um=_shallowest_dent_um(workspace) * measures_depth, **sizes)


def coarsest_pixel_mm(face: Face, optics: Optics) -> float:
    """What the strictest limit on the face allows. Refuses one that the optics cannot meet."""
    workspace, coarsest_mm = optics.workspace, _COARSEST_PIXEL_MM
    for zone, limits in zones_of(face):
        if 0 < limits.dent_depth_um < _shallowest_dent_um(workspace):
            raise PlanError(
                f"{zone}: dents under {_shallowest_dent_um(workspace):g} µm are lost in paint that"
                f" waves by {workspace.waviness_mrad:g} mrad, at any lens or distance. Raise"
                f" dent_depth_um from {limits.dent_depth_um:g}, or state a smoother paint in"
                " workspace.waviness_mrad"
            )
        for name, pixels in _PIXELS_NEEDED.items():
            if limit_mm := getattr(limits, name):
                _require(limit_mm / pixels, f"{zone}: {name} {limit_mm:g}", optics)
                coarsest_mm = min(coarsest_mm, limit_mm / pixels)
    _require(coarsest_mm, f"{face.name}: inspection", optics)
    return coarsest_mm


def _require(pixel_mm: float, what: str, optics: Optics) -> None:
    workspace, too_coarse = optics.workspace, optics.central_pixel_mm / pixel_mm
    if too_coarse > 1:
        lens_mm = math.ceil(10 * workspace.lens_mm * too_coarse) / 10
        raise PlanError(
            f"{what} needs pixels of {pixel_mm:.3f} mm, but the {workspace.lens_mm:g} mm lens at"
            f" {workspace.focus_mm:g} mm gives {optics.central_pixel_mm:.3f} mm. Fit a lens of at"
            f" least {lens_mm:g} mm, or work from {math.floor(workspace.focus_mm / too_coarse)} mm"
            " or nearer, and calibrate again"
        )


def _shallowest_dent_um(workspace: WorkspaceSettings) -> float:
    slope_mrad = _SLOPE_OVER_WAVINESS * workspace.waviness_mrad
    return round(slope_mrad * _WIDEST_DENT_MM / 2 / _BOWL_SLOPE, 1)
