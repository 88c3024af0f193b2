"""The station's process. It lives as long as its link to the daemon."""

import asyncio
import os
import socket
import threading
from pathlib import Path

import cv2
import structlog
import uvicorn

from cell.daemon.logs import configure_logs
from cell.line.listener import BACKLOG
from cell.web.app import make_app
from cell.web.link import DaemonLink
from cell.web.messages import MAX_LINE_BYTES, Site
from cell.web.port import Port
from cell.web.station import Station
from cell.web.viewing.templates import compile_templates

log = structlog.get_logger()

_NICENESS = 5
"""Inspection comes first, but a stop must still get through on a busy PC."""


def start(site: Site, link_path: Path) -> None:
    """Returns once the daemon may connect to `link_path` and hand over the listening socket."""
    configure_logs("warning")
    cv2.setNumThreads(1)
    doorway = socket.socket(socket.AF_UNIX)
    doorway.bind(str(link_path))
    doorway.listen()
    threading.Thread(target=_run, args=[site, doorway], daemon=True).start()


def _run(site: Site, doorway: socket.socket) -> None:
    try:
        os.nice(_NICENESS)
        with doorway:
            link, _ = doorway.accept()
        _, (listener,), _, _ = socket.recv_fds(link, 1, 1)
        asyncio.run(_serve(site, link, Port(listener)))
    except Exception:
        log.exception("station_crashed")
    finally:
        os._exit(1)  # The daemon sees the link close, and starts another process.


async def _serve(site: Site, link: socket.socket, port: Port) -> None:
    daemon = DaemonLink(*await asyncio.open_unix_connection(sock=link, limit=MAX_LINE_BYTES))
    station = Station(site, daemon)
    compile_templates()
    config = uvicorn.Config(
        port.guarding(make_app(station)),
        backlog=BACKLOG,
        ssl_certfile=site.settings.tls_certificate,
        ssl_keyfile=site.settings.tls_key,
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
    jobs = [daemon.listen(), station.feed.count(), uvicorn.Server(config).serve([port])]
    done, _ = await asyncio.wait(map(asyncio.create_task, jobs), return_when="FIRST_COMPLETED")
    done.pop().result()
    os._exit(0)  # At once: pages must see that the daemon has gone.
