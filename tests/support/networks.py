"""Fixtures for peers that listen on fixed ports."""

import ctypes.util
import importlib.util
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.peers import require_peer


@pytest.fixture
def loopback_only(tmp_path, monkeypatch):
    """Puts the test's child processes in a network namespace with nothing but loopback.

    Nothing can reach the PC's networks, and parallel tests do not compete for a fixed port.
    Yields the words that run any other command there.
    """
    require_peer(shutil.which("ip") and shutil.which("unshare"), "iproute2 util-linux")
    command = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        "ip link set lo up && echo && cat",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require_peer(holder.stdout.readline(), "util-linux, with user namespaces allowed")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nexec {shlex.join([*enter, sys.executable])} "$@"\n')
        python.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(python))
        yield enter


@pytest.fixture
def aravis_network(loopback_only):
    present = importlib.util.find_spec("gi") and ctypes.util.find_library("aravis-0.8")
    packages = "gir1.2-aravis-0.8 libgirepository1.0-dev libcairo2-dev (then the `aravis` extra)"
    require_peer(present, packages)
    return loopback_only


@pytest.fixture
def x_network(loopback_only):
    require_peer(shutil.which("Xvfb") and shutil.which("xset"), "xvfb x11-xserver-utils")
    return loopback_only
