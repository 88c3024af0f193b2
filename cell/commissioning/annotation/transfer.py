"""One stored part with all its views in place around its mesh."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from cell.commissioning.annotation.marks import Canvas, FaceCanvas, Mark
from cell.commissioning.annotation.poses import Poses
from cell.commissioning.annotation.specks import take_specks
from cell.commissioning.annotation.viewpoint import Viewpoint
from cell.commissioning.collection.folder import kept_mesh
from cell.configuration.cad import Cad
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe, Side
from cell.control.paths import PlanError, read_cad, sheets_of
from cell.geometry.mesh import Mesh
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of
from cell.inspection.pixels import Bytes, Mask, photosites, to_rgb
from cell.records.replay import StoredInspection
from models.data.images import DataError, size_text

Masks = dict[str, Mask]
"""By kind."""


@dataclass(frozen=True)
class Drawing:
    view: str
    kind: str
    mask: Mask
    """In the pixels of that view's raw frame."""


@dataclass(frozen=True)
class Transferred:
    faces: Mapping[str, Masks]
    """On grids of the default pitch."""
    views: Mapping[str, Masks]
    on_faces: Sequence[float]
    """For each drawing, the share of its pixels that lies on a face of the recipe."""


class RegisteredPart:
    def __init__(
        self,
        recipe: Recipe,
        calibration: Calibration | None,
        captures: Iterable[Capture],
        mesh: Mesh | None,
    ) -> None:
        """Without a mesh, the recipe's faces are the whole part. Raises CannotInspect."""
        self.recipe = recipe
        self.viewpoints: dict[str, Viewpoint] = {}
        self.photographs: dict[str, Bytes] = {}
        self._photosites: dict[str, Bytes] = {}
        sides, poses = {side.name: side for side in recipe.sides}, {}
        for capture in captures:
            if capture.view is None and calibration:
                poses[capture.side] = Poses(recipe, calibration, sides[capture.side], capture)
            elif capture.view:
                frame = capture.frames[recipe.plainest_light().shots()[0].name]
                self.photographs[capture.view] = to_rgb(frame)
                self._photosites[capture.view] = photosites(frame)
                if capture.side in poses:
                    poses[capture.side].add(capture)
        for number, side in enumerate(recipe.sides):
            if calibration and side.name in poses:
                part = mesh.turned_over() if mesh and number % 2 else mesh or sheets_of(side.faces)
                for view, pose in poses[side.name].cameras_from_part().items():
                    self.viewpoints[view] = Viewpoint(calibration.camera, pose, part)

    @classmethod
    def of(cls, stored: StoredInspection, mesh_file: Path | None = None) -> Self:
        """A collection has its own copy of the mesh. Raises DataError or StorageError."""
        recipe, path, mesh = stored.setup.recipe, stored.record.path, None
        if recipe.cad:
            mesh = _mesh(mesh_file or kept_mesh(path.parents[2], recipe.cad), recipe.cad)
        try:
            return cls(recipe, stored.setup.calibration, stored.captures(), mesh)
        except CannotInspect as error:
            raise DataError(f"{path}: {error}") from error

    def carry(self, drawings: Sequence[Drawing]) -> Transferred:
        """Drawings of one kind merge. None reaches a view of another loading of the part."""
        faces: dict[str, Masks] = {face.name: {} for face in self.recipe.faces()}
        views: dict[str, Masks] = {name: {} for name in self.photographs}
        on_faces = []
        for drawing in drawings:
            side, kind = self._side_of(drawing), drawing.kind
            merge(views[drawing.view], kind, drawing.mask)
            if not side.has_geometry:
                face = next(view.face for view in side.views if view.name == drawing.view)
                merge(faces[face], kind, drawing.mask)
                on_faces.append(1.0)
                continue
            source = self.viewpoints[drawing.view]
            specks, rest = take_specks(source, drawing.mask, self._photosites[drawing.view])
            mark = Mark(source, rest)
            grids = {f.name: FaceCanvas(grid_of(f, DEFAULT_MM_PER_PX)) for f in side.faces}
            on_faces.append(_share_on(grids.values(), source, drawing.mask))
            targets: list[tuple[Masks, Canvas, Bytes | None]] = [
                *((faces[name], grid, None) for name, grid in grids.items()),
                *(
                    (views[view.name], self.viewpoints[view.name], self._photosites[view.name])
                    for view in side.views
                    if view.name != drawing.view
                ),
            ]
            for masks, canvas, frame in targets:
                merge(masks, kind, mark.on(canvas))
                for speck in specks:
                    merge(masks, kind, speck.on(canvas, frame))
        return Transferred(faces, views, on_faces)

    def _side_of(self, drawing: Drawing) -> Side:
        if drawing.view not in self.photographs:
            raise DataError(f"Recipe {self.recipe.name} has no view {drawing.view}")
        shape = self.photographs[drawing.view].shape[:2]
        if drawing.mask.shape != shape:
            raise DataError(
                f"The {drawing.kind} mask of view {drawing.view} is"
                f" {size_text(drawing.mask.shape)}, but the view is {size_text(shape)}"
            )
        if not drawing.mask.any():
            raise DataError(f"The {drawing.kind} mask of view {drawing.view} marks nothing")
        return next(s for s in self.recipe.sides if drawing.view in (v.name for v in s.views))


def _share_on(canvases: Iterable[Canvas], source: Viewpoint, mask: Mask) -> float:
    surface = source.surface_at(np.argwhere(mask)[:, ::-1])
    landed = [np.isfinite(canvas.pixels_of(*surface)[:, 0]) for canvas in canvases]
    return float(np.any(landed, axis=0).mean())


def merge(masks: Masks, kind: str, mask: Mask) -> None:
    if mask.any():
        masks[kind] = masks[kind] | mask if kind in masks else mask


@lru_cache(maxsize=2)
def _mesh(file: Path, cad: Cad) -> Mesh:
    if not file.is_file():
        raise DataError(f"The part's mesh is not at {file}. Give --mesh {Path(cad.file).name}")
    try:
        return read_cad(file, cad)
    except PlanError as error:
        raise DataError(str(error)) from error
