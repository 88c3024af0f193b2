"""What the quality role adds to the records."""

from typing import Annotated

import structlog
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import Field

from cell.configuration.faces import Face
from cell.records.errors import StorageError
from cell.records.labels import holding_labels, revision_of
from cell.records.layout import is_labelled
from cell.records.outbox import Outbox, Superseded
from cell.records.record import Decision
from cell.records.replay import StoredInspection
from cell.records.reviews import AlreadyDecided, Reviews
from cell.records.verification import label_problems
from cell.web.labelling import (
    DrawnLabels,
    drawing_of,
    follow_review,
    labels_of,
    readable_labels,
    require_unchanged,
    store_labels,
)
from cell.web.messages import Strict
from cell.web.routes.inspections import InspectionDetails, details_of
from cell.web.routes.parameters import AsQuality, Id, TheInspection, TheStation, may_view

log = structlog.get_logger()
router = APIRouter(prefix="/api", tags=["Review"], dependencies=[Depends(may_view)])


class ReviewRequest(Strict):
    decision: Decision
    reason: str
    overrules: int | None = Field(default=None, description="The ID of the review to replace.")


@router.post("/inspections/{inspection}/review")
def decide(
    inspection: Id, review: ReviewRequest, station: TheStation, account: AsQuality
) -> InspectionDetails:
    """Accept or reject the part, and make its labels agree. Needs the quality role."""
    with station.records(writable=True) as records:
        before = records.get(inspection)
        overrule = bool(before and before.review and before.review.id == review.overrules)
        try:
            record = Reviews(records).add(
                inspection, review.decision, account.name, review.reason, overrule=overrule
            )
        except AlreadyDecided as error:
            advice = 'To change that, give the ID of that review as "overrules"'
            raise HTTPException(409, f"{error}. {advice}") from None
        try:
            # Saving altered files again would put them in the chain under this reviewer's name.
            for problem in label_problems(records, record):
                raise StorageError(problem, "Label it again")
            if is_labelled(record.path):
                follow_review(station, StoredInspection.load(records, record), account.name)
        except StorageError as error:
            # The decision stands, and must not look refused. Training names such a part.
            log.error("labels_not_updated", inspection=record.id, problem=error.problem)
        return details_of(records, record)


@router.get("/inspections/{inspection}/labels")
def get_labels(stored: TheInspection) -> dict[str, DrawnLabels | None]:
    """By face; null where nobody has labelled it, or its files are damaged."""
    record, found = stored.record, dict[str, DrawnLabels | None]()
    for face in stored.setup.recipe.faces():
        # The revision first: should a save come between, it is the older, and replaces nothing.
        revision, labels = revision_of(record.path, face.name), readable_labels(record, face.name)
        found[face.name] = drawing_of(labels, face, revision) if labels else None
    return found


@router.put("/inspections/{inspection}/labels/{face}", status_code=204)
def put_labels(
    face: str,
    drawing: DrawnLabels,
    account: AsQuality,
    stored: TheInspection,
    station: TheStation,
    response: Response,
) -> None:
    """Replace a face's labels, which `cell train` reads. Needs the quality role.

    Refused if they have changed since `revision`. The answer's ETag is the new revision.
    """
    record = stored.record
    if record.frames_removed_at:
        raise HTTPException(409, "Its frames have been removed, so nothing could learn from it")
    labels = labels_of(drawing, stored, _face(stored, face), account.name)
    with holding_labels(record.path):
        if "revision" in drawing.model_fields_set or not _are_own(stored, face, account.name):
            require_unchanged(record, face, drawing.revision)
        store_labels(station, record, face, labels, account.name)
        response.headers["ETag"] = f'"{revision_of(record.path, face)}"'


@router.delete("/inspections/{inspection}/labels/{face}", status_code=204)
def delete_labels(
    face: str,
    revision: Annotated[str, Query(description="Of the labels, as read.")],
    account: AsQuality,
    stored: TheInspection,
    station: TheStation,
) -> None:
    """Make a face unlabelled again, unless its labels have changed. Needs the quality role."""
    record, name = stored.record, _face(stored, face).name
    with holding_labels(record.path):
        require_unchanged(record, name, revision)
        store_labels(station, record, name, None, account.name)


@router.post("/messages/{sequence}/resend", status_code=204)
def resend(sequence: Id, station: TheStation, account: AsQuality) -> None:
    """Queue a rejected message again. Needs the quality role."""
    try:
        with station.records(writable=True) as records:
            resent = Outbox(records.database).resend_unless_superseded(sequence, account.name)
    except Superseded:
        detail = "Later word on this part has arrived, which this would undo"
        raise HTTPException(409, detail) from None
    if not resent:
        raise HTTPException(409, f"No rejected message has the number {sequence}")


def _face(stored: StoredInspection, name: str) -> Face:
    for face in stored.setup.recipe.faces():
        if face.name == name:
            return face
    raise HTTPException(404, f"This part has no face {name}")


def _are_own(stored: StoredInspection, face: str, author: str) -> bool:
    labels = readable_labels(stored.record, face)
    return labels is not None and labels.author == author
