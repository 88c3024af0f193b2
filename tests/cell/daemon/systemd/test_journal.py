"""The priority at which each line reaches the journal."""

import os
import re
import subprocess
import sys

import pytest

from tests.cell.cli.test_run import SCRIPTED, SIMULATED
from tests.cell.daemon.systemd.units import directive
from tests.support.example_daemons import make_panel_bundle
from tests.support.paths import ROOT

EACH_LEVEL = """
import structlog
from cell.daemon.logs import configure_logs
configure_logs("debug")
for level in ("debug", "info", "warning", "error", "exception", "critical"):
    getattr(structlog.get_logger(), level)("two\\n<0>lines")
"""


def output_of(folder, *program, typed="", journal="output"):
    """Both streams lead to one place, which systemd names in the environment if it is its own."""
    for name in ("output", journal):
        (folder / name).touch()
    named = (folder / journal).stat()
    environment = os.environ | {
        "JOURNAL_STREAM": f"{named.st_dev}:{named.st_ino}",
        "PYTHONPATH": str(ROOT),
    }
    with (folder / "output").open("a") as output:
        command = [sys.executable, "-c", *program]
        streams = {"input": typed.encode(), "stdout": output, "stderr": output}
        subprocess.run(command, cwd=folder, env=environment, check=True, **streams)
    return (folder / "output").read_text().splitlines()


@pytest.mark.parametrize(
    ("journal", "prefixes"),
    [("output", ["<7>", "<6>", "<4>", "<3>", "<3>", "<2>"]), ("inherited", [""] * 6)],
)
def test_a_log_line_states_its_priority_only_to_the_journal(tmp_path, journal, prefixes):
    lines = output_of(tmp_path, EACH_LEVEL, journal=journal)
    assert [line.partition("{")[0] for line in lines] == prefixes


def test_what_states_no_priority_is_an_error_and_a_sound_run_has_none(tmp_path):
    assert directive("SyslogLevel") == ["err"]
    make_panel_bundle(tmp_path / "panel")
    lines = output_of(tmp_path, SCRIPTED, *SIMULATED, typed="reset\nstart\nquit\n")
    assert [line for line in lines if not re.match("<[4-7]>", line)] == []
    assert any(re.match(r'<6>( +1  |\{"id")', line) for line in lines)
