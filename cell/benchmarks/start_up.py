"""From starting `cell run` until it tells its service manager that it is ready."""

import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from cell.benchmarks.measures import BenchmarkError, Measure, Target
from cell.benchmarks.workload import CONFIG, Workload

_READY_S = Target(5, 2)
_PATIENCE_S = 180


def measure(workload: Workload, starts: int, scratch: Path) -> Iterator[Measure]:
    """The simulated camera's process starts too, though devices need not have counted."""
    environment = dict(os.environ)
    # An installed service has its bytecode, whatever this shell says.
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    _start_s(workload, environment)
    samples = [_start_s(workload, environment) for _ in range(starts)]
    yield Measure.of("start_s", "Service start to ready", "s", samples, _READY_S)


def _start_s(workload: Workload, environment: dict[str, str]) -> float:
    address = f"inspection-cell/bench/{uuid.uuid4()}"
    command = [sys.executable, "-P", "-m", "cell", "run", f"--config={CONFIG}"]
    command += [f"--set={override}" for override in workload.overrides]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{address}")
        manager.settimeout(1)
        environment = environment | {"NOTIFY_SOCKET": f"@{address}"}
        started_s = time.monotonic()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as daemon:
            try:
                message = _await_ready(manager, daemon, started_s + _PATIENCE_S)
                ready_s = time.monotonic() - started_s
            finally:
                daemon.terminate()
    if not message.startswith("STATUS=Stopped"):
        raise BenchmarkError(f"the daemon started with a fault: {message}")
    return ready_s


def _await_ready(manager: socket.socket, daemon: subprocess.Popen[bytes], until_s: float) -> str:
    while daemon.poll() is None and time.monotonic() < until_s:
        try:
            message = manager.recv(4096).decode()
        except TimeoutError:
            continue
        if "READY=1" in message:
            return message
    raise BenchmarkError("the daemon did not become ready")
