import shutil
from pathlib import Path

import pytest

from cell.configuration.documents import ConfigError, load_document
from cell.configuration.needs import unmet_needs
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.daemon.configuration import load_configuration
from tests.support.example_daemons import EXAMPLES, make_panel_bundle
from tests.support.stored_parts import make_bundle


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("bundles").mkdir(exist_ok=True)
    make_panel_bundle(Path("bundles/painted-panel"))
    make_bundle(Path("bundles/photographs"))


def problems(*overrides, file="simulated-cell.yaml"):
    with pytest.raises(ConfigError) as raised:
        load_configuration(Path(file), overrides)
    return [str(problem) for problem in raised.value.problems]


def test_the_simulated_cell_can_run_both_example_recipes():
    configuration = load_configuration(Path("simulated-cell.yaml"))
    assert configuration.simulated_models == ["painted-panel"]
    plate = load_document(Path("recipes/brushed-plate.yaml"), Recipe)
    assert list(unmet_needs(plate, configuration.settings)) == []


def test_a_second_side_of_plain_photographs_must_say_why_it_is_trusted():
    settings = Settings(recipes=["recipe"], camera={"driver": "simulated"}, keyboard=True)
    recipe = load_document(Path("recipes/photographs.yaml"), Recipe).model_dump()
    back = {"name": "back", "faces": [{"name": "back"}], "views": [{"name": "b", "face": "back"}]}

    def unmet(side):
        return list(unmet_needs(Recipe(**recipe | {"sides": [*recipe["sides"], side]}), settings))

    [(key, problem)] = unmet(back)
    assert key == ("sides", 1)
    assert "turning_trusted_because" in problem
    assert not unmet(back | {"turning_trusted_because": "a robot turns it"})


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("arm=null", "load_pose.joints_deg: the cell has no arm"),
        ("turntable=null", "load_pose.table_deg: the cell has no turntable"),
        ("display=null", "lights.1: fringes need an LCD"),
        ("panel.lamps=[side]", "placement.light.lamps: ring is not among the cell's"),
        ("turntable.limits_deg=[0, 180]", "views.6.table_deg: the table at 270° is beyond"),
        (f"arm.joint_limits_deg={[[-170, 170]] * 6}", "views.0.joints_deg: joint 1 at"),
        ("calibration=null", "need a calibration"),
        ("calibration=lost.yaml", "lost.yaml: cannot be read"),
        ("inference.models=recipes", "--set: inference.models: "),
        ("inference.models=bundles/photographs", "trained on plain photographs"),
        ("camera={driver: replay, photographs: recipes}", "one photograph for each part"),
        ("recipes=[recipes/painted-panel.yaml, recipes/painted-panel.yaml]", "also named"),
        ("recipes=[recipes/painted-panel.yaml, recipes/photographs.yaml]", "Use one load pose"),
        ("recipes=[recipes/photographs.yaml]", "Say where the cell's arm must stand"),
        ("scanner={driver: simulated, recipe_by_code: {P*: painted}}", "mean painted-panel?"),
    ],
)
def test_what_does_not_fit_together_is_refused(override, expected):
    assert expected in "\n".join(problems(override))


def test_problems_in_several_files_come_at_once():
    Path("sim-calibration.yaml").write_text("camera: {}\ntabel: {}")
    found = "\n".join(problems("display=null", "inference.models=lost"))
    assert all(text in found for text in ("Did you mean table?", "need an LCD", "not a model"))


def test_a_folder_without_photographs_is_refused():
    (problem,) = problems("camera.photographs=recipes", file="photographs.yaml")
    assert "holds no photographs" in problem


def test_a_cell_must_have_some_way_to_start():
    assert "nothing could start" in problems("keyboard=no", file="photographs.yaml")[0]


def test_a_simulated_operator_never_starts_a_real_axis():
    table = "turntable={driver: grbl, serial_port: /dev/null, steps_per_deg: 100}"
    assert "real axes need a real panel" in problems(table, "keyboard=no")[0]


def test_real_axes_are_never_started_from_standard_input():
    settings = load_document(Path("simulated-cell.yaml"), Settings)
    real_arm = settings.arm.model_copy(update={"driver": "real"})
    with pytest.raises(ValueError, match="real axes start only from the panel"):
        Settings.model_validate(settings.model_copy(update={"arm": real_arm}))
