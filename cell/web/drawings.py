"""Flaws drawn by a person, to and from the masks that training reads."""

from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from cell.configuration.faces import Face
from cell.inspection.explanation import rings_of
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of
from cell.inspection.pixels import Mask, Matrix, project
from cell.records.capture_files import read_capture
from cell.records.labels import UNKNOWN_KIND, FaceLabels
from cell.records.replay import StoredInspection
from cell.web.messages import Strict
from cell.web.viewing.views import grid_from_face
from models.data.names import defect_named

_SUBPIXEL_BITS = 4
_MAX_KINDS = 20
Kind = Annotated[str, Field(pattern=r"^\w[\w -]{0,63}$")]
_Coordinate = Annotated[float, Field(ge=-50_000, le=50_000)]
_Ring = Annotated[list[tuple[_Coordinate, _Coordinate]], Field(min_length=1)]


class DrawingRefused(Exception):
    """Nothing was stored. The message says why."""


class Shape(Strict):
    """In the units of the face's findings: mm, or px on a photograph."""

    kind: Kind
    rings: list[_Ring] = Field(min_length=1, description="A ring inside another is a hole.")
    width: float | None = Field(
        default=None, gt=0, le=200, description="Makes each ring an open line of this width."
    )


class Drawing(Strict):
    defect: Kind | None = Field(description="The kind that makes the face a reject, if any.")
    shapes: list[Shape] = Field(max_length=500, description="Every flaw, within limits or not.")
    revision: str | None = Field(
        default=None,
        description="Of the labels that these replace, as read; null if the face had none. "
        "Left out, it lets you replace only your own.",
    )


def is_label(kind: str) -> bool:
    """False of a word for good, and of the cell's word for a flaw that it could not name."""
    return defect_named(kind) not in (None, UNKNOWN_KIND)


def labels_of(drawing: Drawing, stored: StoredInspection, face: Face, author: str) -> FaceLabels:
    kinds = {shape.kind for shape in drawing.shapes}
    if len(kinds) > _MAX_KINDS:
        raise DrawingRefused(f"A face may have {_MAX_KINDS} kinds of flaw at most")
    for kind in filter(None, [*kinds, drawing.defect]):
        if not is_label(kind):
            raise DrawingRefused(f'"{kind}" is no kind of flaw. Name the flaw, or erase it')
    surface = _surface(stored, face)
    for shape in drawing.shapes:
        if not _touches(shape, face, surface):
            (x, y), unit = shape.rings[0][0], "mm" if face.outline else "px"
            raise DrawingRefused(
                f"The {shape.kind} drawn at {x:.0f}, {y:.0f} {unit} lies outside face"
                f" {face.name}. Erase it, and save again"
            )
    masks = {
        kind: surface & fill([s for s in drawing.shapes if s.kind == kind], face, surface.shape)
        for kind in sorted(kinds)
    }
    if masks and drawing.defect and drawing.defect not in masks:
        raise DrawingRefused(f"Draw the {drawing.defect} that makes this face a reject")
    return FaceLabels(drawing.defect, masks, DEFAULT_MM_PER_PX if face.outline else None, author)


def drawing_of(labels: FaceLabels, face: Face, revision: str | None = None) -> Drawing:
    face_from_grid: Matrix = np.eye(3)
    if labels.mm_per_px:
        face_from_grid = grid_of(face, labels.mm_per_px).face_from_grid
    shapes = []
    for kind, mask in labels.masks.items():
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
        for number in range(1, count):
            left, top, width, height = boxes[number, :4]
            piece = pieces[top : top + height, left : left + width] == number
            grid_from_piece = np.array([[1, 0, left], [0, 1, top], [0, 0, 1.0]])
            found = rings_of(piece, face_from_grid @ grid_from_piece)
            rings = [[(x, y) for x, y in ring] for ring in found]
            shapes.append(Shape.model_construct(kind=kind, rings=rings, width=None))
    return Drawing.model_construct(defect=labels.defect, shapes=shapes, revision=revision)


def fill(shapes: Sequence[Shape], face: Face, grid_shape: tuple[int, ...]) -> Mask:
    mask, to_grid = np.zeros(grid_shape, np.uint8), grid_from_face(face)
    for shape in shapes:
        rings = [
            np.rint(project(to_grid, np.array(ring)) * 2**_SUBPIXEL_BITS).astype(np.int32)
            for ring in shape.rings
        ]
        if shape.width is None:
            cv2.fillPoly(mask, rings, (1,), shift=_SUBPIXEL_BITS)
        else:
            # Repeating the first point makes a dot of a line that has no other.
            lines = [np.vstack([ring[:1], ring]) for ring in rings]
            thickness = max(1, round(shape.width * abs(to_grid[0, 0])))
            cv2.polylines(mask, lines, False, (1,), thickness, shift=_SUBPIXEL_BITS)
    return mask.view(np.bool_)


def _touches(shape: Shape, face: Face, surface: Mask) -> bool:
    corners = project(grid_from_face(face), np.concatenate(shape.rings))
    reach = 2 + (shape.width or 0) * abs(grid_from_face(face)[0, 0])
    left, top = np.maximum(corners.min(axis=0) - reach, 0).astype(int)
    right, bottom = np.maximum(corners.max(axis=0) + reach, 0).astype(int)
    # A face may have millions of cells, and hundreds of shapes.
    window = np.s_[top:bottom, left:right]
    return bool((fill([shape], face, surface.shape)[window] & surface[window]).any())


def _surface(stored: StoredInspection, face: Face) -> Mask:
    if face.outline:
        return grid_of(face, DEFAULT_MM_PER_PX).surface
    views = {
        v.name for side in stored.setup.recipe.sides for v in side.views if v.face == face.name
    }
    for file, sha256 in stored.capture_hashes.items():
        capture = read_capture(stored.record.frames_folder / file, sha256)
        if capture.view in views:
            return np.ones(next(iter(capture.frames.values())).pixels.shape[:2], bool)
    raise DrawingRefused(f"No photograph of {face.name} was stored")
