"""Changes to stored labels: audited, never over unseen ones, and in step with the review."""

from collections.abc import Mapping
from dataclasses import replace

import structlog

from cell.records.errors import StorageError
from cell.records.labels import (
    FaceLabels,
    holding_labels,
    read_labels,
    remove_labels,
    revision_of,
    write_labels,
)
from cell.records.record import Decision, Record
from cell.records.replay import StoredInspection
from cell.web.drawings import DrawingRefused
from cell.web.station import Station

log = structlog.get_logger()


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
        raise DrawingRefused(f"{change} the labels of face {face} meanwhile")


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
