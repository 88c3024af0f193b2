"""Small cells as earlier releases left them. `freeze.py` makes one."""

import json
import tarfile
from pathlib import Path

from tests.support.program import invoke

ARCHIVES = Path(__file__).with_name("formats")
RELEASES = sorted(ARCHIVES.glob("*.tar.xz"))
PASSWORD = "the frozen cell's password"


def thaw(folder, archive=None):
    with tarfile.open(archive or RELEASES[-1]) as tar:
        tar.extractall(folder, filter="data")
    return folder


def lines(*words):
    result = invoke(*words, "--json")
    assert result.exit_code == 0, result.output
    return result.stdout


def objects(*words):
    return [json.loads(line) for line in lines(*words).splitlines()]


def readings(folder):
    """All that the records say, wherever the folder lies."""
    found = {
        f"{command} {name}": lines(*command.split(), "--data-dir", folder / name)
        for name in ("data", "data/trials", "backup")
        for command in ("results", "audit", "outbox", "users list")
    }
    found["history"] = lines("calibrate", "history", folder / "calibration.yaml")
    return {
        key: [json.loads(line) for line in text.replace(str(folder), "").splitlines()]
        for key, text in found.items()
    }
