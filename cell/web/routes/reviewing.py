"""What the quality role adds to the records."""

from datetime import datetime

from fastapi import APIRouter, Depends, HTTPException
from pydantic import Field

from cell.configuration.faces import Face
from cell.records.labels import read_labels, write_labels
from cell.records.outbox import Outbox
from cell.records.record import Decision
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews
from cell.web.drawings import Drawing, drawing_of, labels_of
from cell.web.messages import Strict
from cell.web.routes.context import AsQuality, Id, TheInspection, TheStation, may_view
from cell.web.routes.inspections import Details, details_of

router = APIRouter(prefix="/api", tags=["Review"], dependencies=[Depends(may_view)])


class Judged(Strict):
    decision: Decision
    reason: str
    overrules: int | None = Field(default=None, description="The ID of the review to replace.")


@router.post("/inspections/{inspection}/review")
def decide(inspection: Id, judged: Judged, station: TheStation, account: AsQuality) -> Details:
    """Accept or reject the part. Needs the quality role."""
    with station.records(writable=True) as records:
        before = records.get(inspection)
        overrule = bool(before and before.review and before.review.id == judged.overrules)
        record = Reviews(records).add(
            inspection, judged.decision, account.name, judged.reason, overrule=overrule
        )
        return details_of(records, record)


@router.get("/inspections/{inspection}/labels")
def get_labels(stored: TheInspection) -> dict[str, Drawing | None]:
    """By face; null where nobody has labelled it."""
    found = {
        face: read_labels(stored.record.path, face.name) for face in stored.setup.recipe.faces()
    }
    return {face.name: drawing_of(each, face) if each else None for face, each in found.items()}


@router.put("/inspections/{inspection}/labels/{face}", status_code=204)
def put_labels(
    face: str, drawing: Drawing, account: AsQuality, stored: TheInspection, station: TheStation
) -> None:
    """Replace a face's labels, which `cell train` reads. Needs the quality role."""
    record = stored.record
    if record.frames_removed_at:
        raise HTTPException(409, "Its frames have been removed, so nothing could learn from it")
    labels = labels_of(drawing, stored, _face(stored, face), account.name)
    # First, so that no label is ever stored without its entry.
    details = {"inspection": record.id, "face": face, "defect": labels.defect}
    station.audit(account.name, "labelled", **details, kinds=list(labels.masks))
    write_labels(record.path, face, labels)


@router.post("/messages/{sequence}/resend", status_code=204)
def resend(sequence: Id, station: TheStation, account: AsQuality) -> None:
    """Queue a rejected message again. Needs the quality role."""
    with station.records(writable=True) as records:
        outbox = Outbox(records.database, lambda: datetime.now().astimezone())
        if (message := outbox.get(sequence)) and outbox.superseding(message):
            raise HTTPException(409, "Later word on this part has arrived, which this would undo")
        if not outbox.resend(sequence, account.name):
            raise HTTPException(409, f"No rejected message has the number {sequence}")


def _face(stored: StoredInspection, name: str) -> Face:
    for face in stored.setup.recipe.faces():
        if face.name == name:
            return face
    raise HTTPException(404, f"This part has no face {name}")
