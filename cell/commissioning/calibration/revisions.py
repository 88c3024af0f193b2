"""A calibration file's revisions. A copy of each lies in a folder beside it."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import yaml

from cell.commissioning.calibration import CalibrationError
from cell.configuration.calibration import Calibration, MeasuredStep, Step
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.needs import failed_check_note
from cell.records import durable

_STEPS: tuple[Step, ...] = ("camera", "hand-eye", "cell", "lcd")
"""Each rests on those before it."""


def with_measurement(
    calibration: Calibration, step: Step, figures: Mapping[str, float], now: datetime
) -> Calibration:
    """Later steps were measured through the old figures, so they no longer stand."""
    earlier = _STEPS[: _STEPS.index(step)]
    measured = {name: done for name, done in calibration.measured.items() if name in earlier}
    rounded = {name: round(value, 4) for name, value in figures.items()}
    measured[step] = MeasuredStep(time=now.replace(microsecond=0), figures=rounded)
    return calibration.model_copy(update={"measured": measured})


def history(path: Path) -> list[Calibration]:
    """Oldest first, ending with the file itself unless that is damaged."""
    kept = [load_document(file, Calibration) for file in sorted(_folder(path).glob("*.yaml"))]
    try:
        current = load_document(path, Calibration)
    except ConfigError:
        if not (kept and path.is_file()):
            raise
        return kept
    return [*(each for each in kept if each != current), current]


def open_to_revise(path: Path) -> Calibration:
    """Refuses now what could otherwise be refused only after the measuring."""
    history(path)
    calibration, folder = load_document(path, Calibration), path.resolve().parent
    if not os.access(folder, os.W_OK):
        raise CalibrationError(f"Cannot write in {folder}. Run this as a user who may")
    return calibration


def save_revision(path: Path, calibration: Calibration) -> int:
    """Replaces the file in one step, once its old content is safely kept. Returns the revision."""
    path = path.resolve()
    revision = max(each.revision for each in history(path)) + 1
    values = calibration.model_copy(update={"revision": revision}).model_dump(
        mode="json", exclude_none=True
    )
    # The checksum comes first, so that a file which is cut short still has it.
    content = {"checksum": Calibration.model_validate(values).checksum(), **values}
    _keep_copy(path)
    durable.replace(
        path,
        yaml.safe_dump(content, sort_keys=False, default_flow_style=None).encode(),
        keep_owner=True,
    )
    # At once, or else damage to the file would cost the latest measurement.
    _keep_copy(path)
    return revision


def restore(path: Path, revision: int) -> int:
    found = [each for each in history(path) if each.revision == revision]
    if not found:
        raise CalibrationError(f"{path} has no revision {revision}. See `cell calibrate history`")
    return save_revision(path, found[-1])


def note_check(path: Path, problems: Sequence[str], now: datetime) -> None:
    """Problems keep the daemon from starting, until there are none."""
    note = failed_check_note(path)
    if problems:
        durable.replace(
            note,
            "\n".join([now.isoformat(timespec="seconds"), *problems, ""]).encode(),
            keep_owner=True,
        )
    else:
        note.unlink(missing_ok=True)


def _keep_copy(path: Path) -> None:
    content, folder = path.read_bytes(), _folder(path)
    # The hash keeps apart two files that an edit by hand left with one number.
    tag = durable.sha256(content)[:8]
    try:
        name = f"{load_document(path, Calibration).revision:05}-{tag}.yaml"
    except ConfigError:
        name = f"{tag}.damaged"
    durable.make_folder(folder)
    durable.replace(folder / name, content, keep_owner=True)


def _folder(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f"{path.name}.history")
