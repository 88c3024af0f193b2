"""A label file of any tool, and the masks that it gives an image."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Self

from defusedxml import ElementTree
from pydantic import ValidationError

from models.data.images import DataError, read_limited, read_rgb
from models.data.labels import coco, cvat, labelme
from models.data.labels.regions import Annotation, Mask

LABEL_SUFFIXES = (".json", ".xml")
MAX_LABEL_FILE_MB = 200


class NotALabelFile(DataError):
    """Well-formed, but something else, such as a camera's settings."""


def masks_for(label_file: Path, image: Path) -> dict[str, Mask]:
    """By kind, at the upright image's size; empty if nothing is drawn on it. Raises DataError."""
    rows, columns, _ = read_rgb(image).shape
    return LabelFile.read(label_file).annotation_of(image).masks((rows, columns))


class LabelFile:
    def __init__(self, path: Path, annotations: Sequence[Annotation], per_image: bool) -> None:
        self.path = path
        self.per_image = per_image
        """Whether the tool writes a file for each image."""
        self.annotations = [
            replace(each, image_name=each.image_name.replace("\\", "/")) for each in annotations
        ]
        self._by_stem = defaultdict(list)
        for each in self.annotations:
            self._by_stem[PurePosixPath(each.image_name).stem.casefold()].append(each)

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_limited(path, MAX_LABEL_FILE_MB)
        with _naming(path):
            if path.suffix.lower() == ".xml":
                root = ElementTree.fromstring(content)
                if root.tag == "annotations":
                    return cls(path, cvat.annotations(path, root), per_image=False)
            elif isinstance(document := json.loads(content), dict):
                if "shapes" in document or "imagePath" in document:
                    return cls(path, labelme.annotations(path, document), per_image=True)
                if "images" in document:
                    return cls(path, coco.annotations(path, document), per_image=False)
        raise NotALabelFile(f"{path}: not a LabelMe, COCO or CVAT file")

    def annotation_of(self, image: Path) -> Annotation:
        """The one whose name ends most like the image's path."""
        if self.per_image and self.path.stem == image.stem:
            return self.annotations[0]
        named = self._by_stem.get(image.stem.casefold(), [])
        likeness = [shared_ending(PurePosixPath(each.image_name), image) for each in named]
        if not named or likeness.count(max(likeness)) > 1:
            how = "has several images named" if named else "has no image named"
            raise DataError(f"{self.path}: it {how} {image.name}")
        return named[likeness.index(max(likeness))]


def embedded_image(path: Path) -> bytes:
    content = read_limited(path, MAX_LABEL_FILE_MB)
    with _naming(path):
        return labelme.embedded_image(json.loads(content))


def shared_ending(first: PurePath, second: PurePath) -> int:
    """How many names they share, from the file's up."""
    count = 0
    for one, other in zip(reversed(first.parts), reversed(second.parts), strict=False):
        if one.casefold() != other.casefold():
            break
        count += 1
    return count


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except ValidationError as error:
        first = error.errors()[0]
        # Pydantic also names the members of a union that it tried, such as list[float].
        key = ".".join(step for step in map(str, first["loc"]) if "[" not in step)
        problem = "is empty" if first["type"] == "string_pattern_mismatch" else first["msg"]
        raise DataError(f"{path}: {key}: {problem}") from error
    except (ValueError, OverflowError, LookupError, RecursionError, SyntaxError) as error:
        raise DataError(f"{path}: not a usable label file: {error}") from error
