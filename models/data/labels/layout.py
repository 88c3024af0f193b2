"""A data set described by a labelling tool's files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from models.data.entries import DataEntry, DataSet, labelled_photograph, listing
from models.data.images import DataError, read_rgb, refuse_all
from models.data.labels.files import LabelFile, embedded_image, shared_ending
from models.data.labels.regions import Annotation
from models.data.names import Split, defect_named, split_among
from models.data.stored import LabelledSample


@dataclass(frozen=True)
class AnnotatedPhotograph:
    image: Path
    """Or the label file, which then embeds it."""
    annotation: Annotation

    def load(self) -> LabelledSample:
        embedded = embedded_image(self.image) if self.image == self.annotation.file else None
        rgb = read_rgb(self.image, embedded)
        return labelled_photograph(rgb, self.annotation.masks((rgb.shape[0], rgb.shape[1])))


def read_annotated(root: Path, files: Sequence[LabelFile], images: Sequence[Path]) -> DataSet:
    """An image that no file lists is good only if it lies in a folder that says so."""
    by_name = defaultdict(list)
    for image in images:
        by_name[image.name.casefold()].append(image)
    labelled: dict[Path, Annotation] = {}
    entries, problems = [], []
    for file in files:
        for annotation in file.annotations:
            split = annotation.split or split_among(_words(root, file))
            try:
                image = _find_image(root, file, annotation, split, by_name)
            except DataError as error:
                problems.append(str(error))
                continue
            if (earlier := labelled.setdefault(image, annotation)) is not annotation:
                problems.append(f"{image}: labelled twice, in {earlier.file} and {file.path}")
            defect = next(iter(annotation.drawn_kinds() or annotation.tags), None)
            entries.append(_entry(root, image, defect, split, annotation))
    refuse_all(problems, sum(len(file.annotations) for file in files))
    blank = [entry.image for entry in entries if not entry.defect]
    boxed = [image for image, each in labelled.items() if any(r.is_box for r in each.regions)]
    unlisted = []
    for image in images:
        if image not in labelled and all(map(defect_named, _folders(root, image))):
            unlisted.append(image)
        elif image not in labelled:
            entries.append(_entry(root, image, None, None, None))
    doubts = [
        *listing("Images that count as good because nothing is drawn on them", blank),
        *listing("Images with boxes, whose whole area counts as flaw", boxed),
        *listing("Images left out, in no label file and in no folder named good", unlisted),
    ]
    return DataSet(entries, doubts)


def _entry(
    root: Path, image: Path, defect: str | None, split: Split | None, annotation: Annotation | None
) -> DataEntry:
    # Roboflow names each augmented copy of a picture `<picture>.rf.<hash>`.
    original, is_copy, _ = image.name.partition(".rf.")
    return DataEntry(
        image=image,
        mask=annotation.file if annotation else None,
        defect=defect,
        part=original if is_copy else os.path.relpath(image, root),
        split=split or split_among(_folders(root, image)) or "train",
        source=AnnotatedPhotograph(image, annotation) if annotation else None,
    )


def _folders(root: Path, path: Path) -> tuple[str, ...]:
    return Path(os.path.relpath(path, root)).parent.parts


def _words(root: Path, file: LabelFile) -> list[str]:
    """Those that may name its split, as in `instances_val.json`."""
    own = [] if file.per_image else re.split(r"[\W_]+", file.path.stem)
    return [*_folders(root, file.path), *own]


def _find_image(
    root: Path,
    file: LabelFile,
    annotation: Annotation,
    split: Split | None,
    by_name: dict[str, list[Path]],
) -> Path:
    """Exports rarely say which folder their names start from."""
    name = PurePosixPath(annotation.image_name)
    beside = Path(os.path.normpath(file.path.parent / name))
    if file.per_image:
        # After a pair of files is renamed, the name inside is stale, and may be another image's.
        twin = file.path.with_suffix(name.suffix)
        if twin.is_file():
            return twin
    if beside.is_file():
        return beside

    def fit(image: Path) -> tuple[int, bool, int]:
        near = len(Path(os.path.commonpath([image, file.path])).parts)
        return shared_ending(name, image), split_among(_folders(root, image)) == split, near

    candidates = sorted(by_name.get(name.name.casefold(), []), key=fit, reverse=True)
    if candidates[1:] and fit(candidates[0]) == fit(candidates[1]):
        raise DataError(f"{file.path}: its {name} may be {candidates[0]} or {candidates[1]}")
    if candidates:
        return candidates[0]
    if annotation.embeds_image:
        return file.path
    raise DataError(f"{file.path}: its image {name} is not in {root}")
