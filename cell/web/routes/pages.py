"""The pages. They only read: every change goes through the API."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from cell.inspection.judgement import RELIEF_KINDS
from cell.records import names
from cell.records.accounts import Accounts, Role
from cell.records.errors import StorageError
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews
from cell.web.labelling import is_label
from cell.web.rendering import render
from cell.web.routes.access import AUDIT_PAGE_ROWS, Before, audit_trail
from cell.web.routes.inspections import details_of, get_trends
from cell.web.routes.parameters import (
    Anyone,
    AsOperator,
    PageFilter,
    TheRecord,
    TheRecords,
    TheStation,
    TrendFilter,
    may_view,
)

public_router = APIRouter(include_in_schema=False)
router = APIRouter(include_in_schema=False, dependencies=[Depends(may_view)])


@public_router.get("/sign-in")
def sign_in(request: Request, account: Anyone, records: TheRecords) -> HTMLResponse:
    return render(request, account, "sign-in", has_users=bool(Accounts(records.database).all()))


@router.get("/")
async def live(request: Request, account: Anyone) -> HTMLResponse:
    return render(request, account, "live")


@router.get("/history")
def history(
    wanted: Annotated[PageFilter, Query()], request: Request, account: Anyone, records: TheRecords
) -> HTMLResponse:
    found = list(
        records.search(
            wanted.search(), newest_first=True, after_id=wanted.before, limit=wanted.limit + 1
        )
    )
    return render(
        request,
        account,
        "history",
        wanted=wanted,
        filters={k: v for k, v in request.query_params.items() if v and k != "before"},
        found=found[: wanted.limit],
        has_older=len(found) > wanted.limit,
        similar=names.part_ids_from(records, wanted.part) if wanted.part and not found else [],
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


@router.get("/review")
def queue(request: Request, account: Anyone, records: TheRecords) -> HTMLResponse:
    reviews = Reviews(records)
    return render(request, account, "queue", found=reviews.waiting(), count=reviews.count_waiting())


@router.get("/review/{inspection}")
def review(
    record: TheRecord, request: Request, account: Anyone, records: TheRecords
) -> HTMLResponse:
    reviews, kinds = Reviews(records), [*names.kinds(records), *names.labelled_kinds(records)]
    # The decision can still be made, and the viewer says why not more.
    with suppress(StorageError):
        kinds = [*names.trained_kinds(StoredInspection.load(records, record).setup), *kinds]
    found = [each.kind for each in (*record.outcome.defects, *record.outcome.tolerated)]
    following = reviews.waiting(after_id=record.id, limit=1) or reviews.waiting(limit=1)
    return render(
        request,
        account,
        "review",
        record=record,
        others=[each for each in records.attempts(record.part_id) if each.id != record.id],
        kinds=list(filter(is_label, dict.fromkeys([*found, *kinds, *RELIEF_KINDS]))),
        following=next((each for each in following if each.id != record.id), None),
    )


@router.get("/trends")
def trends(
    wanted: Annotated[TrendFilter, Query()],
    request: Request,
    account: Anyone,
    records: TheRecords,
    station: TheStation,
) -> HTMLResponse:
    return render(
        request,
        account,
        "trends",
        wanted=wanted,
        trends=get_trends(wanted, records, station),
        kinds=names.kinds(records),
        recipes=names.recipes(records),
    )


@router.get("/access")
def access(
    request: Request, account: AsOperator, records: TheRecords, before: Before = None
) -> HTMLResponse:
    may_audit = account.role.includes(Role.QUALITY)
    entries = audit_trail(account, records, before) if may_audit else None
    return render(
        request,
        account,
        "access",
        users=Accounts(records.database).all() if account.role is Role.ADMIN else None,
        roles=list(Role),
        entries=entries,
        has_older=len(entries or ()) == AUDIT_PAGE_ROWS,
    )


@router.get("/api/openapi.json")
def description(request: Request) -> object:
    return request.app.openapi()


@router.get("/api")
def reference(request: Request, account: Anyone) -> HTMLResponse:
    return render(request, account, "api", api=request.app.openapi())
