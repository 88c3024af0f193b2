import asyncio
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

from drivers.device import DeviceError
from drivers.process.child import ChildProcess
from tests.drivers.process.served import Served, broken_factory


@pytest.fixture
async def child():
    child = ChildProcess("camera", Served)
    await child.start(30)
    yield child
    await child.close()


async def test_large_values_cross_intact(child):
    payload = os.urandom(9_000_000)
    assert await child.call("echo", payload, timeout_s=30) == payload


async def test_arrays_of_any_layout_cross_intact_and_writable(child):
    whole = np.random.default_rng(0).integers(0, 256, (1200, 900, 3), np.uint8)
    sent = [whole, whole[::2, 1:], whole.T, whole[:0], np.array(1.5), np.eye(4)]
    for there, back in zip(sent, await child.call("echo", sent, timeout_s=30), strict=True):
        assert np.array_equal(there, back)
        assert back.dtype == there.dtype
        assert back.flags.writeable


async def test_a_child_that_stops_reading_a_large_call_is_killed(child):
    os.kill(await child.call("pid", timeout_s=30), signal.SIGSTOP)
    with pytest.raises(DeviceError, match="did not finish"):
        await child.call("echo", np.zeros(9_000_000, np.uint8), timeout_s=0.1)
    assert not child.running


async def test_errors_cross_and_the_child_lives_on(child):
    with pytest.raises(KeyError, match="no such node"):
        await child.call("refuse", timeout_s=30)
    with pytest.raises(RuntimeError, match="-1011 timeout"):
        await child.call("refuse_oddly", timeout_s=30)
    assert child.running


async def test_a_cancelled_call_does_not_answer_the_next_one(child):
    first = asyncio.create_task(child.call("echo", "old", 0.2, timeout_s=30))
    await asyncio.sleep(0.02)
    first.cancel()
    assert await child.call("echo", "new", timeout_s=30) == "new"


async def test_a_hung_child_is_killed_and_can_restart(child):
    pid = await child.call("pid", timeout_s=30)
    with pytest.raises(DeviceError, match=r"camera: echo did not finish within 0\.1 s"):
        await child.call("echo", None, 600, timeout_s=0.1)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    await child.start(30)
    assert await child.call("pid", timeout_s=30) != pid


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGABRT], ids=["stop", "watchdog"])
async def test_it_outlives_what_systemd_sends_to_every_process(child, number):
    os.kill(await child.call("pid", timeout_s=30), number)
    assert await child.call("echo", "alive", timeout_s=30) == "alive"


async def test_a_death_is_reported(child):
    with pytest.raises(DeviceError, match="status 7"):
        await child.call("die", timeout_s=30)
    assert not child.running


async def test_a_failing_factory_raises_its_own_error():
    child = ChildProcess("camera", broken_factory)
    with pytest.raises(FileNotFoundError, match="SDK is missing"):
        await child.start(30)
    assert not child.running


PARENT = """
import asyncio, sys
from drivers.process.child import ChildProcess
from tests.drivers.process.served import Served

async def main():
    child = ChildProcess("arm", Served, sys.argv[1])
    await child.start(30)
    pid = await child.call("pid", timeout_s=30)
    work = asyncio.create_task(child.call("echo", None, float(sys.argv[2]), timeout_s=900))
    await asyncio.sleep(0.05)
    print(pid, flush=True)
    await asyncio.sleep(900)

asyncio.run(main())
"""


@pytest.mark.parametrize(("busy_s", "closes"), [(0, True), (600, False)])
def test_the_child_ends_with_a_killed_parent(tmp_path, pytestconfig, busy_s, closes):
    farewell = tmp_path / "farewell"
    command = [sys.executable, "-c", PARENT, farewell, str(busy_s)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as parent:
        child = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    ended, _, _ = select.select([child], [], [], 30)
    os.close(child)
    assert ended
    assert farewell.exists() == closes
