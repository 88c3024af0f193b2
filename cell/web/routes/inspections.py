"""Reading the records."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from cell.configuration.inspected import Exclusion
from cell.inspection.judgement import Explanation, Finding, Verdict
from cell.records import export, spreadsheet
from cell.records.database import local_time
from cell.records.outbox import DeliveryState, Outbox
from cell.records.reader import Records
from cell.records.record import Record, Review, record_to_message
from cell.records.reviews import Reviews, release_status
from cell.web.part_report import part_report, report_file_name
from cell.web.routes.parameters import (
    ExportFilter,
    Id,
    PageFilter,
    TheInspection,
    TheRecord,
    TheRecords,
    TheStation,
    TrendFilter,
    may_view,
)
from cell.web.spans import Window
from cell.web.trends import Trends, trends_of
from cell.web.view_pictures import ViewInfo, frame_jpeg

router = APIRouter(prefix="/api", tags=["Records"], dependencies=[Depends(may_view)])

_ROWS_PER_CHUNK = 200
_MEDIA_TYPES = {"csv": "text/csv", "json": "application/json", "xlsx": spreadsheet.MEDIA_TYPE}
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox"


class InspectionSummary(BaseModel):
    """With the other keys of `cell results --json`, but for paths."""

    model_config = ConfigDict(extra="allow")

    id: int
    part_id: str
    time: str
    verdict: Verdict
    reason: str
    defects: list[Finding]
    inspected_share: float | None = Field(description="Of the visible surface, by the recipe.")
    exclusions: list[Exclusion]
    simulated: bool
    review: Review | None


class MessageStatus(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    sequence: int
    destination: str
    topic: str
    state: DeliveryState
    attempts: int
    problem: str | None


class InspectionDetails(InspectionSummary):
    released: bool = Field(description="Of the part, after all its attempts and reviews.")
    alterations: list[str] = Field(description="Changes to the part's records. Any bars release.")
    explanation: Explanation
    messages: list[MessageStatus]


def details_of(records: Records, record: Record) -> InspectionDetails:
    outbox = Outbox(records.database)
    standing = release_status(records, records.attempts(record.part_id))
    return InspectionDetails(
        **_fields(record),
        released=standing.released,
        alterations=list(standing.alterations),
        explanation=record.outcome.explanation,
        messages=list(map(MessageStatus.model_validate, outbox.of_inspection(record.id))),
    )


def _fields(record: Record) -> dict[str, Any]:
    return record_to_message(record) | {"review": record.review, "altered": record.altered}


@router.get("/inspections")
def search_inspections(
    wanted: Annotated[PageFilter, Query()], records: TheRecords
) -> list[InspectionSummary]:
    """The inspections that match, newest first."""
    found = records.search(
        wanted.search(), newest_first=True, after_id=wanted.before, limit=wanted.limit
    )
    return [InspectionSummary(**_fields(record)) for record in found]


@router.get("/export", response_class=StreamingResponse)
def export_inspections(
    wanted: Annotated[ExportFilter, Query()], records: TheRecords
) -> StreamingResponse:
    """Every match, oldest first, as `cell export` writes it."""
    found = records.search(wanted.search())
    pieces: Iterator[str | bytes]
    if wanted.format == "xlsx":
        try:
            spreadsheet.require_room(records.count(wanted.search(), spreadsheet.MAX_ROWS + 1))
        except export.ExportRefused as error:
            raise HTTPException(409, str(error)) from None
        pieces = spreadsheet.as_xlsx(found, row_per_defect=wanted.per_defect)
    elif wanted.format == "csv":
        pieces = export.as_csv(found, row_per_defect=wanted.per_defect)
    else:
        pieces = export.as_json(found)

    def chunks() -> Iterator[bytes]:
        while chunk := list(export.encoded(islice(pieces, _ROWS_PER_CHUNK))):
            yield b"".join(chunk)

    name = f"inspections-{local_time():%Y-%m-%d-%H%M}.{wanted.format}"
    return StreamingResponse(chunks(), 200, _download(name), _MEDIA_TYPES[wanted.format])


@router.get("/inspections/{inspection}")
def get_inspection(record: TheRecord, records: TheRecords) -> InspectionDetails:
    """With each model's score, the flaws' outlines, and the state of its messages."""
    return details_of(records, record)


@router.get("/inspections/{inspection}/report", response_class=HTMLResponse)
def get_report(record: TheRecord, records: TheRecords) -> Response:
    """The part's report, as `cell report` writes it."""
    attempts = records.attempts(record.part_id)
    headers = _download(report_file_name(attempts)) | {"Content-Security-Policy": _REPORT_POLICY}
    return HTMLResponse(part_report(records, attempts, local_time()), 200, headers)


@router.get("/inspections/{inspection}/pictures/{face}", response_class=Response)
def get_picture(face: str, record: TheRecord, records: TheRecords) -> Response:
    """A face with its findings drawn on it, as a JPEG."""
    files = records.picture_files(record).get(face)
    return _jpeg(files.marked.read() if files else None)


@router.get("/inspections/{inspection}/views")
async def list_views(stored: TheInspection, station: TheStation) -> list[ViewInfo]:
    """Computed from the raw frames, which takes some seconds the first time."""
    return (await station.picture_worker.render(stored)).views


@router.get("/inspections/{inspection}/views/{view}/{layer}", response_class=Response)
async def get_layer(view: Id, layer: Id, stored: TheInspection, station: TheStation) -> Response:
    """A JPEG. Views and layers count from 0, as they are listed."""
    return _jpeg((await station.picture_worker.render(stored)).jpegs.get((view, layer)))


@router.get("/inspections/{inspection}/frames/{capture}/{shot}", response_class=Response)
def get_frame(capture: Id, shot: Id, record: TheRecord, records: TheRecords) -> Response:
    """A raw frame as a JPEG. Captures and shots count from 0."""
    for file, sha256 in list(records.capture_hashes(record).items())[capture : capture + 1]:
        return _jpeg(frame_jpeg(record.frames_folder / file, sha256, shot))
    return _jpeg(None)


@router.get("/reviews")
def awaiting_review(records: TheRecords) -> list[InspectionSummary]:
    """The oldest 50 that nobody has decided on."""
    return [InspectionSummary(**_fields(record)) for record in Reviews(records).waiting()]


@router.get("/trends")
def get_trends(
    wanted: Annotated[TrendFilter, Query()], records: TheRecords, station: TheStation
) -> Trends:
    """Yield with its control limits, losses, cycle time, drift, paint and where defects fall."""
    window = Window.chosen(
        wanted.span, station.config.shifts, local_time(), wanted.until, wanted.at
    )
    return trends_of(records, window, wanted.recipe, wanted.kind, wanted.zone)


def _jpeg(content: bytes | None) -> Response:
    if content is None:
        raise HTTPException(404, "This inspection has no such picture")
    return Response(content, media_type="image/jpeg")


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
