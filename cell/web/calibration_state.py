"""The calibration that the daemon runs, and what is amiss with it, in a technician's words."""

from datetime import datetime

from pydantic import BaseModel, Field

from cell.configuration.calibration import Calibration, MeasuredStep, Step
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.needs import objections
from cell.daemon.configuration import Configuration
from cell.records.database import storable

_STEPS: dict[Step, str] = {
    "camera": "Lens, from photographs",
    "hand-eye": "Camera's pose, from photographs",
    "cell": "Lens, camera and table",
    "lcd": "LCD",
}
_ERRORS = {"held_out_px": "px", "rms_px": "px", "held_out_mm": "mm", "rms_mm": "mm"}
"""The error on views that were left out of the fit is the one that a pass rests on."""


class StepState(BaseModel):
    step: str = Field(description="The `cell calibrate` command.")
    measures: str
    time: datetime | None = Field(description="None if it has not been measured.")
    age_days: int | None
    error: str | None


class CalibrationState(BaseModel):
    revision: int | None = Field(description="None if the cell has no calibration.")
    camera_serial: str | None
    steps: list[StepState]
    problems: list[str]


def calibration_state(configuration: Configuration, now: datetime) -> CalibrationState:
    """Blocks."""
    calibration = configuration.calibration
    if calibration is None:
        return CalibrationState(revision=None, camera_serial=None, steps=[], problems=[])
    expected = {"cell", "lcd"} if calibration.display else {"cell"}
    return CalibrationState(
        revision=calibration.revision,
        camera_serial=calibration.camera.serial,
        steps=[
            _step_state(step, calibration.measured.get(step), now)
            for step in _STEPS
            if step in calibration.measured or step in expected
        ],
        problems=[storable(each) for each in _problems(configuration, calibration)],
    )


def _step_state(step: Step, done: MeasuredStep | None, now: datetime) -> StepState:
    figures = done.figures if done else {}
    errors = (f"{figures[key]:.2f} {unit}" for key, unit in _ERRORS.items() if key in figures)
    return StepState(
        step=step,
        measures=_STEPS[step],
        time=done.time if done else None,
        age_days=max((now - done.time).days, 0) if done else None,
        error=next(errors, None),
    )


def _problems(configuration: Configuration, running: Calibration) -> list[str]:
    settings, recipes = configuration.settings, configuration.recipes.values()
    problems = [f"It {each}" for each in objections(settings, running, recipes)]
    if not running.measured and running.camera.serial is None:
        problems.append("Its figures are nominal: nothing has been measured")
    try:
        if settings.calibration and load_document(settings.calibration, Calibration) != running:
            problems.append("Its file has changed since the daemon started. A restart takes it")
    except ConfigError as error:
        problems.append(f"Its file no longer loads, so the daemon will not restart: {error}")
    return problems
