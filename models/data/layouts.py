"""Tells how a data set is laid out, and reads it. No image is opened."""

import os
from collections.abc import Iterator
from pathlib import Path

from models.data.entries import DataSet, listing
from models.data.folders import read_folders
from models.data.images import IMAGE_SUFFIXES, DataError, refuse_all
from models.data.index import read_table
from models.data.labels.files import LABEL_SUFFIXES, LabelFile, NotALabelFile
from models.data.labels.layout import read_annotated
from models.data.stored import DESCRIPTION

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


def read_layout(data: Path) -> DataSet:
    data = Path(os.path.abspath(data)) if ".." in data.parts else data  # noqa: PTH100
    try:
        if not data.exists():
            raise DataError(f"{data}: no such file or folder")
        if data.is_dir():
            return _read_folder(data)
        if data.suffix.lower() not in LABEL_SUFFIXES:
            return read_table(data)
        root = data.absolute().parent
        root = root.parent if root.name.casefold() == "annotations" else root
        images = [path for path in _walk(root) if path.suffix.lower() in IMAGE_SUFFIXES]
        return read_annotated(root, [LabelFile.read(data.absolute())], images)
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}") from error


def _read_folder(root: Path) -> DataSet:
    for path in sorted(root.iterdir(), reverse=True):
        if path.name.casefold() == "index.csv":
            return read_table(path)
    images, label_files, unread, problems = [], [], [], []
    for path in _walk(root):
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            images.append(path)
        elif path.suffix.lower() in LABEL_SUFFIXES:
            try:
                label_files.append(LabelFile.read(path))
            except NotALabelFile:
                unread.append(path)
            except DataError as error:
                problems.append(str(error))
        elif path.parent != root or path.suffix.lower() in _TABLE_SUFFIXES:
            unread.append(path)
    refuse_all(problems, len(problems) + len(label_files))
    found = read_annotated(root, label_files, images) if label_files else read_folders(root, images)
    return DataSet(found.entries, [*found.doubts, *listing("Files that are not read", unread)])


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Files and stored samples, in order. Links are followed, unless they lead back up."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.casefold() in _CLUTTER:
            continue
        if not path.is_dir() or (path / DESCRIPTION).exists():
            yield path
        elif path.resolve() not in above:
            yield from _walk(path, above)
