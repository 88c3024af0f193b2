"""Who may look without signing in, where others can reach the station."""

from types import SimpleNamespace

import pytest
from starlette.requests import HTTPConnection

from cell.web.access.screen import looks_freely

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
