"""The station's process, which lives as long as its link to the daemon, and its web app."""

import asyncio
import os
import socket
import threading
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlencode

import cv2
import structlog
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cell.commissioning.zoning.marking import ZoneError
from cell.configuration.documents import ConfigError
from cell.configuration.settings import WebSettings
from cell.daemon.configuration import RequestError
from cell.daemon.logs import configure_logs
from cell.line.listener import BACKLOG
from cell.records.accounts import Account, AccountRefused
from cell.records.database import storable
from cell.records.errors import StorageError
from cell.records.recipe_versions import StaleEditError
from cell.records.reviews import ReviewRefused
from cell.web.access.middleware import CHANGE_HEADER, SecurityMiddleware
from cell.web.labelling import LabelsRefused
from cell.web.link import DaemonLink, DaemonLost
from cell.web.messages import MAX_LINE_BYTES, StationConfig
from cell.web.port import Port
from cell.web.rendering import STATIC_ADDRESS, StaticAssets, compile_templates, render
from cell.web.routes import (
    access,
    cell,
    inspections,
    jobs,
    limits,
    models,
    pages,
    reviewing,
    setup,
    surface,
)
from cell.web.routes.parameters import account_of
from cell.web.station import Station
from cell.web.wording import invalid_input, without_folders
from drivers.device import DeviceError
from models.data.images import DataError
from models.runtime.bundle import BundleError

log = structlog.get_logger()

_NICENESS = 5
"""Inspection comes first, but a stop must still get through on a busy PC."""

_STATUS_OF: dict[type[Exception], int] = {
    AccountRefused: 409,
    BundleError: 409,
    ConfigError: 409,
    DataError: 409,
    RequestError: 409,
    LabelsRefused: 409,
    ReviewRefused: 409,
    StaleEditError: 409,
    ZoneError: 409,
    DaemonLost: 503,
    DeviceError: 503,
    StorageError: 503,
}
_DESCRIPTION = (
    "Sign in with POST /api/session, and send its cookie back. Every request but GET needs the "
    f'header "{CHANGE_HEADER}: 1". A failure is answered with {{"detail": "what to do about it"}}.'
)


def start(config: StationConfig, link_path: Path) -> None:
    """Returns once the daemon may connect to `link_path` and hand over the listening sockets."""
    configure_logs("warning")
    cv2.setNumThreads(1)
    link_listener = socket.socket(socket.AF_UNIX)
    link_listener.bind(str(link_path))
    link_listener.listen()
    threading.Thread(target=_run, args=[config, link_listener], daemon=True).start()


def _run(config: StationConfig, link_listener: socket.socket) -> None:
    try:
        os.nice(_NICENESS)
        with link_listener:
            link, _ = link_listener.accept()
        _, listeners, _, _ = socket.recv_fds(link, 1, 2)
        asyncio.run(_serve(config, link, [Port(each) for each in listeners]))
    except Exception:
        log.exception("station_crashed")
    finally:
        os._exit(1)  # The daemon sees the link close, and starts another process.


async def _serve(config: StationConfig, link: socket.socket, ports: list[Port]) -> None:
    daemon = DaemonLink(*await asyncio.open_unix_connection(sock=link, limit=MAX_LINE_BYTES))
    station = Station(config, daemon)
    compile_templates()
    app = _make_app(station)
    # The cell's own screen needs no certificate, since nothing of its leaves the PC.
    servers = [_listen(app, ports[0], config.settings), *(_listen(app, each) for each in ports[1:])]
    work = [daemon.listen(), station.feed.count(), *servers]
    done, _ = await asyncio.wait(map(asyncio.create_task, work), return_when="FIRST_COMPLETED")
    done.pop().result()
    os._exit(0)  # At once: pages must see that the daemon has gone.


async def _listen(app: FastAPI, port: Port, tls: WebSettings | None = None) -> None:
    options = uvicorn.Config(
        port.guarding(app),
        backlog=BACKLOG,
        ssl_certfile=tls.tls_certificate if tls else None,
        ssl_keyfile=tls.tls_key if tls else None,
        ws="websockets-sansio",
        ws_max_size=1024,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    await uvicorn.Server(options).serve([port])


class Failure(BaseModel):
    detail: str


def _make_app(station: Station) -> FastAPI:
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
    for module in (cell, inspections, surface, reviewing, setup, limits, models, access, pages):
        app.include_router(module.router)
    app.include_router(jobs.router)
    app.include_router(pages.public_router)
    app.mount(STATIC_ADDRESS, StaticAssets())
    for kind in (HTTPException, RequestValidationError, *_STATUS_OF):
        app.add_exception_handler(kind, _explain)
    settings = station.config.settings
    own_name = [settings.address.host] if settings.address else []
    app.add_middleware(SecurityMiddleware, host_names=[*settings.host_names, *own_name])
    return app


def _explain(request: Request, error: Exception) -> Response:
    """How each kind of failure is answered."""
    headers: Mapping[str, str] | None = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        # Not FastAPI's answer, which repeats what was sent, passwords too.
        status, detail = 422, invalid_input(error.errors()[0])
    else:
        status = next(code for kind, code in _STATUS_OF.items() if isinstance(error, kind))
        detail = str(error)
    if isinstance(error, StorageError | DeviceError):
        detail = without_folders(detail, request.app.state.station.config.data_dir)
    # A browser sends this header when it would show the answer as a page, as of a failed export.
    is_api = request.url.path.startswith("/api/")
    if is_api and "upgrade-insecure-requests" not in request.headers:
        return JSONResponse({"detail": storable(detail)}, status, headers)
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        wanted = request.headers.get("referer", wanted) if is_api else wanted
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    return render(request, _account_if_known(request), "error", status, detail=storable(detail))


def _account_if_known(request: Request) -> Account | None:
    try:
        return account_of(request, request.app.state.station)
    except StorageError:
        return None
