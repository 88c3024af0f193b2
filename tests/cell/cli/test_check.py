import json
import socket
from pathlib import Path

import pytest

from cell.daemon import checkup, device_factory
from drivers.panel.interface import Button
from drivers.sim.cell import SimulatedCell
from tests.support.bench import ScriptedInference
from tests.support.example_daemons import EXAMPLES, make_panel_bundle
from tests.support.program import invoke
from tests.support.stored_parts import open_store


@pytest.fixture(autouse=True)
def cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_panel_bundle(tmp_path / "panel")
    cell = SimulatedCell(0, "painted_panel", render=False)
    monkeypatch.setattr(device_factory, "SimulatedCell", lambda *_, **__: cell)
    return cell


def check(*overrides):
    options = [f"--set={each}" for each in ("inference.models=panel", *overrides)]
    config = str(EXAMPLES / "simulated-cell.yaml")
    result = invoke("check", "--json", "--config", config, *options)
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    return result.exit_code, [finding["check"] for finding in findings if not finding["ok"]]


def test_a_sound_cell_passes_and_is_left_untouched(cell, monkeypatch):
    monkeypatch.setattr(checkup, "ChildInference", lambda *_: ScriptedInference())
    assert check() == (0, [])
    assert (list(cell.log), Path("cell-data").exists()) == ([], False)


def test_a_missing_archive_is_found_before_the_disk_fills(monkeypatch):
    monkeypatch.setattr(checkup, "ChildInference", lambda *_: ScriptedInference())
    assert check("retention.archive_dir=share") == (2, ["storage"])
    Path("share").mkdir()
    assert check("retention.archive_dir=share") == (0, [])


def test_every_problem_is_listed(cell):
    cell.inject("arm_error")
    cell.inject("camera_hang")
    cell.hold(Button.START)
    cell.set_estop(pressed=True)
    assert check("display=null", "camera.connect_timeout_s=0.01") == (
        2,
        ["configuration", "camera", "arm", "interlocks", "interlocks"],
    )


def test_models_that_cannot_load_are_found():
    assert check() == (2, ["models"])


def test_what_would_keep_the_daemons_servers_from_starting_is_found(monkeypatch):
    monkeypatch.setattr(checkup, "ChildInference", lambda *_: ScriptedInference())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        metrics = f"metrics.address=127.0.0.1:{taken.getsockname()[1]}"
        found = check(metrics, "web.tls_certificate=none.pem", "web.tls_key=none.key")
    assert found == (2, ["metrics", "web"])


def test_a_running_daemon_keeps_its_devices(cell):
    cell.inject("arm_error")
    with open_store(Path("cell-data")):
        assert check() == (2, ["storage"])
