"""Parts to look at: a recipe's shape, and what lies on it."""

from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import AwareDatetime, BaseModel, Field

from cell.inspection.judgement import Edges, Verdict
from cell.records import names
from cell.records.database import local_time
from cell.records.reader import Records
from cell.records.setups import Setup
from cell.reports.shape import shape_json, side_json
from cell.web.heat import Heat, heat_of
from cell.web.result import Mark, Result
from cell.web.routes.parameters import Id, TheInspection, TheRecord, TheRecords, may_view

router = APIRouter(prefix="/api", tags=["Records"], dependencies=[Depends(may_view)])

_UNCHANGING = {"Cache-Control": "private, max-age=86400, immutable"}
_HEAT_SPAN = timedelta(days=30)


class ResultInfo(BaseModel):
    verdict: Verdict
    recipe: str
    recipe_sha256: str = Field(description="Names the part's shape.")
    photographs: list[dict[str, Any]] = Field(description="As further sides of that shape.")
    pictures: dict[str, Edges] = Field(description="By face: its unmarked picture's edges.")
    brightness: dict[str, float] = Field(description="By face: the factor to show that picture by.")
    marks: list[Mark]
    last_capture: int | None = Field(description="None if no raw frame is there.")


def _result(stored: TheInspection, records: TheRecords) -> Result:
    return Result(stored, records.picture_files(stored.record))


TheResult = Annotated[Result, Depends(_result)]


@router.get("/inspections/{inspection}/result")
def get_result(result: TheResult) -> ResultInfo:
    """Each flaw and unseen area, with its place in words. It needs no raw frames."""
    record, captures = result.stored.record, len(result.stored.capture_hashes)
    has_frames = captures and (record.archived_to or not record.frames_removed_at)
    return ResultInfo(
        verdict=record.verdict,
        recipe=record.recipe,
        recipe_sha256=record.recipe_sha256,
        photographs=list(map(side_json, result.photographs)),
        pictures=result.edges,
        brightness=result.brightness,
        marks=result.marks,
        last_capture=captures - 1 if has_frames else None,
    )


@router.get("/inspections/{inspection}/unmarked/{face}", response_class=Response)
def get_unmarked_picture(face: str, record: TheRecord, records: TheRecords) -> Response:
    """A face as a JPEG. Nothing is drawn on it, unless version 0.1.0 stored it."""
    files = records.picture_files(record).get(face)
    return _jpeg(files.unmarked.read() if files else None)


@router.get("/inspections/{inspection}/close-ups/{mark}", response_class=Response)
def get_close_up(mark: Id, result: TheResult) -> Response:
    """A JPEG, by the mark's number."""
    found = next((each for each in result.marks if each.number == mark), None)
    return _jpeg(result.close_up(found) if found else None)


@router.get("/recipes/{recipe}/shape", response_class=Response)
def get_recipe_shape(recipe: str, records: TheRecords) -> Response:
    """The part's triangles and faces, as each side lies, by the recipe's latest version."""
    return Response(shape_json(_latest(records, recipe).recipe), media_type="application/json")


@router.get("/shapes/{recipe_sha256}", response_class=Response)
def get_shape(recipe_sha256: str, records: TheRecords) -> Response:
    """The same, by the version that an inspection names."""
    if (setup := records.setup_with(recipe_sha256)) is None:
        raise HTTPException(404, "No recipe has that hash")
    return Response(shape_json(setup.recipe), 200, _UNCHANGING, "application/json")


_Moment = Annotated[
    AwareDatetime | None,
    Query(
        ge=datetime.fromisoformat("1971-01-01T00:00Z"),
        lt=datetime.fromisoformat("3000-01-01T00:00Z"),
    ),
]


@router.get("/recipes/{recipe}/heat")
def get_heat(
    recipe: str,
    records: TheRecords,
    since: _Moment = None,
    until: _Moment = None,
    kind: str | None = None,
) -> Heat:
    """Where defects fell on the part. By default, in the last 30 days."""
    until = until or local_time()
    setup = _latest(records, recipe)
    return heat_of(records, setup, since or until - _HEAT_SPAN, until, kind or None)


def _latest(records: Records, recipe: str) -> Setup:
    if recipe not in names.recipes(records):
        raise HTTPException(404, "No recipe has that name")
    return records.latest_setup(recipe)


def _jpeg(content: bytes | None) -> Response:
    if content is None:
        raise HTTPException(404, "This inspection has no such picture")
    return Response(content, media_type="image/jpeg")
