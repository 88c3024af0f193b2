"""An inspection's raw frames and views as pictures, made by the code that feeds the models."""

import asyncio
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, Field

from cell.configuration.faces import Face
from cell.inspection.capture import CannotInspect
from cell.inspection.close_ups import curvature_colours
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of
from cell.inspection.mosaic import merge_views
from cell.inspection.pixels import Bytes, Matrix, to_rgb
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.views import RegisteredView
from cell.records.capture_files import read_capture, shot_names
from cell.records.reader import Records
from cell.records.replay import StoredInspection
from drivers.process.child import ChildProcess
from models.data.images import encode_jpeg

_CURVATURE_SCALE_PER_MM = 0.02
_COVERAGE, _CURVATURE = "Coverage map", "Curvature map"
_BACKGROUND = (28, 30, 34)
_UNUSABLE = (200, 60, 220)
_LONGEST_MERGED_PX = 2000

_TIMEOUT_S = 600
_INSPECTIONS_KEPT = 8
_NICENESS = 10

_LATEST_TURN = threading.Lock()
"""Every open page asks at once, and the frame should be decoded for only the first."""


class ViewInfo(BaseModel):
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
class ViewPictures:
    views: list[ViewInfo]
    jpegs: Mapping[tuple[int, int], bytes]
    """By the places of view and layer in their lists."""


def _jpeg(rgb: Bytes) -> bytes:
    # Colour at full resolution, since a flaw may be two pixels wide.
    return encode_jpeg(rgb, 92, full_colour=True)


def render_views(stored: StoredInspection) -> ViewPictures:
    """Raises StorageError if the frames are gone or damaged."""
    infos = []
    jpegs: dict[tuple[int, int], bytes] = {}
    for number, (info, layers) in enumerate(_views(stored)):
        infos.append(info.model_copy(update={"layers": list(layers)}))
        jpegs |= {(number, n): _jpeg(image) for n, image in enumerate(layers.values())}
    return ViewPictures(infos, jpegs)


def _views(stored: StoredInspection) -> Iterator[tuple[ViewInfo, dict[str, Bytes]]]:
    recipe = stored.setup.recipe
    preprocessor = Preprocessor(recipe, stored.setup.calibration, DEFAULT_MM_PER_PX)
    face_of = {view.name: view.face for side in recipe.sides for view in side.views}
    seen_of: dict[Face, list[tuple[RegisteredView, dict[str, Bytes]]]] = defaultdict(list)
    for number, capture in enumerate(stored.captures()):
        height, width = next(iter(capture.frames.values())).pixels.shape[:2]
        info = ViewInfo(
            name=capture.view or f"{capture.side} placement",
            face=face_of.get(capture.view or ""),
            capture=number,
            shots=list(capture.frames),
            width=width,
            height=height,
        )
        try:
            registered = preprocessor.add(capture)
        except CannotInspect as error:
            registered, info.problem = [], str(error)
        if not registered:
            yield info, {}
            continue
        for place, (face, seen) in enumerate(registered):
            layers, (height, width) = _layers(seen, face), seen.usable.shape
            shown = {
                "name": f"{info.name} ({face.name})" if place else info.name,
                "face": face.name,
                "unit": "mm" if face.outline else "px",
                "height": height,
                "width": width,
                "image_from_face": (seen.view.view_from_grid @ grid_from_face(face)).tolist(),
            }
            seen_of[face].append((seen.for_keeping(), layers))
            yield info.model_copy(update=shown), layers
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
        layers[_CURVATURE] = curvature_colours(bent)
    layers[_COVERAGE] = np.where(seen.usable[..., None], plain, _UNUSABLE).astype(np.uint8)
    return {
        name: np.where(seen.view.valid[..., None], image, _BACKGROUND).astype(np.uint8)
        for name, image in layers.items()
    }


def _merged(
    face: Face, views: Sequence[tuple[RegisteredView, dict[str, Bytes]]]
) -> tuple[ViewInfo, dict[str, Bytes]]:
    rows, columns = grid_of(face, DEFAULT_MM_PER_PX).shape
    scale = min(1, _LONGEST_MERGED_PX / max(rows, columns))
    shape = (round(rows * scale), round(columns * scale))
    image_from_grid = np.diag([scale, scale, 1])
    seen, layers = zip(*views, strict=True)
    info = ViewInfo(
        name=f"Whole {face.name}",
        face=face.name,
        capture=None,
        width=shape[1],
        height=shape[0],
        image_from_face=(image_from_grid @ grid_from_face(face)).tolist(),
    )
    return info, {
        name: merge_views(seen, [each[name] for each in layers], scale, shape)
        for name in layers[0]
        if name != _COVERAGE
    }


class PictureWorker:
    """Renders views in a process that gets only the time which inspection leaves over."""

    def __init__(self) -> None:
        self._child = ChildProcess("pictures", _ViewRenderer)
        self._kept: OrderedDict[str, ViewPictures] = OrderedDict()
        self._turn = asyncio.Lock()

    async def render(self, stored: StoredInspection) -> ViewPictures:
        uid = stored.record.uid
        if uid not in self._kept:
            async with self._turn:
                if uid not in self._kept:
                    await self._child.start(_TIMEOUT_S)
                    pictures = await self._child.call("render_views", stored, timeout_s=_TIMEOUT_S)
                    self._kept[uid] = pictures
        self._kept.move_to_end(uid)
        if len(self._kept) > _INSPECTIONS_KEPT:
            self._kept.popitem(last=False)
        return self._kept[uid]


class _ViewRenderer:
    def __init__(self) -> None:
        os.nice(_NICENESS)
        cv2.setNumThreads(1)

    def render_views(self, stored: StoredInspection) -> ViewPictures:
        return render_views(stored)


@lru_cache(maxsize=4)
def frame_jpeg(capture: Path, sha256: str, shot_number: int) -> bytes | None:
    shots = shot_names(capture, sha256)
    if shot_number >= len(shots):
        return None
    (frame,) = read_capture(capture, sha256, shots[shot_number]).frames.values()
    return _jpeg(to_rgb(frame))


def latest_frame_jpeg(records: Records) -> bytes | None:
    """Of the part that is still being inspected."""
    if (latest := records.latest_capture()) is None:
        return None
    with _LATEST_TURN:
        return frame_jpeg(*latest, 0)
