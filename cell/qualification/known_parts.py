"""A list of parts whose condition a person has established."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from cell.control.scans import MAX_CODE_LENGTH
from cell.inspection.judgement import Verdict
from models.data.entries import listing
from models.data.images import IMAGE_SUFFIXES, DataError, refuse_all
from models.data.names import defect_named, is_ambiguous, may_mean_good
from models.data.tables import read_rows
from models.runtime.bundle import REFERENCE
from models.runtime.manifest import Manifest

MAX_PARTS = 10_000
UNNAMED_CAPTURE = "capture without an id "
"""With a number, it stands for such a part among those that a bundle was trained on."""
_GENERATED_ID = re.compile(r".*_\d{4}(_\d\d){5}_\d{9,}")
_COLUMNS = {
    "part": ("parts", "part_id", "id", "serial"),
    "label": ("labels", "class", "kind", "defect"),
    "size_mm": ("size", "size_(mm)", "size_[mm]"),
    "confirmed": (),
}


@dataclass(frozen=True)
class KnownPart:
    part_id: str
    defect: str | None
    """The kind that makes it a reject, or None if it is good."""
    size_mm: float | None = None
    """Of its largest defect."""
    confirmed: str = ""
    """The code of the limits by which a person last judged it."""

    @property
    def right(self) -> Verdict:
        return Verdict.NOK if self.defect else Verdict.OK


def read_known_parts(path: Path) -> list[KnownPart]:
    """Raises DataError."""
    header, rows = read_rows(path, _COLUMNS, ("part", "label"))
    if len(rows) > MAX_PARTS:
        raise DataError(f"{path}: it has {len(rows)} rows, and the most is {MAX_PARTS}")
    return _parts_of(header, [(f"{path}, line {line}", cells) for line, cells in rows])


def typed_known_parts(rows: Sequence[Sequence[str]]) -> list[KnownPart]:
    """Each row has a part, its label, its size and its confirmation. Raises DataError."""
    numbered = [(f"Row {n}", [cell.strip() for cell in row]) for n, row in enumerate(rows, 1)]
    return _parts_of(list(_COLUMNS), [(place, row) for place, row in numbered if any(row)])


def _parts_of(header: Sequence[str], rows: Sequence[tuple[str, list[str]]]) -> list[KnownPart]:
    parts: dict[str, KnownPart] = {}
    problems = []
    for place, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise DataError("more cells than columns; put quotes around a decimal comma")
            part = _part(dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False)))
            if parts.setdefault(part.part_id.casefold(), part) is not part:
                raise DataError(f"part {part.part_id} is listed twice")
        except DataError as error:
            problems.append(f"{place}: {error}")
    refuse_all(problems, len(rows))
    return list(parts.values())


def _part(row: dict[str, str]) -> KnownPart:
    part_id, label = row["part"], row["label"]
    confirmed = row["confirmed"].lower()[:MAX_CODE_LENGTH]
    if not 0 < len(part_id) <= MAX_CODE_LENGTH or not label:
        raise DataError(f"every row needs a label, and a part of 1 to {MAX_CODE_LENGTH} characters")
    defect = defect_named(label)
    if is_ambiguous(label) or (defect and may_mean_good(defect)):
        raise DataError(f"label is {label!r}; write good, or the defect's kind")
    size = row["size_mm"].lower().removesuffix("mm").replace(",", ".").strip()
    if defect is None or size in ("", "-", "n/a"):
        return KnownPart(part_id, defect, None, confirmed)
    try:
        size_mm = float(size)
    except ValueError:
        size_mm = math.nan
    if not 0 < size_mm < 1e4:
        raise DataError(f"size_mm is {row['size_mm']!r}; write a number of millimetres above 0")
    return KnownPart(part_id, defect, size_mm, confirmed)


def require_unseen(parts: Sequence[KnownPart], manifest: Manifest, vouched: bool) -> int:
    """Raises DataError for parts that taught the bundle, since those prove nothing.

    Returns how many of the bundle's parts have no ID, so that only a person can rule them out.
    """
    trained_on = manifest.provenance.parts if manifest.provenance else ()
    taught = {part.casefold() for part in (*trained_on, *manifest.reference_parts)}
    if seen := [part.part_id for part in parts if part.part_id.casefold() in taught]:
        (listed,) = listing("The bundle was trained or validated on these parts", seen)
        raise DataError(f"{listed}. Qualify it with others")
    unnamed = sum(map(_names_no_part, taught))
    if unnamed and not vouched:
        raise DataError(
            f"The bundle was trained or validated on {unnamed} part(s) without IDs of their own,"
            " which would flatter it under the IDs listed here. If none of the listed parts was"
            " among them, say so with --unseen"
        )
    return unnamed


def names_what_taught_it(manifest: Manifest) -> bool:
    """False for imported networks, and for a reference that was learned from captures."""
    reference_is_named = bool(manifest.reference_parts) or REFERENCE not in manifest.files
    return bool(manifest.provenance and manifest.provenance.parts) and reference_is_named


def _names_no_part(part: str) -> bool:
    """An unscanned part gets a new ID in every run, and a loose photograph goes by its file."""
    is_numbered = bool(_GENERATED_ID.fullmatch(part)) or part.startswith(UNNAMED_CAPTURE)
    return is_numbered or PurePath(part).suffix in IMAGE_SUFFIXES
