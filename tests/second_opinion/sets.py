"""The sets of panels, rendered once and kept, and judged through the command line alone.

`python -m tests.second_opinion.sets development FOLDER` renders a set to look at.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

from tests.second_opinion.panels import Sheet, make_panel
from tests.support.paths import ROOT

HERE = Path(__file__).parent
RECIPE = ROOT / "config/recipes/painted-panel.yaml"
CONFIG = ROOT / "config/simulated-cell.yaml"
SHEET = Sheet.of_recipe(RECIPE)

_DEFECTS = "dent bump inclusion dent scratch bump crater dent run lack_of_paint".split()  # noqa: SIM905
_TOLERABLE = ("dent", "bump", "scratch", "lack_of_paint")


def _panels(first_seed, defective, good):
    kinds, tolerable = cycle(_DEFECTS), cycle(_TOLERABLE)
    flaws = [(next(kinds), "plain" if number % 3 else "marginal") for number in range(defective)]
    flaws += [(None,) if number % 3 else (next(tolerable), "tolerable") for number in range(good)]
    return dict(enumerate(flaws, first_seed))


SETS = {
    "sample": {3: ("dent", "marginal")},
    "development": _panels(0, 14, 6),
    "wrecks": {20: ("crushed",), 21: ("folded",), 22: ("wholly_bare",)},
    "trial": _panels(1000, 60, 40),
}
"""By seed. Nothing is tuned or trained on the trial's."""


def _run(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cache(template, name):
    """A folder for what these scenes make of this template."""
    sources = [HERE / "panels.py", HERE / "renderer.py", *sorted(template.rglob("*.*"))]
    key = hashlib.sha256(SHEET.inspected.wkb + f"{version('mitsuba')} {SETS[name]}".encode())
    for file in filter(Path.is_file, sources):
        key.update(file.read_bytes())
    return Path(os.environ.get("MITSUBA_CACHE", ROOT / ".acceptance/mitsuba"), key.hexdigest()[:12])


def rendered(name, *folder):
    """The set's captures, each with its truth.json. Mitsuba's LLVM stays out of this process."""
    return list(map(Path, _run("tests.second_opinion.sets", name, *folder).splitlines()))


def _render(name, folder=None):
    from tests.second_opinion.renderer import render

    captures = []
    with tempfile.TemporaryDirectory() as scratch:
        template = Path(scratch, "template")
        _run("cell", "shots", RECIPE, "--config", CONFIG, "--out", template)
        folder = folder or _cache(template, name)
        for seed, flaw in SETS[name].items():
            captures.append(folder / f"{seed:03d}")
            if not captures[-1].exists():
                folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(prefix=".", dir=folder) as unfinished:
                    capture = Path(unfinished, "capture")
                    render(template, make_panel(SHEET, seed, *flaw), capture)
                    capture.rename(captures[-1])
    return captures


def truth_of(capture):
    return json.loads((capture / "truth.json").read_text())


def judged(captures):
    printed = _run("cell", "inspect", *captures, "--recipe", RECIPE, "--config", CONFIG, "--json")
    results = [json.loads(line) for line in printed.splitlines()]
    assert [result["input"] for result in results] == list(map(str, captures))
    return results


if __name__ == "__main__":
    print(*_render(sys.argv[1], *map(Path, sys.argv[2:])), sep="\n")
