"""Ways to run the `cell` program."""

import hashlib
import json
import subprocess
import sys

from typer.testing import CliRunner

from cell.cli.main import app
from tests.support.paths import ROOT


def invoke(*words, typed=None):
    """In this process. An error that the command does not handle fails the test."""
    return CliRunner().invoke(app, list(map(str, words)), typed, catch_exceptions=False)


def cell(*arguments, typed=""):
    """Its JSON lines. Any exit status but 0 fails the test."""
    command = [sys.executable, "-m", "cell", *map(str, arguments), "--json"]
    done = subprocess.run(command, input=typed, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines()]


def trial_folder(name):
    """Where a long trial keeps its progress. A change to the product starts it afresh."""
    tree = subprocess.run(
        ["git", "ls-files", "--stage", "cell", "drivers", "models", "config"],
        cwd=ROOT,
        capture_output=True,
        check=True,
    )
    changes = subprocess.run(["git", "diff"], cwd=ROOT, capture_output=True, check=True)
    version = hashlib.sha256(tree.stdout + changes.stdout).hexdigest()[:12]
    folder = ROOT / ".acceptance" / f"{name}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
