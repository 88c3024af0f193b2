"""What people call good parts, defect kinds and splits."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "validation", "test"]

_GOOD = frozenset(
    {"good", "ok", "okay", "pass", "normal", "none", "no_defect", "defect_free", "non_defective"}
)
_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def plain(name: str) -> str:
    """One spelling, so that `Lack of paint` is the `lack_of_paint` that a recipe limits."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f_-]+", "_", folded).strip("_.*") or "_"


def defect_named(label: str) -> str | None:
    """The kind, or None if the label means good."""
    return None if plain(label) in _GOOD else plain(label)


def is_ambiguous(label: str) -> bool:
    """Either of each pair may mean good."""
    return plain(label) in ("0", "0.0", "true", "false", "yes", "no")


def may_mean_good(kind: str) -> bool:
    words = set(re.split(r"[\W_]+", kind))
    return bool(words & {"good", "ok", "free"}) and not words & {"no", "not", "non"}


def split_named(name: str) -> Split | None:
    """Also with a year, as in COCO's `val2017`."""
    return _SPLITS.get(re.sub(r"\d{4}$", "", plain(name)))


def split_among(names: Iterable[str]) -> Split | None:
    return next(filter(None, map(split_named, names)), None)
