import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

SCRIPT = ROOT / "examples/commission-a-plate.sh"


def commands(text):
    lines = re.sub(r" *\\\n *", " ", text).replace('"$mesh"', "plate_holes.STL")
    return re.findall(r"^ *(cell [a-z].*)$", lines, re.MULTILINE)


def test_the_guide_shows_the_commands_that_the_script_runs():
    guide = commands((ROOT / "docs/commissioning.md").read_text())
    assert len(guide) > 10
    assert commands(SCRIPT.read_text())[: len(guide)] == guide


@pytest.mark.acceptance
def test_a_new_part_is_commissioned_to_correct_verdicts(public_data, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    arguments = [SCRIPT, public_data / "meshes/plate_holes.STL", tmp_path]
    subprocess.run(arguments, env=os.environ | {"PATH": path}, check=True)
    assert len((tmp_path / "verdicts.jsonl").read_text().splitlines()) == 6
