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

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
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
    "development": _panels(0, 14, 6),
    "wrecks": {20: ("crushed",), 21: ("folded",), 22: ("wholly_bare",)},
    "trial": _panels(1000, 60, 40),
}
"""By seed. Nothing is tuned or trained on the trial's."""


def cell(*arguments):
    """What the command prints. It must exit with 0."""
    command = [sys.executable, "-m", "cell", *map(str, arguments), "--config", str(CONFIG)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def _cache(template):
    """A folder for what these scenes make of this template."""
    sources = [HERE / "panels.py", HERE / "renderer.py", *sorted(template.rglob("*.*"))]
    key = hashlib.sha256(SHEET.inspected.wkb + f"{version('mitsuba')} {SETS}".encode())
    for file in filter(Path.is_file, sources):
        key.update(file.read_bytes())
    return Path(os.environ.get("MITSUBA_CACHE", ROOT / ".acceptance/mitsuba"), key.hexdigest()[:12])


def rendered(name, folder=None):
    """The set's captures, each with its truth.json."""
    from tests.second_opinion.renderer import render

    captures = []
    with tempfile.TemporaryDirectory() as scratch:
        template = Path(scratch, "template")
        cell("shots", RECIPE, "--out", template)
        folder = folder or _cache(template)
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
    lines = cell("inspect", *captures, "--recipe", RECIPE, "--json").splitlines()
    results = [json.loads(line) for line in lines]
    assert [result["input"] for result in results] == list(map(str, captures))
    return results


if __name__ == "__main__":
    print(*rendered(sys.argv[1], *map(Path, sys.argv[2:])), sep="\n")
