"""Checks that every request passes before any route sees it, and headers on every answer."""

import time
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

REQUESTS_PER_S = 100
BURST = 1000
"""The page of a part with many views asks for all their pictures at once."""

CHANGE_HEADER = "X-Cell-Station"
"""A page of another site cannot send a header of our choosing, since we grant no CORS request."""
MAX_BODY_BYTES = 2_000_000
_STOP = "/api/commands/stop"
_FOREIGN = 403, "The request came from another site"
_ANSWER_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class RateLimiter:
    """Keeps one runaway script from taking the station away from everyone else."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paid_until_s: dict[str, float] = {}
        self._tidy_at_s = 0.0

    def admits(self, address: str) -> bool:
        now_s, credit_s = self._clock(), BURST / REQUESTS_PER_S
        if now_s >= self._tidy_at_s:
            self._tidy_at_s = now_s + credit_s
            self._paid_until_s = {a: s for a, s in self._paid_until_s.items() if s > now_s}
        until_s = max(now_s, self._paid_until_s.get(address, now_s)) + 1 / REQUESTS_PER_S
        if until_s - now_s > credit_s:
            return False
        self._paid_until_s[address] = until_s
        return True


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, host_names: Iterable[str]) -> None:
        self._app = app
        self._host_names = {"localhost", *(name.lower().rstrip(".") for name in host_names)}
        self._limiter = RateLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _ANSWER_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if refusal := self._refusal(scope, Headers(scope=scope)):
            status, detail = refusal
            is_http = scope["type"] == "http"
            advice = {"Retry-After": "1"} if status == 429 else None
            app = JSONResponse({"detail": detail}, status, advice) if is_http else WebSocketClose()
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        if _name_in(host) not in {*self._host_names, scope["server"][0]}:
            return 400, "This cell does not go by that name. Add it to web.host_names"
        # By port too, since a proxy's clients share their address with the cell's own screen.
        client = f"{scope['client'][0]} {scope['server'][1]}"
        if scope["path"] != _STOP and not self._limiter.admits(client):
            return 429, f"An address may make {REQUESTS_PER_S} requests a second at most"
        if scope.get("method") in ("GET", "HEAD"):
            # Another site may link here, but not keep this PC busy with pictures and exports.
            foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            return _FOREIGN if foreign and headers.get("sec-fetch-dest") != "document" else None
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _FOREIGN
        if scope["type"] != "http":
            return None
        if CHANGE_HEADER not in headers:
            return 403, f"A change needs the header {CHANGE_HEADER}: 1"
        if "transfer-encoding" in headers:
            return 411, "A request must state its length"
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"A request may have {MAX_BODY_BYTES:,} bytes at most"
        return None


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host else (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""
