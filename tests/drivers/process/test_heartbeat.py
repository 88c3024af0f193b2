import asyncio
import contextlib
import json
import signal
import sys
import threading

import pytest

from drivers.device import DeviceError
from drivers.emulators.io_box import IoBoxEmulator
from drivers.panel.interface import PanelOutputs
from drivers.process.guard import Guard
from tests.drivers.rigs import axis_emulator, new_cell, patient, serving, stays_still
from tests.support.waiting import until

AXES = ("universal_robots", "grbl", "icl_rs")


class BrieflyOutOfReach:
    tend_period_s = 0.01

    def __init__(self, safe):
        self._safe, self._failures = safe, 2

    def make_safe(self):
        self._failures -= 1
        if self._failures >= 0:
            raise DeviceError("turntable", "did not answer", "Check its cable")
        self._safe.set()

    def tend(self): ...

    def disconnect(self): ...


def test_a_stop_that_a_lapse_could_not_deliver_is_sent_again():
    safe = threading.Event()
    with contextlib.closing(Guard("turntable", 0.01, BrieflyOutOfReach, safe)):
        assert safe.wait(20)


@pytest.mark.parametrize(
    "blow",
    [signal.SIGSTOP, pytest.param(signal.SIGKILL, marks=pytest.mark.acceptance)],
    ids=lambda blow: blow.name,
)
async def test_the_children_of_a_frozen_or_dead_daemon_make_safe(blow, tmp_path, pytestconfig):
    cells, panel_cell = [new_cell(time_scale=0.5) for _ in AXES], new_cell()
    peers = [axis_emulator(name, cell, tmp_path) for name, cell in zip(AXES, cells, strict=True)]
    peers.append(IoBoxEmulator(panel_cell))
    async with contextlib.AsyncExitStack() as stack:
        for peer in peers:
            await stack.enter_async_context(serving(peer))
        settings = [patient(peer.driver_settings, heartbeat_timeout_s=1) for peer in peers]
        daemon = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.drivers.process.frozen_daemon", json.dumps(settings)),
            cwd=pytestconfig.rootpath,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            await until(lambda: all(cell.moving for cell in cells) and panel_cell.outputs.green)
            daemon.send_signal(blow)
            # Left alone, each move would take longer than these waits allow.
            await until(lambda: not any(cell.moving for cell in cells))
            await until(lambda: panel_cell.outputs == PanelOutputs())
            assert cells[0].arm.state.joints_deg[0] > 0
            assert all(cell.turntable.true_angle_deg < 300 for cell in cells[1:])
            if blow == signal.SIGSTOP:
                motions = [len(cell.log) for cell in cells]
                daemon.send_signal(signal.SIGCONT)
                said, _ = await asyncio.wait_for(daemon.communicate(), 30)
                assert said.decode().count("because the daemon was silent for over 1 s") == 4
                assert [len(cell.log) for cell in cells] == motions
                assert panel_cell.outputs == PanelOutputs()
            assert await stays_still(cells[0])
        finally:
            with contextlib.suppress(ProcessLookupError):
                daemon.kill()
            await daemon.communicate()
