"""The base of every YAML document, and the field types that they share."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.spatial.transform import Rotation


class Section(BaseModel):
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
    rotation_deg: tuple[Degrees, Degrees, Degrees] = (0, 0, 0)

    def matrix(self) -> NDArray[np.float64]:
        """The 4×4 transform from this frame to its parent."""
        transform = np.eye(4)
        transform[:3, :3] = Rotation.from_euler("xyz", self.rotation_deg, degrees=True).as_matrix()
        transform[:3, 3] = self.position_mm
        return transform
