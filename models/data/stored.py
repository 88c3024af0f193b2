"""A labelled multi-view sample as a folder: `sample.json` and lossless images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from models.data.images import (
    MAX_KINDS,
    MAX_MEGAPIXELS,
    DataError,
    encode_png,
    read_limited,
    read_mask,
    read_rgb,
)
from models.sample import Sample, View

DESCRIPTION = "sample.json"
_MAX_VIEWS, _MAX_LIGHTS = 128, 8
"""As in a recipe."""
_Row = tuple[float, float, float]


@dataclass(frozen=True)
class LabelledSample:
    sample: Sample
    masks: Mapping[str, NDArray[np.bool_]]
    """By kind, on the grid: every flaw, also those within limits."""
    lights: Mapping[str, str]
    """Each light's signature, by name."""
    simulated: bool


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    grid_shape: tuple[PositiveInt, PositiveInt]
    mm_per_px: PositiveFloat | None
    lights: dict[str, str] = Field(min_length=1, max_length=_MAX_LIGHTS)
    kinds: list[str] = Field(max_length=MAX_KINDS)
    simulated: bool
    view_from_grid: list[tuple[_Row, _Row, _Row]] = Field(min_length=1, max_length=_MAX_VIEWS)

    @model_validator(mode="after")
    def _grid_fits(self) -> Self:
        if math.prod(self.grid_shape) > MAX_MEGAPIXELS * 1e6:
            raise ValueError(f"its grid has more than {MAX_MEGAPIXELS} megapixels")
        return self


def write_sample(
    folder: Path,
    sample: Sample,
    masks: Mapping[str, NDArray[np.bool_]],
    lights: Mapping[str, str],
    simulated: bool,
) -> None:
    description = _Description(
        grid_shape=sample.grid_shape,
        mm_per_px=sample.mm_per_px,
        lights=dict(lights),
        kinds=list(masks),
        simulated=simulated,
        view_from_grid=[view.view_from_grid.tolist() for view in sample.views],
    )
    folder.mkdir(parents=True, exist_ok=True)
    # The description comes last, so that a half-written folder is never taken for a sample.
    (folder / DESCRIPTION).unlink(missing_ok=True)
    for index, view in enumerate(sample.views):
        _write_png(folder / f"view{index}.valid.png", view.valid * np.uint8(255))
        for number, light in enumerate(lights):
            rgb = view.images[light] * view.valid[..., None]
            _write_png(folder / f"view{index}.light{number}.png", rgb)
    for number, mask in enumerate(masks.values()):
        _write_png(folder / f"kind{number}.png", mask * np.uint8(255))
    (folder / DESCRIPTION).write_text(description.model_dump_json(), encoding="utf-8")


def read_sample(folder: Path) -> LabelledSample:
    try:
        description = _Description.model_validate_json(read_limited(folder / DESCRIPTION, 1))
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise DataError(f"{folder}: not a stored sample: {problem}") from error
    views = []
    for index, homography in enumerate(description.view_from_grid):
        valid = read_mask(folder / f"view{index}.valid.png")
        images = {
            light: read_rgb(folder / f"view{index}.light{number}.png")
            for number, light in enumerate(description.lights)
        }
        if any(image.shape[:2] != valid.shape for image in images.values()):
            raise DataError(f"{folder}: the images of view {index} differ in size")
        if np.linalg.matrix_rank(homography) < 3:
            raise DataError(f"{folder}: the homography of view {index} is singular")
        views.append(View(images, valid, np.array(homography)))
    masks = {
        kind: read_mask(folder / f"kind{number}.png")
        for number, kind in enumerate(description.kinds)
    }
    for kind, mask in masks.items():
        if mask.shape != description.grid_shape:
            raise DataError(f"{folder}: the {kind} mask is not the size of the grid")
    sample = Sample(views, description.grid_shape, description.mm_per_px)
    return LabelledSample(sample, masks, description.lights, description.simulated)


def _write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    path.write_bytes(encode_png(pixels))
