"""A data set described by `index.csv`."""

import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path

from models.data.entries import DataEntry, DataSet, listing
from models.data.images import DataError, refuse_all
from models.data.labels.files import LABEL_SUFFIXES, LabelFile
from models.data.labels.layout import AnnotatedPhotograph
from models.data.names import Split, defect_named, is_ambiguous, split_named
from models.data.tables import read_rows

_COLUMNS = {
    "image": ("images", "image_path", "file", "filename", "file_name", "path"),
    "label": ("labels", "class", "kind"),
    "mask": ("masks", "mask_path"),
    "part": ("parts", "part_id"),
    "split": ("set", "subset"),
}
_NO_VALUE = ("", "-", "n/a", "na", "nan", "none", "null")


def read_table(path: Path) -> DataSet:
    header, rows = read_rows(path, _COLUMNS, ("image", "label"))
    label_file = cache(LabelFile.read)
    entries: dict[tuple[Path, Split], DataEntry] = {}
    problems = []
    for line, cells in rows:
        try:
            entry = _entry(path.parent, header, cells)
            if entry.mask and entry.mask.suffix.lower() in LABEL_SUFFIXES:
                entry = _annotated(entry, label_file(entry.mask))
            key = (entry.image, entry.split)
            entries[key] = _merged(entries[key], entry) if key in entries else entry
        except DataError as error:
            problems.append(f"{path}, line {line}: {error}")
    refuse_all(problems, len(rows))
    unread = [name for name in header if name != "_" and name not in _COLUMNS]
    return DataSet(list(entries.values()), listing(f"Columns of {path} that are not read", unread))


def _entry(folder: Path, header: list[str], cells: list[str]) -> DataEntry:
    if any(cells[len(header) :]):
        raise DataError("more cells than columns; put quotes around a name that holds a separator")
    if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in _COLUMNS):
        raise DataError("a cell runs over several lines; a quote may be unclosed")
    row = dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False))
    mask, part, split = (
        "" if row[name].casefold() in _NO_VALUE else row[name] for name in ("mask", "part", "split")
    )
    if not row["image"] or not row["label"]:
        raise DataError("every row needs an image and a label")
    if is_ambiguous(row["label"]):
        raise DataError(f"label is {row['label']!r}; write good, or the defect's kind")
    if (known_split := split_named(split or "train")) is None:
        raise DataError(f"split is {split!r}; use train, validation or test")
    image = row["image"].replace("\\", "/")
    return DataEntry(
        image=folder / image,
        mask=folder / mask.replace("\\", "/") if mask else None,
        defect=defect_named(row["label"]),
        part=unicodedata.normalize("NFC", part).casefold() or image,
        split=known_split,
    )


def _annotated(entry: DataEntry, label_file: LabelFile) -> DataEntry:
    annotation = label_file.annotation_of(entry.image)
    kinds = annotation.drawn_kinds()
    if (kinds or annotation.tags) and entry.defect not in (kinds or annotation.tags):
        raise DataError(
            f"labelled {entry.defect or 'good'}, but {label_file.path} marks"
            f" {', '.join(kinds or annotation.tags)}"
        )
    return replace(entry, source=AnnotatedPhotograph(entry.image, annotation))


def _merged(first: DataEntry, again: DataEntry) -> DataEntry:
    """An image may have a row for each of its masks."""
    if again == first or (again.defect, again.mask) in first.more_masks:
        return first
    if first.part == again.part and first.defect and again.defect and first.mask and again.mask:
        if first.source and first.mask == again.mask:
            return first
        if not first.source and not again.source:
            return replace(first, more_masks=(*first.more_masks, (again.defect, again.mask)))
    raise DataError(f"an earlier row gives {again.image} another label, mask or part")
