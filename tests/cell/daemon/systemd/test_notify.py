import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from cell.control.faults import Fault
from cell.control.panel import PanelLink
from cell.control.state_machine import Machine, State
from cell.control.status import Status, StatusFeed
from cell.daemon.systemd.notify import notify_systemd
from tests.cell.cli.test_run import SCRIPTED, SIMULATED
from tests.support import bench
from tests.support.example_daemons import make_panel_bundle
from tests.support.paths import ROOT
from tests.virtual_time import virtually


@pytest.fixture
def systemd(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + listener.getsockname()[1:].decode())
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")
        yield listener


def heard(systemd):
    lines = []
    with suppress(BlockingIOError):
        while True:
            lines += systemd.recv(4096, socket.MSG_DONTWAIT).decode().split("\n")
    return lines


def test_the_daemon_reports_ready_feeds_the_watchdog_and_says_when_it_stops(
    systemd, tmp_path, monkeypatch
):
    def wait_for(line):
        while line not in (lines := systemd.recv(4096).decode().split("\n")):
            before.extend(lines)
        return lines

    make_panel_bundle(tmp_path / "panel")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    systemd.settimeout(120)
    before = []
    # Nobody reads its log, and the pipe is full from the start.
    unread, log = os.pipe()
    os.set_blocking(log, False)
    with suppress(BlockingIOError):
        while True:
            os.write(log, bytes(4096))
    os.set_blocking(log, True)
    command = [sys.executable, "-c", SCRIPTED, *SIMULATED]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=log) as daemon:
        try:
            assert wait_for("READY=1")[0].startswith("STATUS=Stopped: Press reset")
            assert before[0].startswith("STATUS=Clearing")
            wait_for("WATCHDOG=1")
            daemon.send_signal(signal.SIGTERM)
            wait_for("STOPPING=1")
            assert daemon.wait(120) == 0
        finally:
            daemon.kill()
            os.close(unread)
            os.close(log)


@virtually
async def test_text_from_a_device_cannot_speak_to_systemd(systemd):
    fault = Fault("scanner", "read A\nWATCHDOG=1\nMAINPID=1", "Scan again")
    feed = StatusFeed(Status("recipe", Machine(state=State.ABORTED, fault=fault)))
    notifying = asyncio.create_task(notify_systemd(feed, lambda: False))
    await asyncio.sleep(5)
    notifying.cancel()
    await asyncio.wait([notifying])
    assert [line.partition("=")[0] for line in heard(systemd)] == ["STATUS", "READY"]


@virtually
async def test_the_watchdog_is_fed_through_a_fault_but_not_a_wedged_sequencer(
    systemd, tmp_path, monkeypatch
):
    async def feeds_after(wait_s):
        await asyncio.sleep(wait_s)
        heard(systemd)
        await asyncio.sleep(2)
        return heard(systemd).count("WATCHDOG=1")

    async with bench.running(tmp_path) as cell:
        sequencer = cell.sequencer
        notifying = asyncio.create_task(notify_systemd(sequencer.status, lambda: sequencer.healthy))
        assert await feeds_after(1) >= 3
        cell.cell.inject("panel_hang")
        for _ in range(40):
            assert await feeds_after(0) >= 3
        cell.cell.clear("panel_hang")
        monkeypatch.setattr(PanelLink, "exchange", lambda *_: asyncio.Event().wait())
        assert await feeds_after(100) == 0
        notifying.cancel()
        await asyncio.wait([notifying])
