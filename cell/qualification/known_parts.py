"""A list of parts whose condition a person has established."""

import math
from dataclasses import dataclass
from pathlib import Path

from cell.control.scans import MAX_CODE_LENGTH
from models.data.images import DataError, refuse_all
from models.data.names import defect_named, is_ambiguous, may_mean_good
from models.data.tables import read_rows

MAX_PARTS = 10_000
_COLUMNS = {
    "part": ("parts", "part_id", "id", "serial"),
    "label": ("labels", "class", "kind", "defect"),
    "size_mm": ("size", "size_(mm)", "size_[mm]"),
}


@dataclass(frozen=True)
class KnownPart:
    part_id: str
    defect: str | None
    """The kind that makes it a reject, or None if it is good."""
    size_mm: float | None = None
    """Of its largest defect."""


def read_known_parts(path: Path) -> list[KnownPart]:
    """Raises DataError."""
    header, rows = read_rows(path, _COLUMNS, ("part", "label"))
    if len(rows) > MAX_PARTS:
        raise DataError(f"{path}: it has {len(rows)} rows, and the most is {MAX_PARTS}")
    parts: dict[str, KnownPart] = {}
    problems = []
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise DataError("more cells than columns; put quotes around a decimal comma")
            part = _part(dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False)))
            if parts.setdefault(part.part_id.casefold(), part) is not part:
                raise DataError(f"part {part.part_id} is listed twice")
        except DataError as error:
            problems.append(f"{path}, line {line}: {error}")
    refuse_all(problems, len(rows))
    return list(parts.values())


def _part(row: dict[str, str]) -> KnownPart:
    part_id, label = row["part"], row["label"]
    if not 0 < len(part_id) <= MAX_CODE_LENGTH or not label:
        raise DataError(f"every row needs a label, and a part of 1 to {MAX_CODE_LENGTH} characters")
    defect = defect_named(label)
    if is_ambiguous(label) or (defect and may_mean_good(defect)):
        raise DataError(f"label is {label!r}; write good, or the defect's kind")
    size = row["size_mm"].lower().removesuffix("mm").replace(",", ".").strip()
    if defect is None or size in ("", "-", "n/a"):
        return KnownPart(part_id, defect)
    try:
        size_mm = float(size)
    except ValueError:
        size_mm = math.nan
    if not 0 < size_mm < 1e4:
        raise DataError(f"size_mm is {row['size_mm']!r}; write a number of millimetres above 0")
    return KnownPart(part_id, defect, size_mm)
