"""The unmodified daemon, with its real drivers, against `cell emulate`."""

import json
import os
import re
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from cell import EXAMPLES
from cell.configuration.documents import load_document
from cell.configuration.settings import Settings
from cell.daemon.claims import claim_devices
from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from tests.cell.daemon.systemd.units import directive, system_calls
from tests.support.emulated_rig import pose, running
from tests.support.program import invoke

LOAD_POSE = pytest.approx((*PARKED_JOINTS_DEG, 0), abs=0.1)
SLOW = ("--set=arm.speed_deg_s=6", "--set=recovery.speed_fraction=0.5")
DEVICES = ("camera", "display", "arm", "turntable", "panel", "scanner")


class Station:
    def __init__(self, rig, daemon):
        self.rig, self.daemon = rig, daemon

    def press(self, button):
        # The daemon ignores a press that it cannot be sure came after its last change.
        time.sleep(0.5)
        self.rig.do(f"press {button}")

    def get_ready(self):
        """Reset moves nothing, and the start after it brings the cell back."""
        before = self.rig.stays_still()
        self.press("reset")
        state = self.reach("IDLE")
        assert pose(self.rig.do("look")) == before
        if "slow move" in state["instruction"]:
            self.press("start")
            self.reach("IDLE")
        assert pose(self.rig.until(lambda seen: "safe_to_load" in seen["lit"])) == LOAD_POSE

    def start(self, sort="good", code=None):
        self.rig.do("open", "remove", f"load {sort}", "close", f"scan {code}" if code else "look")
        self.press("start")

    def reach(self, state):
        reached = self.daemon.rests()
        assert reached["state"] == state, reached
        return reached

    def outcome(self, state):
        self.reach(state)
        return self.daemon.next()

    def under_way(self):
        self.start()
        self.rig.until(lambda seen: seen["moving"])


@contextmanager
def operating(rig, *options):
    with running("run", "--config", rig.config, *options) as daemon:
        station = Station(rig, daemon)
        station.reach("STOPPED")
        station.get_ready()
        yield station


def test_button_presses_inspect_parts_over_the_wire(serve):
    rig = serve()
    with operating(rig, "--set=recovery.speed_fraction=0.5") as station:
        station.start("good", "PART-1")
        part = station.outcome("IDLE")
        assert (part["part_id"], part["verdict"], part["simulated"]) == ("PART-1", "OK", True)
        rig.shows("green", "safe_to_load")

        beside = rig.cell("hil", "--set=storage.data_dir=elsewhere")
        assert (beside.returncode, "in use by the daemon" in beside.stderr) == (2, True)
        rig.shows("green", "safe_to_load")

        rig.do("unplug panel")
        station.reach("ABORTED")
        rig.do("plug panel")
        rig.shows("amber", "red")

        station.get_ready()
        station.start("bad")
        part = station.outcome("IDLE")
        assert part["verdict"] == "NOK"
        assert {defect["kind"] for defect in part["defects"]} == {"lack_of_paint"}
        rig.shows("red", "safe_to_load")

        # As when the kernel kills the whole service: no driver is left to switch off.
        for pid in [*_children(station.daemon.process.pid), station.daemon.process.pid]:
            os.kill(pid, signal.SIGSTOP)
        for pid in [*_children(station.daemon.process.pid), station.daemon.process.pid]:
            os.kill(pid, signal.SIGKILL)
        station.daemon.process.wait()
    assert rig.do("look")["lit"] == ["red", "safe_to_load"]
    assert rig.cell("service", "make-safe").returncode == 0
    assert rig.do("look")["lit"] == []


def _children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


