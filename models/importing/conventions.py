"""What a Keras file does not say: how its pixels were scaled, and which output means what."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

_GOOD_NAMES = ("ok", "good")
_UNNAMED_DEFECTS = ("nok", "ng", "bad")


class ClassesError(ValueError):
    pass


class Pixels(StrEnum):
    RAW = "raw"
    """0 to 255."""
    UNIT = "unit"
    """0 to 1."""
    RESNET = "resnet"
    """BGR, less ImageNet's mean."""
    INCEPTION = "inception"
    """−1 to 1."""


@dataclass(frozen=True)
class Classes:
    good: int
    """The place of the good class among the model's outputs."""
    kinds: tuple[str, ...]
    """The others, in their order."""

    @classmethod
    def parse(cls, text: str) -> Self:
        names = [name.strip().casefold() for name in text.split(",")]
        good = [place for place, name in enumerate(names) if name in _GOOD_NAMES]
        kinds = [
            "defect" if name in _UNNAMED_DEFECTS else name
            for name in names
            if name not in _GOOD_NAMES
        ]
        if len(good) != 1 or not kinds or not all(kinds) or len(set(kinds)) < len(kinds):
            raise ClassesError(
                "--classes names each of the model's classes once, in the order of its outputs, "
                f"and one of them is ok: such as nok,ok or dent,ok,scratch, not {text!r}"
            )
        return cls(good[0], tuple(kinds))
