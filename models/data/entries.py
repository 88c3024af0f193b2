"""A data set, whatever its layout: a list of entries, each of which can be loaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.data.images import DataError, read_mask, read_rgb, size_text
from models.data.names import Split, may_mean_good
from models.data.stored import LabelledSample, read_sample
from models.sample import PHOTOGRAPH_LIGHT, photograph

_NAMES_SHOWN = 5


class Source(Protocol):
    """Where a sample comes from, if not from an image and a mask file. It must pickle."""

    def load(self) -> LabelledSample: ...


@dataclass(frozen=True)
class DataEntry:
    """One photograph or face, not yet read."""

    image: Path
    mask: Path | None
    defect: str | None
    """The kind that makes it a reject, or None if it is good."""
    part: str
    split: Split
    more_masks: tuple[tuple[str, Path], ...] = ()
    """The kind and mask of each further flaw."""
    source: Source | None = None


@dataclass(frozen=True)
class DataSet:
    entries: Sequence[DataEntry]
    doubts: Sequence[str] = ()
    """What was left out or assumed, for the user to check."""

    def warnings(self) -> list[str]:
        tested = {entry.part for entry in self.entries if entry.split == "test"}
        others = {entry.part for entry in self.entries if entry.split != "test"}
        leak = "Parts on both sides of the test split, which flatters any test"
        kinds = sorted({entry.defect for entry in self.entries if entry.defect})
        unclear = "Labels taken as defect kinds; write good for a good part"
        return [
            *self.doubts,
            *listing(leak, sorted(tested & others)),
            *listing(unclear, [kind for kind in kinds if may_mean_good(kind)]),
        ]


def listing(what: str, names: Sequence[object]) -> list[str]:
    """One line that counts and names them, or none."""
    shown = ", ".join(map(str, names[:_NAMES_SHOWN])) + ", …" * (len(names) > _NAMES_SHOWN)
    return [f"{what} ({len(names)}): {shown}"] if names else []


def census(entries: Sequence[DataEntry]) -> str:
    """Shows at a glance a misspelt label, or a word for good that was taken for a defect."""
    counts = Counter(entry.defect or "good" for entry in entries)
    labels = ", ".join(f"{count} {label}" for label, count in counts.most_common())
    return f"{len(entries)} samples of {len({entry.part for entry in entries})} parts: {labels}."


def load(entry: DataEntry) -> LabelledSample:
    """A defective sample without a mask gives no masks: its flaw's place is unknown."""
    if entry.source:
        return entry.source.load()
    if entry.image.is_dir():
        stored = read_sample(entry.image)
        if entry.defect and not (entry.defect in stored.masks and stored.masks[entry.defect].any()):
            raise DataError(f"{entry.image}: labelled {entry.defect}, but no mask marks one")
        return stored
    rgb = read_rgb(entry.image)
    masks: dict[str, NDArray[np.bool_]] = {}
    for kind, path in ((entry.defect, entry.mask), *entry.more_masks):
        if path:
            mask = _checked_mask(path, kind, rgb.shape[:2])
            if kind:
                masks[kind] = masks.get(kind, mask) | mask
    return labelled_photograph(rgb, masks)


def labelled_photograph(
    rgb: NDArray[np.uint8], masks: dict[str, NDArray[np.bool_]]
) -> LabelledSample:
    return LabelledSample(photograph(rgb), masks, {PHOTOGRAPH_LIGHT: "white"}, simulated=False)


def _checked_mask(path: Path, kind: str | None, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    mask = read_mask(path)
    if mask.shape != shape:
        raise DataError(
            f"{path}: it is {size_text(mask.shape)}, but its image is {size_text(shape)}"
        )
    if kind and not mask.any():
        raise DataError(f"{path}: empty, but its image is labelled {kind}")
    if not kind and mask.any():
        raise DataError(f"{path}: marks a flaw, but its image is labelled good")
    if 0.75 < mask.mean() < 1 and mask[[0, -1]].all() and mask[:, [0, -1]].all():
        raise DataError(f"{path}: looks inverted. Mark flaws in white on black")
    return mask
