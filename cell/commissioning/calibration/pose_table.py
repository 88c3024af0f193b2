"""The arm's poses, from a table with one row for each photograph."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.spatial.transform import Rotation

from cell.commissioning.calibration import CalibrationError
from cell.geometry.transforms import from_rotvec
from cell.inspection.pixels import Matrix
from models.data.images import DataError
from models.data.tables import readings

_POSITION, _QUATERNION, _VECTOR = ("x", "y", "z"), ("qx", "qy", "qz", "qw"), ("rx", "ry", "rz")
_UNITS = {"m": 1000.0, "mm": 1.0, "rad": 1.0, "deg": math.pi / 180}
_HEADING = re.compile(r"\W*([a-z]+)[\W_]*([a-z]*)\W*")
_LARGEST_IN_METRES = 5
"""No arm reaches 5 m, and no set of poses stays within 5 mm of its base."""

Row = dict[str, str]


def read_poses(path: Path, photographs: Sequence[Path]) -> dict[Path, Matrix]:
    """The flange in the base frame, in millimetres, for each photograph that has a row."""
    units, rows = _table(path)
    turn_names = _QUATERNION if "qw" in units else _VECTOR
    poses: dict[Path, Matrix] = {}
    for line, row in rows:
        try:
            photograph = _photograph(row.get("image", ""), photographs)
            if photograph in poses:
                raise ValueError(f"{photograph.name} already has a row. Remove one")
            turn, shift = (
                np.array([_number(row, name) * _UNITS.get(units[name], 1) for name in names])
                for names in (turn_names, _POSITION)
            )
            poses[photograph] = from_rotvec(_rotation_vector(turn), shift)
        except ValueError as error:
            raise CalibrationError(f"{path}, line {line}: {error}") from None
    if not units["x"] and max(np.abs(p[:3, 3]).max() for p in poses.values()) < _LARGEST_IN_METRES:
        for pose in poses.values():
            pose[:3, 3] *= 1000
    return poses


def _table(path: Path) -> tuple[dict[str, str], list[tuple[int, Row]]]:
    """Each column's unit, and the rows with their line numbers."""
    try:
        for rows in readings(path):
            for position, (_, cells) in enumerate(rows):
                headings = [_heading(cell) for cell in cells]
                names = [name for name, _ in headings]
                if _is_header(names):
                    return _units(path, headings), _named(path, names, rows[position + 1 :])
    except DataError as error:
        raise CalibrationError(f"{error}. Name the table with --poses") from None
    raise CalibrationError(
        f"{path}: no header with the columns image, x, y, z and either qx, qy, qz, qw or rx, ry, rz"
    )


def _heading(cell: str) -> tuple[str, str]:
    """`X (mm)` and `x_mm` are both the column x in mm."""
    match = _HEADING.fullmatch(cell.casefold())
    return (match[1], match[2]) if match else ("", "")


def _is_header(names: list[str]) -> bool:
    return any({"image", *_POSITION, *turn} <= set(names) for turn in (_QUATERNION, _VECTOR))


def _units(path: Path, headings: list[tuple[str, str]]) -> dict[str, str]:
    allowed = dict.fromkeys(_POSITION, ("m", "mm")) | dict.fromkeys(_VECTOR, ("rad", "deg"))
    names, units = [name for name, _ in headings], dict(headings)
    for name, unit in headings:
        if name in ("image", *_QUATERNION, *allowed) and names.count(name) > 1:
            raise CalibrationError(f"{path}: several columns are named {name}. Keep one")
        if unit and name in allowed and unit not in allowed[name]:
            raise CalibrationError(f"{path}: {name} is in {unit}. Use {' or '.join(allowed[name])}")
    if len({units[name] for name in _POSITION}) > 1:
        raise CalibrationError(f"{path}: give x, y and z the same unit")
    return units


def _named(
    path: Path, names: list[str], rows: list[tuple[int, list[str]]]
) -> list[tuple[int, Row]]:
    if not rows:
        raise CalibrationError(f"{path}: no rows under the header")
    for line, cells in rows:
        if "".join(cells[len(names) :]).strip():
            raise CalibrationError(
                f"{path}, line {line}: more values than columns. With decimal commas, separate"
                " the columns by semicolons"
            )
    return [(line, dict(zip(names, row, strict=False))) for line, row in rows]


def _photograph(name: str, photographs: Sequence[Path]) -> Path:
    wanted = PureWindowsPath(name).name
    found = [file for file in photographs if file.name == wanted] or [
        file
        for file in photographs
        if wanted.casefold() in map(str.casefold, (file.name, file.stem))
    ]
    if len(found) != 1:
        raise ValueError(f"{len(found) or 'no'} photographs in the folder are named {name!r}")
    return found[0]


def _number(row: Row, name: str) -> float:
    text = row.get(name, "")
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e6:
        raise ValueError(f"{name} is {text!r}. Write a number such as -0.125")
    return value


def _rotation_vector(values: Matrix) -> Matrix:
    length = np.linalg.norm(values)
    if len(values) == len(_QUATERNION):
        if abs(length - 1) > 0.01:
            raise ValueError(f"the quaternion's length is {length:.3g}, and should be 1")
        return np.asarray(Rotation.from_quat(values).as_rotvec())
    if length > 2 * math.pi:
        raise ValueError("rx, ry, rz is a rotation vector in radians. For degrees, write rx_deg")
    return values
