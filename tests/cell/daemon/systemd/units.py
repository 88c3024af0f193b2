"""Reading the shipped unit, with systemd's own help."""

import shutil
import subprocess

from tests.support.paths import ROOT
from tests.support.peers import require_peer

UNIT = ROOT / "systemd" / "inspection-cell.service"


def directive(key, unit=UNIT):
    """The words of all its assignments."""
    pairs = (line.partition("=") for line in unit.read_text().splitlines())
    return [word for name, _, value in pairs if name == key for word in value.split()]


def analyze(*arguments):
    require_peer(shutil.which("systemd-analyze"), "systemd")
    command = ["systemd-analyze", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def system_calls(group):
    lines = map(str.strip, analyze("syscall-filter", group).stdout.splitlines()[1:])
    names = {line for line in lines if line and not line.startswith("#")}
    return set().union(*(system_calls(name) if name[0] == "@" else {name} for name in names))