@pytest.mark.parametrize("command", [["hil"], ["check"], ["service", "make-safe"]])
def test_no_command_opens_a_device_that_another_holds(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = EXAMPLES / "simulated-cell.yaml"
    change = f"scanner={{driver: serial, serial_port: {tmp_path}/port}}"
    with claim_devices(load_document(config, Settings, [change])):
        done = invoke(*command, "--config", str(config), "--set", change)
    assert (done.exit_code, "in use by the daemon" in " ".join(done.output.split())) == (2, True)


def test_check_lists_every_problem_at_once(serve):
    rig = serve("--table=icl_rs")
    before = pose(rig.do("unplug arm", "unplug turntable", "unplug scanner", "estop", "hold start"))
    done = rig.cell("check", "--json", "--set=camera.serial=another", "--set=inference.models=none")
    findings = map(json.loads, done.stdout.splitlines())
    failed = sorted(finding["check"] for finding in findings if not finding["ok"])
    assert done.returncode == 2
    assert failed == [
        *("arm", "camera", "configuration", "interlocks", "interlocks", "scanner", "turntable")
    ]
    assert pose(rig.do("look")) == before


@pytest.mark.acceptance
def test_a_frozen_daemon_is_stopped_by_its_drivers(serve):
    rig = serve()
    with operating(rig, "--set=arm.speed_deg_s=2", "--set=recovery.speed_fraction=0.5") as station:
        station.under_way()
        station.daemon.process.send_signal(signal.SIGSTOP)
        try:
            stopped = rig.stays_still()
        finally:
            station.daemon.process.send_signal(signal.SIGCONT)
        assert 0 < stopped[-1] < 14, "the table should have stopped short of the waypoint"
        assert station.outcome("ABORTED")["verdict"] == "ERROR"
        assert rig.stays_still() == stopped
        rig.shows("amber", "red")
        station.get_ready()


@pytest.mark.acceptance
@pytest.mark.parametrize(("table", "halt"), [("grbl", "press stop"), ("icl_rs", "open")])
def test_it_recovers_from_a_stop_in_each_segment(serve, table, halt):
    rig = serve(f"--table={table}")
    # The base joint and the table tell the four segments apart.
    segments = [
        lambda base, angle: base < 170 and angle > 1,
        lambda base, angle: base > 170.3 and angle > 0,
        lambda base, angle: base > 164 and angle < -1,
        lambda base, angle: 164.3 < base < 166 and angle > -15 + (base - 164) * 4,
    ]
    with operating(rig, *SLOW) as station:
        for within in segments:
            station.start()
            rig.until(lambda seen, within=within: within(seen["joints_deg"][0], seen["table_deg"]))
            rig.do(halt)
            verdict = station.outcome("ABORTED" if halt == "open" else "STOPPED")["verdict"]
            # The last is the way home, where a verdict that is already stored stands.
            assert verdict == "ERROR" or (verdict, within) == ("OK", segments[-1])
            rig.do("close")
            assert rig.stays_still() != LOAD_POSE
            station.get_ready()
        station.start()
        assert station.outcome("IDLE")["verdict"] == "OK"


@pytest.mark.acceptance
def test_each_device_comes_back_after_unplugging(serve):
    rig = serve()
    with operating(rig, "--set=arm.speed_deg_s=15", "--set=recovery.speed_fraction=0.5") as station:
        for device in DEVICES:
            station.under_way()
            rig.do(f"unplug {device}")
            assert station.outcome("ABORTED")["verdict"] == "ERROR", device
            rig.stays_still()
            rig.do(f"plug {device}")
            rig.shows("amber", "red")
            station.get_ready()
        station.start("good", "LAST")
        part = station.outcome("IDLE")
        assert (part["part_id"], part["verdict"]) == ("LAST", "OK")


@pytest.mark.acceptance
def test_the_example_recipe_is_inspected_whole(serve):
    rig = serve(short=False)
    with operating(rig) as station:
        for sort, verdict in (("good", "OK"), ("bad", "NOK")):
            station.start(sort)
            part = station.outcome("IDLE")
            assert (part["verdict"], part["views"]) == (verdict, 8)
        station.daemon.process.terminate()
        assert station.daemon.process.wait() == 0
    assert rig.do("look")["lit"] == []


@pytest.mark.acceptance
def test_the_service_allows_every_system_call_that_the_daemon_makes(serve, tmp_path, monkeypatch):
    rig, trace = serve(), tmp_path / "trace"
    traced = tmp_path / "traced"
    strace = f"strace -f -qq -D -o {trace} --status=successful"
    traced.write_text(
        Path(sys.executable)
        .read_text()
        .replace("--preserve-credentials", f"--preserve-credentials {strace}")
    )
    traced.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(traced))
    with operating(rig) as station:
        station.start()
        assert station.outcome("IDLE")["verdict"] == "OK"
    text = trace.read_text(errors="replace")
    calls = set(re.findall(r"^\d+ +(\w+)\(", text, re.MULTILINE))
    assert {"openat", "ioctl", "connect"} <= calls
    calls.discard("fchown")  # SQLite makes it only as root, which the namespace pretends to be.
    assert calls - (system_calls("@system-service") - system_calls("@privileged")) == set()
    assert set(re.findall(r" socket\((\w+)", text)) <= set(directive("RestrictAddressFamilies"))
