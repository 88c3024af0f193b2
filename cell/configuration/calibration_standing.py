"""Whether parts may be inspected with a calibration."""

from collections.abc import Collection, Iterator
from pathlib import Path

from cell.configuration.calibration import Calibration
from cell.configuration.lights import PlainLight
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings

_PIXEL_MM = 0.25
"""On the part. The checks of focus and edges count in pixels of about this size."""


def failed_check_note(path: Path) -> Path:
    """Lies beside the calibration, so that a false alarm leaves its hash alone."""
    path = path.resolve()
    return path.with_name(f"{path.name}.failed-check")


def objections(
    settings: Settings, calibration: Calibration, recipes: Collection[Recipe]
) -> Iterator[str]:
    pixel_mm = settings.workspace.focus_mm / calibration.camera.fx_px
    if pixel_mm < _PIXEL_MM / 2 and any(each.sides[0].has_geometry for each in recipes):
        yield (
            f"has pixels of {pixel_mm:.2g} mm at `workspace.focus_mm`, and inspection needs about"
            f" {_PIXEL_MM} mm. Multiply `camera.binning` by {round(_PIXEL_MM / pixel_mm)}, and"
            " calibrate again"
        )
    if settings.arm and "table" not in calibration.model_fields_set:
        yield "does not say where the `table` is. If the file was cut short, restore it"
    if settings.calibration and failed_check_note(settings.calibration).exists():
        yield "failed its last check. Run `cell calibrate cell`, or pass `cell calibrate check`"
    if not calibration.measured:
        return
    fringed = any(not isinstance(light, PlainLight) for each in recipes for light in each.lights)
    for step in ("cell", "lcd") if fringed else ("cell",):
        if step not in calibration.measured:
            yield f"is only partly measured. Run `cell calibrate {step}`"
            return
