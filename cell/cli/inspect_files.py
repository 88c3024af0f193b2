"""What `cell inspect` reads, and where it may write masks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cell.commissioning.captures.folder import is_capture
from cell.commissioning.captures.plan import DESCRIPTION
from cell.records.layout import is_inspection
from models.data.images import IMAGE_SUFFIXES, DataError

_MAKER_KEY, _MAKER = "Software", "cell inspect"


def inputs_at(path: Path, masks: Path | None, complain: Callable[[str], None]) -> list[Path]:
    """A folder gives its images, captures and stored inspections at any depth, but no masks."""
    try:
        if is_inspection(path) or is_capture(path):
            return [_named(path)]
        if not path.is_dir():
            return [path]
        found = []
        for entry in sorted(path.iterdir()):
            if _worth_visiting(entry, masks):
                found += inputs_at(entry, masks, complain)
    except OSError as error:
        complain(f"{path}: {error.strerror}")
        return []
    return found


def captures_at(path: Path, masks: Path | None, complain: Callable[[str], None]) -> list[Path]:
    """A folder gives its captures at any depth, and among them any whose description is lost."""
    if path.name == DESCRIPTION:
        return [_named(path.parent)]
    found = inputs_at(path, masks, complain)
    captures = set(filter(is_capture, found))
    above = {folder for capture in captures for folder in capture.parents}
    for other in set(found) - captures:
        # The largest folder that holds these frames and no capture.
        strays = [each for each in other.parents if each.is_relative_to(path) and each not in above]
        captures.update(strays[-1:])
    return sorted(captures) or [path]


def _named(folder: Path) -> Path:
    # "." has no stem to name a mask by.
    return folder.resolve() if folder.name in {"", ".."} else folder


def _worth_visiting(entry: Path, masks: Path | None) -> bool:
    if entry.name.startswith("."):
        return False
    if not entry.is_dir():
        return entry.suffix.lower() in IMAGE_SUFFIXES
    # A link back to a folder above would never end.
    visited = [*entry.parents, masks] if masks else entry.parents
    return _identity(entry) not in map(_identity, visited)


class MaskFolder:
    """Gives every mask a name of its own, even on a disk that ignores letter case."""

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        self._folder = folder
        self._input_files = {_identity(path) for path in inputs} - {None}
        self._input_stems = {path.stem.casefold() for path in inputs}
        self._taken: set[str] = set()
        self._suffixes: dict[str, Iterator[int]] = {}
        for path in inputs:
            mask = folder / f"{path.stem}.png"
            if not self._is_free(mask):
                what = "the input" if _identity(mask) in self._input_files else "another's file,"
                raise DataError(
                    f"a mask would overwrite {what} {mask}. Give --masks a folder of its own"
                )
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"cannot make the folder {folder}: {error.strerror}") from error

    def write(self, source: Path, masks: Mapping[str, NDArray[np.uint8]]) -> dict[str, Path]:
        """The first face's mask takes the input's stem, and the others add their face's name."""
        written, maker = {}, PngInfo()
        maker.add_text(_MAKER_KEY, _MAKER)
        for number, (face, mask) in enumerate(masks.items()):
            path = self._claim(f"{source.stem}-{face}" if number else source.stem)
            try:
                Image.fromarray(mask).save(path, pnginfo=maker, compress_level=1)
            except OSError as error:
                raise DataError(f"cannot write {path}: {error.strerror}") from error
            written[face] = path
        return written

    def _is_free(self, path: Path) -> bool:
        """Only an earlier run's mask may be replaced: any other picture may be somebody's label."""
        if (identity := _identity(path)) is None:
            return True
        try:
            with Image.open(path) as image:
                return identity not in self._input_files and image.info.get(_MAKER_KEY) == _MAKER
        except OSError:
            return False

    def _claim(self, wanted: str) -> Path:
        stem = wanted
        while (
            stem.casefold() in self._taken
            or (stem != wanted and stem.casefold() in self._input_stems)
            or not self._is_free(self._folder / f"{stem}.png")
        ):
            stem = f"{wanted}-{next(self._suffixes.setdefault(wanted, count(2)))}"
        self._taken.add(stem.casefold())
        return self._folder / f"{stem}.png"


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
