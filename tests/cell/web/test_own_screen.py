"""Who may look without signing in, where others can reach the station."""

import socket
from types import SimpleNamespace

import pytest
from starlette.requests import HTTPConnection

from cell.configuration.documents import ConfigError
from cell.configuration.settings import WebSettings
from cell.web.access.screen import looks_freely
from cell.web.service import listen_for_screen
from tests.support.line_peers import free_port

SHARED = SimpleNamespace(open_viewing=False, screen_port=8360)


def looks(server, **headers):
    lines = [(name.replace("_", "-").encode(), text.encode()) for name, text in headers.items()]
    scope = {"type": "http", "server": server, "client": ("127.0.0.1", 1), "headers": lines}
    return looks_freely(HTTPConnection(scope), SHARED)


@pytest.mark.parametrize("host", ["127.0.0.1:8360", "localhost:8360"])
def test_only_the_screen_s_own_port_is_open_whatever_a_request_calls_it(host):
    assert looks(("127.0.0.1", 8360), host=host)
    assert not looks(("127.0.0.1", 8370), host=host)
    assert not looks(("127.0.0.2", 8360), host=host)


def test_a_proxy_that_was_pointed_at_it_is_not_the_screen():
    assert not looks(("127.0.0.1", 8360), host="cell.example")
    assert not looks(("127.0.0.1", 8360), host="127.0.0.1:8360", x_forwarded_for="127.0.0.9")


def screen_port(station_port, **settings):
    with listen_for_screen(WebSettings(**settings), station_port) as listener:
        return listener.getsockname()[1]


def test_the_screen_s_port_follows_from_its_own_cell_s():
    port = free_port()
    assert screen_port(port - 20_000) == screen_port(8443, screen_port=port) == port


def test_only_a_named_port_that_is_taken_keeps_the_daemon_from_starting():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert screen_port(port - 20_000) != port
        assert screen_port(60_000) > 0
        with pytest.raises(ConfigError, match=r"web\.screen_port: cannot listen"):
            screen_port(8443, screen_port=port)
