"""Stands in for a broker and a person at the station, from inside the daemon's namespace."""

import json
import socket
import ssl
import sys
from http.client import HTTPSConnection

BROKER_PORT, STATION_PORT = 1883, 8443
NOT_AUTHORISED = bytes([0x20, 3, 0, 0x87, 0])


def visit(password, next_password):
    """Gives the session's token."""
    trust, cookie = ssl.create_default_context(cafile="cell.crt"), ""

    def ask(method, path, **body):
        station = HTTPSConnection("127.0.0.1", STATION_PORT, context=trust, timeout=120)
        headers = {"X-Cell-Station": "1", "Content-Type": "application/json", "Cookie": cookie}
        station.request(method, path, json.dumps(body) if body else None, headers)
        answer = station.getresponse()
        print(answer.read().decode(errors="replace"), file=sys.stderr)
        return answer

    assert ask("POST", "/api/session", name=password, password="quality").status == 403
    assert ask("POST", "/api/session", name="quality", password=[password]).status == 422
    assert ask("POST", "/api/session", name="quality", password=next_password).status == 403
    cookie = ask("POST", "/api/session", name="quality", password=password).getheader("Set-Cookie")
    cookie = cookie.partition(";")[0]
    for path in ("/api/live", "/api/audit", "/api/export", "/api/inspections/1/report", "/access"):
        assert ask("GET", path).status == 200
    changed = ask("PUT", "/api/session/password", current=password, password=next_password)
    assert changed.status == 204
    return cookie.partition("=")[2]


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", BROKER_PORT)) as broker:
        print("ready", flush=True)
        broker.settimeout(120)
        with broker.accept()[0] as client:
            greeting = client.recv(4096).decode(errors="replace")
            client.sendall(NOT_AUTHORISED)
            client.recv(1)
    print(json.dumps({"greeting": greeting, "token": visit(*sys.argv[1:])}))
