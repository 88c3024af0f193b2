"""Registers a stored part's views around its mesh, and transfers masks from one to the others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from cell.commissioning.annotation.marks import Canvas, FaceCanvas, Mark, Viewpoint, take_specks
from cell.commissioning.collection.folder import kept_mesh
from cell.configuration.cad import Cad
from cell.configuration.calibration import Calibration
from cell.configuration.recipe import Recipe, RecipeSide
from cell.configuration.surface import mesh_of
from cell.control.paths import PlanError, read_cad, sheets_of
from cell.geometry.mesh import Mesh
from cell.geometry.transforms import Array, from_rotvec, inverse, planar, transform_points
from cell.inspection.capture import CannotInspect, Capture
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_in
from cell.inspection.pixels import Bytes, Mask, photosites, to_rgb
from cell.inspection.registration.placement import locate_part
from cell.inspection.registration.view import register_view
from cell.records.replay import StoredInspection
from models.data.images import DataError, size_text

_EDGE_DOUBT_MM = 0.15
_MOST_POINTS = 150
# How far each may be off: along x, y and z in mm, then about them in radians.
_PART_DOUBT = (1, 1, 0.2, 5e-4, 5e-4, 5e-3)
_MOUNT_DOUBT = (0.2, 0.2, 0.2, 5e-4, 5e-4, 5e-4)
_VIEW_DOUBT = (0.05, 0.05, 0, 0, 0, 2e-4)
_DOUBTS = np.array([_PART_DOUBT, _MOUNT_DOUBT, _MOUNT_DOUBT, _VIEW_DOUBT])
Masks = dict[str, Mask]
"""By kind."""


@dataclass(frozen=True)
class _ViewEdges:
    camera_from_part: Array
    """As the measured axes have it."""
    frames: Array
    """From the part to where errors arise: itself, the table's mount, the camera and the face."""
    effects: Array
    """By edge point and frame: how far each of its six errors moves the point across its edge."""
    offsets_mm: Array


class PoseRefinement:
    """Where the camera was, relative to the part, in each view of one loading.

    What a calibration and the placement leave wrong is alike in every view. So the edges of all
    views are fitted together, and one that shows one straight edge, or none, gains from the others.
    """

    def __init__(
        self, recipe: Recipe, calibration: Calibration, side: RecipeSide, placement: Capture
    ) -> None:
        """Raises CannotInspect."""
        self._recipe, self._calibration, self._side = recipe, calibration, side
        faces = {face.name: face for face in side.faces}
        self._faces = {view.name: faces[view.face] for view in side.views}
        located = locate_part(calibration, placement, recipe, side)
        self._table_from_part = located.table_from_part
        self._views: dict[str, _ViewEdges] = {}

    def add(self, capture: Capture) -> None:
        face, placed = self._faces[str(capture.view)], self._table_from_part
        planned = self._recipe.view_named(capture.side, str(capture.view))
        found = register_view(capture, self._recipe, self._calibration, self._side, planned, placed)
        fit, pose = found.edges, face.pose.matrix()
        camera_from_part = found.viewpoint.camera_from_part @ inverse(fit.motion)
        bench_from_part = planar(capture.table_deg or 0) @ placed
        frames = np.array([np.eye(4), bench_from_part, camera_from_part, inverse(pose)])

        used = np.flatnonzero(np.isfinite(fit.offsets_mm))
        used = used[:: 1 + len(used) // _MOST_POINTS]
        expected_mm, across = fit.contours.points_mm[used], fit.across[used]
        seen_mm = transform_points(fit.motion, expected_mm + fit.offsets_mm[used, None] * across)
        shifting = across @ frames[:, :3, :3].swapaxes(1, 2)
        effects = np.dstack([shifting, np.cross(transform_points(frames, expected_mm), shifting)])
        self._views[str(capture.view)] = _ViewEdges(
            camera_from_part,
            frames,
            effects.swapaxes(0, 1) * _DOUBTS,
            np.vecdot(across, seen_mm - expected_mm),
        )

    def cameras_from_part(self) -> dict[str, Array]:
        views = self._views.values()
        shared = np.vstack([each.effects[:, :3].reshape(-1, 18) for each in views])
        effects = np.hstack([shared, block_diag(*(each.effects[:, 3] for each in views))])
        offsets_mm = np.concatenate([each.offsets_mm for each in views])
        normal = effects.T @ effects + _EDGE_DOUBT_MM**2 * np.eye(effects.shape[1])
        errors = np.linalg.solve(normal, effects.T @ offsets_mm).reshape(-1, 6)
        poses = {}
        for (view, each), own in zip(self._views.items(), errors[3:], strict=True):
            poses[view] = each.camera_from_part
            for frame, error in zip(each.frames, [*errors[:3], own] * _DOUBTS, strict=True):
                poses[view] = (
                    poses[view] @ inverse(frame) @ from_rotvec(error[3:], error[:3]) @ frame
                )
        return poses


@dataclass(frozen=True)
class ViewMask:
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
                poses[capture.side] = PoseRefinement(
                    recipe, calibration, sides[capture.side], capture
                )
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
        if recipe.mesh:
            mesh = mesh_of(recipe, recipe.sides[0])
        elif recipe.cad:
            mesh = _mesh(mesh_file or kept_mesh(path.parents[2], recipe.cad), recipe.cad)
        try:
            return cls(recipe, stored.setup.calibration, stored.captures(), mesh)
        except CannotInspect as error:
            raise DataError(f"{path}: {error}") from error

    def transfer(self, drawings: Sequence[ViewMask]) -> Transferred:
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
            grids = {
                f.name: FaceCanvas(grid_in(self.recipe, f, DEFAULT_MM_PER_PX)) for f in side.faces
            }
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

    def _side_of(self, drawing: ViewMask) -> RecipeSide:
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
