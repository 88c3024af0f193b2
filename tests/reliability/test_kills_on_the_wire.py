"""SIGKILL in mid-move, with the real drivers and models. The emulated hardware outlives it."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.cell.simulation.emulation.test_whole_daemon import operating
from tests.reliability.kill_trial import children_of
from tests.support.emulated_rig import PATIENCE_S, bundle, pose, serve

__all__ = ["bundle", "serve"]
pytestmark = pytest.mark.acceptance

SETTINGS = ("--set=web.enabled=false", "--set=recovery.speed_fraction=0.5")


def is_running(pid):
    try:
        return Path("/proc", str(pid), "stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def identity(pid):
    """Every reset replaces some of the children, so their libraries name those."""
    libraries = Path("/proc", str(pid), "maps").read_text()
    return next((name for name in ("libaravis", "pygame", "rtde") if name in libraries), pid)


def test_the_daemon_s_death_stops_the_axes_and_ends_its_children(serve):
    rig = serve()
    with operating(rig, *SETTINGS, "--set=arm.speed_deg_s=4") as station:
        children = children_of(station.daemon.process.pid)
        station.under_way()
        station.daemon.process.kill()
        stopped = rig.stays_still()
        assert 0 < stopped[-1] < 14, "the table should have stopped short of the waypoint"
        give_up_s = time.monotonic() + PATIENCE_S
        while any(map(is_running, children)):
            assert time.monotonic() < give_up_s, "a child was left behind"
            time.sleep(0.5)
        assert (pose(seen := rig.do("look")), seen["lit"]) == (stopped, [])
    # This checks that neither start-up nor reset moves anything.
    with operating(rig, *SETTINGS, "--set=arm.speed_deg_s=15") as station:
        assert any("unfinished_part_stored_as_error" in line for line in station.daemon.log)
        station.start()
        assert station.outcome("IDLE")["verdict"] == "OK"


def test_each_child_s_death_is_named_and_a_reset_replaces_it(serve):
    rig, codes = serve(), []
    with operating(rig, *SETTINGS, "--set=arm.speed_deg_s=15") as station:
        daemon = station.daemon.process.pid
        for victim in [identity(child) for child in children_of(daemon)]:
            (child,) = [child for child in children_of(daemon) if identity(child) == victim]
            station.under_way()
            os.kill(child, signal.SIGKILL)
            part = station.outcome("ABORTED")
            codes.append(part["error_code"])
            rig.stays_still()
            rig.shows("amber", "red")
            station.get_ready()
        station.start()
        assert station.outcome("IDLE")["verdict"] == "OK"
    assert sorted(codes) == ["arm", "camera", "display", "inference", "panel", "turntable"]
