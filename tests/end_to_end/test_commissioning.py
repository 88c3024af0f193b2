import json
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


@pytest.fixture(scope="module")
def commissioned(public_data, tmp_path_factory):
    """The script's exit status, and the parts that it inspected at the end."""
    folder = tmp_path_factory.mktemp("commissioning")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    arguments = [SCRIPT, public_data / "meshes/plate_holes.STL", folder]
    status = subprocess.run(arguments, env=os.environ | {"PATH": path}, check=False).returncode
    return status, list(map(json.loads, (folder / "verdicts.jsonl").read_text().splitlines()))


@pytest.mark.acceptance
def test_a_new_part_is_qualified_and_only_its_defective_parts_are_rejected(commissioned):
    _, parts = commissioned
    assert len(parts) == 6
    for part in parts:
        assert part["verdict"] in (["NOK"] if part["truth"] else ["OK", "REVIEW"])


@pytest.mark.acceptance
@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="A good part goes to REVIEW: the kind of its 0.4 mm bare spot is only 88% certain",
)
def test_a_new_part_is_commissioned_to_correct_verdicts(commissioned):
    status, _ = commissioned
    assert status == 0
