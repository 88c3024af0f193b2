"""A stored inspection's views as pictures, made by the code that feeds the models."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import BaseModel, Field

from cell.configuration.faces import Face
from cell.inspection.capture import CannotInspect
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of
from cell.inspection.mosaic import merge_views
from cell.inspection.pixels import Bytes, Matrix
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.views import RegisteredView
from cell.records.replay import StoredInspection

_CURVATURE_SCALE_PER_MM = 0.02
_COVERAGE, _CURVATURE = "Coverage map", "Curvature map"
_BACKGROUND = (28, 30, 34)
_UNUSABLE = (200, 60, 220)
_LONGEST_MERGED_PX = 2000
_CONVEX_FLAT_CONCAVE = np.array([[40, 110, 230], [225, 225, 225], [220, 50, 40]])


class ViewSheet(BaseModel):
    name: str
    face: str | None = Field(description="None for a placement frame.")
    capture: int | None = Field(description="Its raw frames' number. None for a merged face.")
    shots: list[str] = Field(default=[], description="Its raw frames.")
    layers: list[str] = Field(default=[], description="Lights, then maps.")
    unit: str = Field(default="mm", description="Of its face: px on a photograph.")
    width: int
    height: int
    image_from_face: list[list[float]] | None = Field(
        default=None, description="From the units of findings to the pixel centres of a layer."
    )
    problem: str | None = Field(default=None, description="Why it has no layers.")


@dataclass(frozen=True)
class Album:
    views: list[ViewSheet]
    jpegs: Mapping[tuple[int, int], bytes]
    """By the places of view and layer in their lists."""


def as_jpeg(rgb: Bytes) -> bytes:
    # Colour at full resolution, since a flaw may be two pixels wide.
    full_colour = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    options = [cv2.IMWRITE_JPEG_QUALITY, 92, *full_colour]
    return cv2.imencode(".jpg", rgb[..., ::-1], options)[1].tobytes()


def develop(stored: StoredInspection) -> Album:
    """Raises StorageError if the frames are gone or damaged."""
    sheets = []
    jpegs: dict[tuple[int, int], bytes] = {}
    for number, (sheet, layers) in enumerate(_sheets(stored)):
        sheets.append(sheet.model_copy(update={"layers": list(layers)}))
        jpegs |= {(number, n): as_jpeg(image) for n, image in enumerate(layers.values())}
    return Album(sheets, jpegs)


def _sheets(stored: StoredInspection) -> Iterator[tuple[ViewSheet, dict[str, Bytes]]]:
    recipe = stored.setup.recipe
    eyes = Preprocessor(recipe, stored.setup.calibration, DEFAULT_MM_PER_PX)
    face_of = {view.name: view.face for side in recipe.sides for view in side.views}
    seen_of: dict[Face, list[tuple[RegisteredView, dict[str, Bytes]]]] = defaultdict(list)
    for number, capture in enumerate(stored.captures()):
        height, width = next(iter(capture.frames.values())).pixels.shape[:2]
        sheet = ViewSheet(
            name=capture.view or f"{capture.side} placement",
            face=face_of.get(capture.view or ""),
            capture=number,
            shots=list(capture.frames),
            width=width,
            height=height,
        )
        try:
            sight = eyes.see(capture)
        except CannotInspect as error:
            sight, sheet.problem = None, str(error)
        if sight is None:
            yield sheet, {}
            continue
        face, seen = sight
        layers = _layers(seen, face)
        sheet.unit = "mm" if face.outline else "px"
        sheet.height, sheet.width = seen.usable.shape
        sheet.image_from_face = (seen.view.view_from_grid @ grid_from_face(face)).tolist()
        seen_of[face].append((seen, layers))
        yield sheet, layers
    for face, views in seen_of.items():
        if len(views) > 1:
            yield _merged(face, views)


def grid_from_face(face: Face) -> Matrix:
    if face.outline is None:
        return np.eye(3)
    return np.linalg.inv(grid_of(face, DEFAULT_MM_PER_PX).face_from_grid)


def _layers(seen: RegisteredView, face: Face) -> dict[str, Bytes]:
    layers = {light.capitalize(): image for light, image in seen.view.images.items()}
    if face.outline is None:
        return layers
    plain = next(iter(layers.values()))
    if seen.relief:
        bent = np.tanh(np.nan_to_num(seen.relief.curvature_per_mm) / _CURVATURE_SCALE_PER_MM)
        channels = [np.interp(bent, [-1, 0, 1], levels) for levels in _CONVEX_FLAT_CONCAVE.T]
        layers[_CURVATURE] = np.stack(channels, axis=-1).astype(np.uint8)
    layers[_COVERAGE] = np.where(seen.usable[..., None], plain, _UNUSABLE).astype(np.uint8)
    return {
        name: np.where(seen.view.valid[..., None], image, _BACKGROUND).astype(np.uint8)
        for name, image in layers.items()
    }


def _merged(
    face: Face, views: Sequence[tuple[RegisteredView, dict[str, Bytes]]]
) -> tuple[ViewSheet, dict[str, Bytes]]:
    rows, columns = grid_of(face, DEFAULT_MM_PER_PX).shape
    scale = min(1, _LONGEST_MERGED_PX / max(rows, columns))
    shape = (round(rows * scale), round(columns * scale))
    image_from_grid = np.diag([scale, scale, 1])
    seen, layers = zip(*views, strict=True)
    sheet = ViewSheet(
        name=f"Whole {face.name}",
        face=face.name,
        capture=None,
        width=shape[1],
        height=shape[0],
        image_from_face=(image_from_grid @ grid_from_face(face)).tolist(),
    )
    return sheet, {
        name: merge_views(seen, [each[name] for each in layers], scale, shape)
        for name in layers[0]
        if name != _COVERAGE
    }
