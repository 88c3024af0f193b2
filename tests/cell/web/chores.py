"""Work for jobs. Their processes import this, so it imports little."""

import os
import signal
import time
from pathlib import Path

from cell.daemon.configuration import RequestError


def wait(progress):
    (progress.scratch / "half-made").touch()
    progress(0.5, "Waiting")
    try:
        time.sleep(600)
    finally:
        (progress.folder / "tidied").touch()


def ignore_cancelling(progress):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    wait(progress)


def refuse(_):
    raise RequestError("allow more --minutes")


def crash(_):
    raise ZeroDivisionError("a bug")


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def describe_process(_):
    group = Path("/proc/self/autogroup")
    return {
        "pid": os.getpid(),
        "idle": os.sched_getscheduler(0) == os.SCHED_IDLE,
        "session": group.read_text().split()[-1] if group.exists() else "19",
        "offline": os.environ["HF_HUB_OFFLINE"],
    }
