"""Flaws drawn by a person, to and from the masks that training reads.

Each change is audited, replaces no labels that its author has not seen, and follows the review.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import cv2
import numpy as np
import structlog
from pydantic import Field

from cell.configuration.faces import Face
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_of
from cell.inspection.judgement import rings_of
from cell.inspection.pixels import Mask, Matrix, project
from cell.records.capture_files import read_capture
from cell.records.errors import StorageError
from cell.records.labels import (
    UNKNOWN_KIND,
    FaceLabels,
    holding_labels,
    read_labels,
    remove_labels,
    revision_of,
    write_labels,
)
from cell.records.record import Decision, Record
from cell.records.replay import StoredInspection
from cell.web.messages import Strict
from cell.web.station import Station
from cell.web.view_pictures import grid_from_face
from models.data.names import defect_named

_SUBPIXEL_BITS = 4
_MAX_KINDS = 20
Kind = Annotated[str, Field(pattern=r"^\w[\w -]{0,63}$")]
_Coordinate = Annotated[float, Field(ge=-50_000, le=50_000)]
_Ring = Annotated[list[tuple[_Coordinate, _Coordinate]], Field(min_length=1)]

log = structlog.get_logger()


class LabelsRefused(Exception):
    """Nothing was stored. The message says why."""


class DrawnFlaw(Strict):
    """In the units of the face's findings: mm, or px on a photograph."""

    kind: Kind
    rings: list[_Ring] = Field(min_length=1, description="A ring inside another is a hole.")
    width: float | None = Field(
        default=None, gt=0, le=200, description="Makes each ring an open line of this width."
    )


class DrawnLabels(Strict):
    defect: Kind | None = Field(description="The kind that makes the face a reject, if any.")
    shapes: list[DrawnFlaw] = Field(max_length=500, description="Every flaw, within limits or not.")
    revision: str | None = Field(
        default=None,
        description="Of the labels that these replace, as read; null if the face had none. "
        "Left out, it lets you replace only your own.",
    )


def is_label(kind: str) -> bool:
    """False of a word for good, and of the cell's word for a flaw that it could not name."""
    return defect_named(kind) not in (None, UNKNOWN_KIND)


def labels_of(
    drawing: DrawnLabels, stored: StoredInspection, face: Face, author: str
) -> FaceLabels:
    kinds = {shape.kind for shape in drawing.shapes}
    if len(kinds) > _MAX_KINDS:
        raise LabelsRefused(f"A face may have {_MAX_KINDS} kinds of flaw at most")
    for kind in filter(None, [*kinds, drawing.defect]):
        if not is_label(kind):
            raise LabelsRefused(f'"{kind}" is no kind of flaw. Name the flaw, or erase it')
    surface = _surface(stored, face)
    for shape in drawing.shapes:
        if not _touches(shape, face, surface):
            (x, y), unit = shape.rings[0][0], "mm" if face.outline else "px"
            raise LabelsRefused(
                f"The {shape.kind} drawn at {x:.0f}, {y:.0f} {unit} lies outside face"
                f" {face.name}. Erase it, and save again"
            )
    masks = {
        kind: surface & fill([s for s in drawing.shapes if s.kind == kind], face, surface.shape)
        for kind in sorted(kinds)
    }
    if masks and drawing.defect and drawing.defect not in masks:
        raise LabelsRefused(f"Draw the {drawing.defect} that makes this face a reject")
    return FaceLabels(drawing.defect, masks, DEFAULT_MM_PER_PX if face.outline else None, author)


def drawing_of(labels: FaceLabels, face: Face, revision: str | None = None) -> DrawnLabels:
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
            shapes.append(DrawnFlaw.model_construct(kind=kind, rings=rings, width=None))
    return DrawnLabels.model_construct(defect=labels.defect, shapes=shapes, revision=revision)


def fill(shapes: Sequence[DrawnFlaw], face: Face, grid_shape: tuple[int, ...]) -> Mask:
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


def _touches(shape: DrawnFlaw, face: Face, surface: Mask) -> bool:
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
    raise LabelsRefused(f"No photograph of {face.name} was stored")


def readable_labels(record: Record, face: str) -> FaceLabels | None:
    """Damaged files count as none, so that the face can be seen and labelled again."""
    try:
        return read_labels(record.path, face)
    except StorageError as error:
        log.error("labels_unreadable", inspection=record.id, problem=error.problem)
        return None


def require_unchanged(record: Record, face: str, revision: str | None) -> None:
    labels = readable_labels(record, face)
    if (revision_of(record.path, face) if labels else None) != revision:
        change = f"{labels.author} has changed" if labels else "Someone has removed"
        raise LabelsRefused(f"{change} the labels of face {face} meanwhile")


def store_labels(
    station: Station, record: Record, face: str, labels: FaceLabels | None, actor: str
) -> None:
    """None makes the face unlabelled. The caller holds the labels."""
    # The entry first, so that no label ever changes without one.
    place = {"inspection": record.id, "face": face}
    if labels is None:
        station.audit(actor, "unlabelled", **place)
        remove_labels(record.path, face)
    else:
        station.audit(actor, "labelled", **place, defect=labels.defect, kinds=list(labels.masks))
        write_labels(record.path, face, labels)


def follow_review(station: Station, stored: StoredInspection, reviewer: str) -> None:
    """Training leaves out a part whose labels contradict its review. Nothing drawn is lost."""
    record = stored.record
    assert record.review is not None
    with holding_labels(record.path):
        faces = {f.name: read_labels(record.path, f.name) for f in stored.setup.recipe.faces()}
        labelled = {face: labels for face, labels in faces.items() if labels}
        rejects = {face: labels for face, labels in labelled.items() if labels.defect}
        changes: Mapping[str, FaceLabels | None] = {}
        if record.review.decision is Decision.ACCEPT:
            changes = {face: replace(labels, defect=None) for face, labels in rejects.items()}
        elif not rejects and len(labelled) == len(faces):
            changes = _no_longer_good(record, labelled)
        for face, labels in changes.items():
            store_labels(station, record, face, labels, reviewer)


def _no_longer_good(
    record: Record, faces: Mapping[str, FaceLabels]
) -> dict[str, FaceLabels | None]:
    """What is drawn becomes the reject. With nothing drawn, "good" is taken back."""
    findings = record.outcome.defects
    candidates = [face for face, labels in faces.items() if labels.masks] or list(faces)
    suspects = [face for face in candidates if any(each.face == face for each in findings)]
    changes: dict[str, FaceLabels | None] = {}
    for face in suspects or candidates:
        masks = faces[face].masks
        found = [each.kind for each in findings if each.face == face and each.kind in masks]
        largest_first = sorted(masks, key=lambda kind: -int(masks[kind].sum()))
        changes[face] = replace(faces[face], defect=[*found, *largest_first][0]) if masks else None
    return changes
