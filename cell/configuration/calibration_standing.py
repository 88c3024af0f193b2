"""Whether parts may be inspected with a calibration."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cell.configuration.calibration import Calibration
from cell.configuration.lights import PlainLight
from cell.configuration.recipe import Recipe


def failed_check_note(path: Path) -> Path:
    """Lies beside the calibration, so that a false alarm leaves its hash alone."""
    path = path.resolve()
    return path.with_name(f"{path.name}.failed-check")


def objections(path: Path, calibration: Calibration, recipes: Iterable[Recipe]) -> Iterator[str]:
    if failed_check_note(path).exists():
        yield "failed its last check. Run `cell calibrate cell`, or pass `cell calibrate check`"
    if not calibration.measured:
        return
    fringed = any(not isinstance(light, PlainLight) for each in recipes for light in each.lights)
    for step in ("cell", "lcd") if fringed else ("cell",):
        if step not in calibration.measured:
            yield f"is only partly measured. Run `cell calibrate {step}`"
            return
