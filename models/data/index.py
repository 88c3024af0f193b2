"""A data set described by `index.csv`."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from models.data.images import DataError, read_mask, read_rgb
from models.data.stored import LabelledSample, read_sample
from models.sample import PHOTOGRAPH_LIGHT, photograph

Split = Literal["train", "validation", "test"]

_GOOD_LABELS = ("good", "ok")
_SPLITS: dict[str, Split] = {
    "": "train",
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


@dataclass(frozen=True)
class Entry:
    """One photograph or stored sample, not yet read."""

    image: Path
    mask: Path | None
    defect: str | None
    """The kind that makes it a reject, or None if it is good."""
    part: str
    split: Split


def read_index(data: Path) -> list[Entry]:
    """From an index file or its folder. Opens no image."""
    path = data / "index.csv" if data.is_dir() else data
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}. A data set needs an index.csv.") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text. Save it as CSV UTF-8.") from error
    try:
        rows = _rows(text)
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from error
    if not rows:
        raise DataError(f"{path}: no rows under a header with the columns image and label")
    return [_entry(path, line, row) for line, row in rows]


def load(entry: Entry) -> LabelledSample:
    """A defective photograph without a mask gives no masks: its flaw's place is unknown."""
    if entry.image.is_dir():
        stored = read_sample(entry.image)
        if entry.defect and not (entry.defect in stored.masks and stored.masks[entry.defect].any()):
            raise DataError(f"{entry.image}: labelled {entry.defect}, but no mask marks one")
        return stored
    sample = photograph(read_rgb(entry.image))
    masks = {}
    if entry.mask:
        mask = read_mask(entry.mask)
        if mask.shape != sample.grid_shape:
            sizes = ["×".join(map(str, shape[::-1])) for shape in (mask.shape, sample.grid_shape)]
            raise DataError(f"{entry.mask}: it is {sizes[0]}, but its image is {sizes[1]}")
        if entry.defect and not mask.any():
            raise DataError(f"{entry.mask}: empty, but its image is labelled {entry.defect}")
        if not entry.defect and mask.any():
            raise DataError(f"{entry.mask}: marks a flaw, but its image is labelled good")
        if entry.defect:
            masks[entry.defect] = mask
    return LabelledSample(sample, masks, {PHOTOGRAPH_LIGHT: "white"}, simulated=False)


def _rows(text: str) -> list[tuple[int, dict[str, str]]]:
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            header = [cell.strip().casefold() for cell in cells]
            if {"image", "label"} <= set(header):
                return [
                    (reader.line_num, dict(zip(header, map(str.strip, row), strict=False)))
                    for row in reader
                    if "".join(row).strip()
                ]
    return []


def _entry(index: Path, line: int, row: dict[str, str]) -> Entry:
    image, label = row.get("image"), row.get("label", "").casefold()
    split = _SPLITS.get(row.get("split", "").casefold())
    if not image or not label:
        raise DataError(f"{index}, line {line}: every row needs an image and a label")
    if split is None:
        raise DataError(
            f"{index}, line {line}: split is {row['split']!r}; use train, validation or test"
        )

    def beside_index(name: str) -> Path:
        return index.parent / name.replace("\\", "/")

    return Entry(
        image=beside_index(image),
        mask=beside_index(row["mask"]) if row.get("mask") else None,
        defect=None if label in _GOOD_LABELS else label,
        part=row.get("part", "").casefold() or image,
        split=split,
    )
