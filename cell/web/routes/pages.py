"""The pages. They only read: every change goes through the API."""

from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from cell.inspection.judgement import RELIEF_KINDS
from cell.records import names
from cell.records.accounts import MAX_PASSWORD_LENGTH, MIN_PASSWORD_LENGTH, Accounts, Role
from cell.records.audit import read_audit
from cell.records.database import LAST_ID, local_time
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews, release_status
from cell.web.history import MAX_COUNTED, history_page
from cell.web.labelling import is_label
from cell.web.rendering import render
from cell.web.routes.access import AUDIT_PAGE_ROWS, Before, audit_trail
from cell.web.routes.inspections import details_of
from cell.web.routes.parameters import (
    Anyone,
    AsOperator,
    Id,
    PageFilter,
    TheRecord,
    TheRecords,
    TheStation,
    TrendFilter,
    may_view,
)
from cell.web.spans import Window
from cell.web.trends import trends_of

public_router = APIRouter(include_in_schema=False)
router = APIRouter(include_in_schema=False, dependencies=[Depends(may_view)])


@public_router.get("/sign-in")
def sign_in(request: Request, account: Anyone, records: TheRecords) -> HTMLResponse:
    return render(request, account, "sign-in", has_users=bool(Accounts(records.database).all()))


@router.get("/")
async def live(request: Request, account: Anyone) -> HTMLResponse:
    return render(request, account, "live")


class HistoryFilter(PageFilter):
    after: int | None = Field(default=None, ge=0, le=LAST_ID)


@router.get("/history")
def history(
    wanted: Annotated[HistoryFilter, Query()],
    request: Request,
    account: Anyone,
    records: TheRecords,
) -> HTMLResponse:
    listed = history_page(records, wanted.search(), wanted.before, wanted.after, wanted.limit)
    filters = wanted.model_dump(mode="json", exclude_defaults=True, exclude={"before", "after"})
    exported = filters | {"part": listed.search.part_id, "find": listed.search.part_like}
    return render(
        request,
        account,
        "history",
        wanted=wanted,
        listed=listed,
        filters=filters,
        exported={name: value for name, value in exported.items() if value and name != "limit"},
        most_counted=MAX_COUNTED,
        kinds=names.kinds(records),
        recipes=names.recipes(records),
    )


@router.get("/parts/{inspection}")
def part(record: TheRecord, request: Request, account: Anyone, records: TheRecords) -> HTMLResponse:
    return render(
        request,
        account,
        "part",
        record=record,
        details=details_of(records, record),
        attempts=records.attempts(record.part_id),
        reviews=Reviews(records).history(record.id),
    )


def _decided(
    records: TheRecords, decided: Annotated[int | None, Query(ge=0, le=LAST_ID)] = None
) -> tuple[Record, bool] | None:
    """The inspection that was just decided on, as stored, and whether its part is released."""
    record = None if decided is None else records.get(decided)
    if record is None or record.review is None:
        return None
    return record, release_status(records, records.attempts(record.part_id)).released


_Decided = Annotated[tuple[Record, bool] | None, Depends(_decided)]


@router.get("/review")
def queue(
    request: Request, account: Anyone, records: TheRecords, decided: _Decided
) -> HTMLResponse:
    reviews = Reviews(records)
    found, count = reviews.waiting(), reviews.count_waiting()
    return render(request, account, "queue", found=found, count=count, decided=decided)


@router.get("/review/{inspection}")
def review(
    record: TheRecord,
    request: Request,
    account: Anyone,
    records: TheRecords,
    decided: _Decided,
    queue: bool = False,
) -> HTMLResponse:
    """Only a reviewer who came from the `queue` is led on to another part."""
    kinds = [*names.kinds(records), *names.labelled_kinds(records)]
    # The decision can still be made, and the viewer says why not more.
    with suppress(StorageError):
        kinds = [*names.trained_kinds(StoredInspection.load(records, record).setup), *kinds]
    found = [each.kind for each in (*record.outcome.defects, *record.outcome.tolerated)]
    return render(
        request,
        account,
        "review",
        record=record,
        others=[each for each in records.attempts(record.part_id) if each.id != record.id],
        kinds=list(filter(is_label, dict.fromkeys([*found, *kinds, *RELIEF_KINDS]))),
        in_queue=queue,
        may_skip=queue and _following(records, record.id) is not None,
        decided=decided,
    )


@router.get("/review/{inspection}/next")
def next_in_queue(inspection: Id, records: TheRecords, decided: _Decided) -> RedirectResponse:
    """Chosen only now, since a colleague may be working on the same queue."""
    following = _following(records, inspection)
    query = {"queue": 1} if following else {}
    query |= {"decided": decided[0].id} if decided else {}
    path = f"/review/{following.id}" if following else "/review"
    return RedirectResponse(f"{path}?{urlencode(query)}".removesuffix("?"), 303)


def _following(records: Records, inspection: int) -> Record | None:
    reviews = Reviews(records)
    waiting = reviews.waiting(after_id=inspection, limit=1) or reviews.waiting(limit=1)
    return next((each for each in waiting if each.id != inspection), None)


@router.get("/trends")
def trends(
    wanted: Annotated[TrendFilter, Query()],
    request: Request,
    account: Anyone,
    records: TheRecords,
    station: TheStation,
) -> HTMLResponse:
    window = Window.chosen(
        wanted.span, station.config.shifts, local_time(), wanted.until, wanted.at
    )
    return render(
        request,
        account,
        "trends",
        wanted=wanted,
        window=window,
        filters=wanted.model_dump(mode="json", exclude_defaults=True, exclude={"until", "at"}),
        trends=trends_of(records, window, wanted.recipe, wanted.kind, wanted.zone),
        kinds=names.kinds(records),
        recipes=names.recipes(records),
    )


@router.get("/access")
def access(
    request: Request,
    account: AsOperator,
    records: TheRecords,
    before: Before = None,
    after: Before = None,
) -> HTMLResponse:
    entries, has_newer, has_older = None, False, False
    if account.role.includes(Role.QUALITY):
        trail = partial(read_audit, records.database)
        entries = [] if after is None else [*islice(trail(after_id=after), AUDIT_PAGE_ROWS)][::-1]
        if len(entries) < AUDIT_PAGE_ROWS:
            entries = audit_trail(account, records, before)
        has_newer = bool(entries) and any(trail(after_id=entries[0].id))
        has_older = bool(entries) and any(trail(newest_first=True, after_id=entries[-1].id))
    return render(
        request,
        account,
        "access",
        users=Accounts(records.database).all() if account.role is Role.ADMIN else None,
        roles=list(Role),
        password_lengths=(MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH),
        entries=entries,
        has_newer=has_newer,
        has_older=has_older,
    )


@router.get("/api/openapi.json")
def description(request: Request) -> object:
    return request.app.openapi()


@router.get("/api")
def reference(request: Request, account: Anyone) -> HTMLResponse:
    return render(request, account, "api", api=request.app.openapi())
