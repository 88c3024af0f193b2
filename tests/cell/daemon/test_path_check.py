"""A path that no longer keeps its clearance is refused before any device is touched."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cell.configuration.documents import ConfigError
from cell.daemon import path_check as module
from cell.daemon.configuration import load_configuration
from cell.daemon.path_check import clear_paths
from tests.cell.qualification.cells import cell
from tests.support.example_daemons import EXAMPLES, make_panel_bundle

POST = "workspace.obstacles=[{name: post, position_mm: [850, 0, 300], size_mm: [9, 9, 9]}]"


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("simulated-cell.yaml").rename("cell.yaml")
    Path("data").mkdir()


def configured(*overrides):
    return load_configuration(Path("cell.yaml"), ["storage.data_dir=data", *overrides], False)


def prove():
    configuration = configured()
    (recipe,) = configuration.recipes.values()
    asyncio.run(clear_paths(configuration).add(recipe, recipe.sides[0]))


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("command", ["run", "collect --count 1 --out collection"])
def test_no_command_runs_a_path_through_a_new_obstacle(command):
    Path("bundles").mkdir()
    make_panel_bundle(Path("bundles/painted-panel"))
    edit("cell.yaml", "[1270, -420, 100]", "[850, 0, 300]")
    message = cell(f"{command} --set storage.data_dir=data", 2).stderr
    assert "painted-panel.yaml: its path is refused. On side front, at the load pose" in message
    assert "within 20 mm of lamp-1" in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (POST, "of post"),
        ("workspace.clearance_mm=90", "within 90 mm"),
        ("workspace.bench_height_mm=150", "the bench"),
        ("calibration=raised.yaml", "on the way to view nw-north, .* of the table"),
    ],
)
def test_having_been_run_before_the_change_excuses_no_path(change, cause):
    prove()
    shutil.copy("sim-calibration.yaml", "raised.yaml")
    edit("raised.yaml", "[850, 0, 0]", "[850, 0, 70]")
    with pytest.raises(ConfigError, match=cause):
        clear_paths(configured(change))


def test_a_path_is_checked_again_only_after_a_change(monkeypatch):
    prove()
    checked = []
    monkeypatch.setattr(module, "require_clear_paths", lambda recipe, *_: checked.append(recipe))
    clear_paths(configured())
    assert not checked
    edit("recipes/painted-panel.yaml", "max_shift_mm: 4", "max_shift_mm: 9")
    clear_paths(configured())
    assert checked


def test_obstacles_without_a_calibration_are_not_ignored():
    with pytest.raises(ConfigError, match="Calibrate the cell"):
        clear_paths(replace(configured(), calibration=None))
