"""Joins the routes, and says how each kind of failure is answered."""

from collections.abc import Mapping
from importlib.metadata import version
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cell.records.accounts import Account, AccountRefused
from cell.records.database import storable
from cell.records.errors import StorageError
from cell.records.reviews import ReviewRefused
from cell.web.access.middleware import CHANGE_HEADER, SecurityMiddleware
from cell.web.drawings import DrawingRefused
from cell.web.link import DaemonLost
from cell.web.routes import access, cell, inspections, pages, reviewing
from cell.web.routes.context import account_of
from cell.web.station import Station
from cell.web.viewing import assets
from cell.web.viewing.templates import render
from drivers.device import DeviceError

_STATUS_OF: dict[type[Exception], int] = {
    AccountRefused: 409,
    DrawingRefused: 409,
    ReviewRefused: 409,
    DaemonLost: 503,
    DeviceError: 503,
    StorageError: 503,
}
_DESCRIPTION = (
    "Sign in with POST /api/session, and send its cookie back. Every request but GET needs the "
    f'header "{CHANGE_HEADER}: 1". A failure is answered with {{"detail": "what to do about it"}}.'
)


class Failure(BaseModel):
    detail: str


def make_app(station: Station) -> FastAPI:
    app = FastAPI(
        title="Inspection cell",
        version=version("inspection-cell"),
        description=_DESCRIPTION,
        # FastAPI's own pages load scripts from the internet, and need no log-in.
        openapi_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        responses={"4XX": {"model": Failure, "description": "Refused"}},
    )
    app.state.station = station
    for module in (cell, inspections, reviewing, access, pages):
        app.include_router(module.router)
    app.include_router(pages.entrance)
    app.mount(assets.ADDRESS, assets.Assets(directory=assets.FOLDER))
    for kind in (HTTPException, RequestValidationError, *_STATUS_OF):
        app.add_exception_handler(kind, _explain)
    settings = station.config.settings
    own_name = [settings.address.host] if settings.address else []
    app.add_middleware(SecurityMiddleware, host_names=[*settings.host_names, *own_name])
    return app


def _explain(request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        # Not FastAPI's answer, which repeats what was sent, passwords too.
        first = error.errors()[0]
        status, detail = 422, f"{'.'.join(map(str, first['loc'][1:])) or 'body'}: {first['msg']}"
    else:
        status = next(code for kind, code in _STATUS_OF.items() if isinstance(error, kind))
        detail = str(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": storable(detail)}, status, headers)
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    return render(request, _account_if_known(request), "error", status, detail=storable(detail))


def _account_if_known(request: Request) -> Account | None:
    try:
        return account_of(request, request.app.state.station)
    except StorageError:
        return None
