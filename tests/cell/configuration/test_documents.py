from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cell.configuration.documents import MAX_FILE_BYTES, ConfigError, load_document
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from tests.support.paths import ROOT

SETTINGS = """\
recipes: [recipes/plate.yaml]
camera:
  driver: replay
  photographs: shots
panel:
  driver: simulated
arm:
  driver: simulated
  speed_deg_s: 20
"""


@pytest.fixture
def load(tmp_path):
    def load(content=SETTINGS, *overrides, model=Settings):
        path = tmp_path / "cell.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_document(path, model, overrides)

    return load


@pytest.fixture
def problems(load, tmp_path):
    def problems(*args, **options):
        with pytest.raises(ConfigError) as raised:
            load(*args, **options)
        return [str(each).replace(f"{tmp_path}/", "") for each in raised.value.problems]

    return problems


@pytest.mark.parametrize(
    ("example", "model"),
    [
        ("recipes/painted-panel", Settings),
        ("simulated-cell", Recipe),
        ("sim-calibration", Recipe),
    ],
)
def test_another_kind_of_file_is_one_problem(problems, example, model):
    text = (ROOT / f"config/{example}.yaml").read_text()
    (problem,) = problems(text, model=model)
    assert problem.startswith(f"cell.yaml: not a {model.__name__.lower()} file")


def test_every_problem_is_reported_with_file_line_key_and_remedy(problems):
    text = SETTINGS.replace("photographs:", "photograph:") + (
        "  speed_deg_s: 30\n  settle_s: 0,5\n  accel_deg_s2: 9000\ndisplay: {driver: simulatd}\n"
    )
    assert sorted(problems(text)) == [
        "cell.yaml:10: arm.speed_deg_s: given twice, first at cell.yaml:9. Remove one",
        "cell.yaml:11: arm.settle_s: should be a plain number, with no unit or comma, but is '0,5'",
        "cell.yaml:12: arm.accel_deg_s2: should be less than or equal to 800, but is 9000",
        "cell.yaml:13: display.driver: simulatd is unknown. Did you mean simulated?",
        "cell.yaml:2: camera.photographs: missing. Add it",
        "cell.yaml:4: camera.photograph: unknown key. Did you mean photographs?",
    ]


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("arm.Speed_deg_s=3", "--set: arm.Speed_deg_s: unknown key. Did you mean speed_deg_s?"),
        ("camera.driver=repaly", "--set: camera.driver: repaly is unknown. Did you mean replay?"),
        ("amr.speed_deg_s=3", "--set: amr: unknown key. Did you mean arm?"),
        ("arm.speed_deg_s", "write it as section.key=value"),
        ("arm.speed_deg_s=", "but is empty"),
        ("arm.speed_deg_s=nan", "finite number"),
        ("arm.speed_deg_s=true", "plain number"),
        ("arm.speed_deg_s.x=1", "has no entry x"),
        ("recipes.1=b.yaml", "has no entry 1"),
        ("recipes=b.yaml", "should be a list"),
        ("recipes=[a, [b]", "not valid YAML"),
        ("format_version=2", "reads format 1, not 2"),
        ("format_version=1.0", "should be a whole number"),
        ("storage.part_id_prefix=Tür 4", "up to 64 of A-Z, a-z, 0-9, - and _"),
        ("calibration=~nobody-at-all/x", "not a usable path"),
        ("panel=null", "a cell that moves needs a panel"),
        ("arm.joint_limits_deg=[[5,1],[0,1],[0,1],[0,1],[0,1],[0,1]]", "lower limit first"),
    ],
)
def test_a_bad_override_is_named(problems, override, expected):
    (problem,) = problems(SETTINGS, override)
    assert expected in problem


def test_overrides_change_add_and_remove_settings(load):
    loaded = load(SETTINGS, "arm=null", "inference.threads=3", "panel.lamps=[a, b]")
    assert (loaded.arm, loaded.inference.threads, loaded.panel.lamps) == (None, 3, ("a", "b"))


def test_paths_are_relative_to_the_file_but_overrides_and_defaults_to_the_shell(load, tmp_path):
    loaded = load(SETTINGS, "calibration=a #1: b.yaml")
    assert loaded.recipes == (tmp_path / "recipes/plate.yaml",)
    assert loaded.camera.photographs == (tmp_path / "shots",)
    assert loaded.calibration == Path.cwd() / "a #1: b.yaml"
    assert loaded.storage.data_dir.resolve() == Path.cwd() / "cell-data"
    assert load(SETTINGS, "camera.photographs=2027").camera.photographs == (Path.cwd() / "2027",)


def test_yaml_does_not_reinterpret_what_people_type(load):
    loaded = load(SETTINGS, "panel.lamps=[no, 010, 1_0]", "arm.speed_deg_s=010", "keyboard=Yes")
    assert loaded.panel.lamps == ("no", "010", "1_0")
    assert (loaded.arm.speed_deg_s, loaded.keyboard) == (10, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(SETTINGS.replace("\n", "\r\n").encode(encoding)) == load()


def test_anchors_and_merges_work_and_an_override_changes_one_copy(load):
    text = SETTINGS.replace("arm:", "arm: &axis") + "turntable: {<<: *axis, settle_s: 1}\n"
    loaded = load(text, "arm.speed_deg_s=5")
    assert (loaded.turntable.speed_deg_s, loaded.turntable.settle_s) == (20, 1)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("camera:\n\tdriver: replay", "cell.yaml:2: not valid YAML"),
        ("- a", "should hold `key: value` lines"),
        ("# 5 µm".encode("cp1252"), "Save it as UTF-8"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
        ("a: &a [*a]", "Check its aliases"),
        ("[" * 600, "nested deeper"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "Check its aliases",
        ),
    ],
    ids=["tab", "list", "code page", "size", "cycle", "depth", "alias bomb"],
)
def test_an_unusable_file_is_refused(problems, content, expected):
    (problem,) = problems(content)
    assert expected in problem


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load_document(tmp_path / "none.yaml", Settings)


def test_a_light_s_kind_is_not_mistaken_for_a_key(problems):
    text = "lights:\n  - name: a\n    kind: lamps\n    lamps: [a/b]\n"
    assert any("cell.yaml:4: lights.0.lamps.0: " in each for each in problems(text, model=Recipe))


WORDS = st.sampled_from([*Settings.model_fields, "driver", "replay", "simulated", "<<", "0", ""])
TREES = st.recursive(
    st.none() | st.floats() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@settings(max_examples=60)
@given(TREES, st.lists(WORDS, min_size=1, max_size=3), st.text("[]{}:,&*1a ", max_size=5))
def test_any_document_is_refused_with_a_message_or_valid(tmp_path_factory, tree, key, value):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(yaml.safe_dump(tree))
    try:
        outcome = load_document(path, Settings, [f"{'.'.join(key)}={value}"]).recipes
    except ConfigError as error:
        outcome = [problem.message for problem in error.problems]
    assert outcome
    assert all(outcome)
