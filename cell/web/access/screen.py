"""Who may look without signing in: a browser on this PC, and nobody else.

A proxy on this PC connects from a loopback address too, and may send any Host header. So where
others can reach the station, the cell's own screen has a loopback port that is not given to them.
"""

from starlette.requests import HTTPConnection

from cell.web.messages import StationConfig

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_OWN_NAMES = ("127.0.0.1", "localhost")


def looks_freely(connection: HTTPConnection, config: StationConfig) -> bool:
    if config.open_viewing:
        return True
    if tuple(connection.scope["server"]) != (_OWN_NAMES[0], config.screen_port):
        return False
    # Should a proxy be pointed at this port by mistake, most give themselves away.
    headers = connection.headers
    is_own_name = headers.get("host") in [f"{name}:{config.screen_port}" for name in _OWN_NAMES]
    return is_own_name and not any(name in headers for name in _PROXY_HEADERS)
