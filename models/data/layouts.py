"""Tells how a data set is laid out, and reads it. No image is opened."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from models.data.entries import DataEntry, DataSet, listing
from models.data.images import IMAGE_SUFFIXES, DataError, refuse_all
from models.data.index import read_table
from models.data.labels.files import LABEL_SUFFIXES, LabelFile, NotALabelFile
from models.data.labels.layout import read_annotated
from models.data.names import Split, defect_named, is_ambiguous, plain, split_among, split_named
from models.data.stored import DESCRIPTION

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
_MASK_FOLDERS = ("ground_truth", "groundtruth", "gt", "mask", "masks")
_IMAGE_FOLDERS = ("image", "images", "img", "imgs")
_MASK_ENDING = re.compile(r"[_.-](mask|gt)$")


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


@dataclass(frozen=True)
class _Place:
    split: Split | None
    folders: tuple[str, ...]
    """The label's, then the part's."""
    stem: str

    def and_wider(self) -> list["_Place"]:
        """Where its mask may be: a folder of masks need not repeat the split or the label."""
        return [
            _Place(split, folders, self.stem)
            for folders in (self.folders, self.folders[:1], ())
            for split in (self.split, None)
        ]


def read_folders(root: Path, files: Sequence[Path]) -> DataSet:
    """`files`, images and stored samples, lie as in MVTec: `[split/]label/[part/]image`."""
    images: dict[Path, _Place] = {}
    masks: dict[_Place, Path] = {}
    problems = []
    for file in files:
        place, is_mask = _place(root, file)
        if not is_mask:
            images[file] = place
        elif masks.setdefault(place, file) != file:
            problems.append(f"{file}: {masks[place]} is a mask of the same image")
    owners: dict[Path, Path] = {}
    entries = []
    # Defects go first: a good image may share its file name with one.
    labelled = [image for image, place in images.items() if place.folders]
    for image in sorted(labelled, key=lambda each: not defect_named(images[each].folders[0])):
        place = images[image]
        label, *part = place.folders
        if is_ambiguous(label):
            raise DataError(f"{image}: its label is {label}. Name the folders good, or by defect")
        defect = defect_named(label)
        mask = next((masks[each] for each in place.and_wider() if each in masks), None)
        if mask and owners.setdefault(mask, image) != image:
            if defect:
                problems.append(f"{mask}: it may belong to {owners[mask]} or to {image}")
            mask = None
        part_name = "/".join(part) or image.relative_to(root).as_posix()
        entries.append(DataEntry(image, mask, defect, part_name, place.split or "train"))
    if not entries:
        raise DataError(
            f"{root}: no labelled data. It needs an index.csv, a folder of images for each label"
            " (one named good), or LabelMe, COCO or CVAT files"
        )
    problems += [
        f"{mask}: a mask without an image" for mask in masks.values() if mask not in owners
    ]
    refuse_all(problems, len(files))
    loose = [image for image, place in images.items() if not place.folders]
    bare = [entry.image for entry in entries if masks and entry.defect and not entry.mask]
    doubts = [
        *listing("Images left out, in no label's folder", loose),
        *listing("Defective images that have no mask, though others do", bare),
    ]
    return DataSet(sorted(entries, key=lambda entry: entry.image), doubts)


def _place(root: Path, file: Path) -> tuple[_Place, bool]:
    """And whether it is a mask."""
    names = [plain(name) for name in file.relative_to(root).parent.parts]
    stem, endings = _MASK_ENDING.subn("", file.stem.casefold())
    folders = [name for name in names if name not in (*_MASK_FOLDERS, *_IMAGE_FOLDERS)]
    if any(map(split_named, folders[1:-1])):
        one = root / file.relative_to(root).parts[0]
        raise DataError(f"{root} holds whole data sets. Name one, such as {one}")
    labels = tuple(name for name in folders if not split_named(name))
    is_mask = bool(endings) or any(name in _MASK_FOLDERS for name in names)
    return _Place(split_among(folders), labels, stem), is_mask
