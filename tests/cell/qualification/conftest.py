import socket

import pytest

from cell.daemon import switching
from cell.qualification import gate
from models.runtime import detector
from tests.cell.qualification.cells import Plant


@pytest.fixture
def mes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (gate, switching):
        monkeypatch.setattr(module, "POLL_S", 0.02)
    monkeypatch.setattr(detector.Detector, "__init__", lambda *_: None)
    return Plant(monkeypatch.setattr)
