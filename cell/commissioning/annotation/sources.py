"""Finds what people drew: masks, and the files of LabelMe, COCO and CVAT."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cell.commissioning.annotation.pictures import MASKS, part_and_view
from cell.commissioning.annotation.transfer import ViewMask
from models.data.images import IMAGE_SUFFIXES, DataError, read_mask, refuse_all
from models.data.labels.files import LABEL_SUFFIXES, LabelFile, NotALabelFile
from models.data.labels.regions import Annotation
from models.data.names import defect_named


@dataclass(frozen=True)
class LabelSource:
    """One view's label, not yet drawn."""

    file: Path
    view: str
    content: Annotation | str
    """Or the kind that a mask file marks."""

    def drawings(self, shapes: Mapping[str, tuple[int, int]]) -> list[ViewMask]:
        if self.view not in shapes:
            raise DataError(f"{self.file}: this part has no view {self.view}")
        if isinstance(self.content, Annotation):
            masks = self.content.masks(shapes[self.view])
        else:
            masks = {self.content: read_mask(self.file)}
        return [ViewMask(self.view, kind, mask) for kind, mask in masks.items() if mask.any()]


def find_sources(places: Sequence[Path], kind: str | None) -> dict[str, list[LabelSource]]:
    """By the name of the inspection's folder. `kind` is that of the masks that are named singly."""
    found, problems = defaultdict(list), []
    for place in places:
        if not place.exists():
            raise DataError(f"{place}: no such file or folder")
        for file in _label_files(place) if place.is_dir() else [place]:
            try:
                for name, content in _contents(file, kind if file == place else None):
                    if (where := part_and_view(name)) is None:
                        raise DataError(
                            f"{file}: {name} is not named like a picture of `cell annotate export`"
                        )
                    found[where[0]].append(LabelSource(file, where[1], content))
            except DataError as error:
                if file == place or not isinstance(error, NotALabelFile):
                    problems.append(str(error))
    refuse_all(problems, len(problems) + sum(map(len, found.values())))
    return found


def _label_files(folder: Path) -> Iterator[Path]:
    """Other images in it are the pictures themselves."""
    for path in sorted(folder.rglob("[!.]*")):
        suffix = path.suffix.lower()
        if suffix in LABEL_SUFFIXES or (suffix in IMAGE_SUFFIXES and _kind_by_folder(path)):
            yield path


def _contents(file: Path, kind: str | None) -> Iterator[tuple[str, Annotation | str]]:
    if file.suffix.lower() in LABEL_SUFFIXES:
        for annotation in LabelFile.read(file).annotations:
            if annotation.drawn_kinds():
                yield annotation.image_name, annotation
            elif annotation.tags:
                raise DataError(f"{file}: {annotation.image_name} is tagged, but nothing is drawn")
    elif named := defect_named(kind or _kind_by_folder(file) or "good"):
        yield file.name, named
    else:
        raise DataError(f"{file}: give its flaw's --kind, or put it in {MASKS}/<kind>/")


def _kind_by_folder(path: Path) -> str | None:
    folder = path.absolute().parent
    return folder.name if folder.parent.name.casefold() == MASKS else None
