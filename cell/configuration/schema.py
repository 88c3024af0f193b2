"""The base of every YAML document, and the field types that they share."""

import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from cell.geometry.transforms import from_euler

_FORM = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", re.A)


@dataclass(frozen=True)
class HostPort:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse(value: object) -> HostPort:
    if "@" in str(value):
        raise ValueError("should be host:port, with no user name or password")
    match = _FORM.fullmatch(str(value).strip())
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError(
            f"should be host:port, such as 127.0.0.1:5000 or [::1]:5000, but is {str(value)!r:.60}"
        )
    return HostPort(match[1] or match[2], int(match[3]))


Address = Annotated[HostPort, PlainValidator(_parse), PlainSerializer(str)]


class Section(BaseModel):
    """The first paragraph of each field's docstring is its line in the manual: `make reference`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
"""Safe as part of a file name."""
Millimetres = Annotated[float, Field(ge=-5000, le=5000)]
Degrees = Annotated[float, Field(ge=-360, le=360)]


class Pose(Section):
    """A frame's place in its parent: turned about the parent's x, y and z in turn, then shifted."""

    position_mm: tuple[Millimetres, Millimetres, Millimetres] = (0, 0, 0)
    """The shift, after turning."""
    rotation_deg: tuple[Degrees, Degrees, Degrees] = (0, 0, 0)
    """About the parent's x, y and z in turn."""

    def matrix(self) -> NDArray[np.float64]:
        """The 4×4 transform from this frame to its parent."""
        return from_euler(self.rotation_deg, self.position_mm)
