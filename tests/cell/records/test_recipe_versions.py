import random
import re

import pytest

from cell import EXAMPLES
from cell.configuration.documents import ConfigError, load_document
from cell.configuration.faces import Limits, Zone
from cell.configuration.paint import PaintLimits
from cell.configuration.recipe import Recipe
from cell.configuration.recipe_text import as_yaml, content_of, edited, parsed
from cell.configuration.settings import Settings
from cell.records.audit import read_audit
from cell.records.database import local_time
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.recipe_versions import RecipeVersions, StaleEditError
from cell.records.store import Store
from cell.simulation.demo.settings import own_recipes

SHIPPED = EXAMPLES / "recipes/painted-panel.yaml"
BY_HAND = """\
# 1 heading
name: box
models: bundle
lights: [{name: fringes, kind: phase_shift, periods_x: [12], periods_y: [7]}]
sides:
  - name: front
    faces:
      - limits: &standard
          # 2 above a key
          dent_depth_um: 25   # beside a key
          scratch_length_mm: 5
        name: a
        finish: gloss
        outline: &square {corners_mm: [[-50, -50], [50, -50], [50, 50], [-50, 50]]}
        zones: []
        # 3 after a face
      - {name: b, finish: gloss, outline: *square, limits: *standard}
      - paint_limits: {least_gloss_percent: 90}
        name: c
        finish: gloss
        outline: *square
        limits: {<<: *standard, run_height_um: 9}
        zones:
          - {name: z0, centre_mm: [0, 0], diameter_mm: 9, excluded_because: "a - b"}
          - name: z1
            centre_mm: [9, 9]
            diameter_mm: 9
            limits: *standard
    # 4 before the views
    views: [{name: v, face: a, also: [b, c]}]"""


def with_faces(recipe, change):
    faces = tuple(face.model_copy(update=change(face)) for face in recipe.sides[0].faces)
    side = recipe.sides[0].model_copy(update={"faces": faces})
    return recipe.model_copy(update={"sides": (side,)})


def with_dent(recipe, depth_um):
    return with_faces(
        recipe,
        lambda face: {"limits": Limits(**face.limits.stated() | {"dent_depth_um": depth_um})},
    )


def any_change(chance):
    def limits():
        keys = ["dent_depth_um", "scratch_length_mm", "run_height_um", "inclusion_width_mm"]
        return Limits(**{k: chance.choice([5, 25, 0.5]) for k in keys if chance.random() < 0.6})

    def zone(name):
        because = chance.choice(["a: #1, 'b'", "no", "12", "two\nlines", None, None])
        rules = {"excluded_because": because} if because else {"limits": limits()}
        return Zone(name=name, corners_mm=[(0, 0), (chance.randint(5, 6), 0), (0, 7.5)], **rules)

    def change(face):
        kept = {each.name: each for each in face.zones if chance.random() < 0.6}
        names = chance.sample(["z0", "z1", "z2"], chance.randint(0, 3))
        every = {
            "limits": limits(),
            "zones": tuple(kept.get(name) or zone(name) for name in names),
            "paint_limits": chance.choice([None, PaintLimits(most_colour_difference=2.5)]),
        }
        return {key: value for key, value in every.items() if chance.random() < 0.4}

    return change


@pytest.mark.parametrize("layout", ["by hand", "windows", "planned"])
def test_any_run_of_changes_can_be_written_into_any_layout(layout, tmp_path):
    path, chance = tmp_path / "box.yaml", random.Random(layout)
    first = parsed(BY_HAND, path)
    layouts = {"windows": BY_HAND.replace("\n", "\r\n"), "planned": as_yaml(content_of(first))}
    for _ in range(3):
        text, recipe = layouts.get(layout, BY_HAND), first
        for _ in range(3):
            wanted = with_faces(recipe, any_change(chance))
            text = edited(text, path, recipe, wanted)
            recipe = parsed(text, path)
            assert recipe.model_dump() == wanted.model_dump()
        if layout != "planned":
            assert {"1", "3", "4"} <= set(re.findall(r"# (\d) ", text))
        assert text.count("\r\n") == text.count("\n") * (layout == "windows")


def test_a_limit_under_an_anchor_changes_for_its_own_face_alone(tmp_path):
    recipe = parsed(BY_HAND, path := tmp_path / "box.yaml")
    tighter = Limits(dent_depth_um=20, scratch_length_mm=5)
    wanted = with_faces(recipe, lambda face: {"limits": tighter} if face.name == "a" else {})
    text = edited(BY_HAND, path, recipe, wanted)
    assert [face.limits.dent_depth_um for face in parsed(text, path).faces()] == [20, 25, 25]
    assert "# 2 above a key\n          dent_depth_um: 20   # beside a key\n" in text
    assert text.count("*square") == 2


@pytest.fixture
def versions(tmp_path):
    Store(tmp_path / "data", local_time).close()
    (file := tmp_path / "panel.yaml").write_bytes(SHIPPED.read_bytes())
    return RecipeVersions(tmp_path / "data", file)


def test_saving_leaves_the_file_and_writing_changes_only_the_value(versions, tmp_path):
    state = versions.read()
    saved = versions.save(with_dent(state.recipe, 20.5), state.stamp, "ann", "New standard")
    assert versions.file.read_bytes() == SHIPPED.read_bytes()
    assert [tuple(dict(each).values()) for each in saved.changes] == [
        ("face front", "limits.dent_depth_um", 25, 20.5)
    ]
    assert versions.read().in_file.number == 1

    versions.write(versions.recipe_of(saved), versions.read().stamp, "bob", "Qualified")
    assert versions.file.read_text() == SHIPPED.read_text().replace("um: 25", "um: 20.5")
    now = versions.read().in_file
    assert (now.number, now.actor, now.reason, now.written_by) == (2, "ann", "New standard", "bob")
    with Records.open(tmp_path / "data") as records:
        trail = [(each.actor, each.action) for each in read_audit(records.database)]
    assert trail[-2:] == [("ann", "recipe_saved"), ("bob", "recipe_written")]


def test_an_edit_is_stale_after_another_s_version_or_an_edit_of_the_file(versions):
    state = versions.read()
    versions.save(with_dent(state.recipe, 20), state.stamp, "ann", "Tighter")
    with pytest.raises(StaleEditError, match="ann changed the recipe meanwhile: Tighter"):
        versions.write(with_dent(state.recipe, 30), state.stamp, "bob", "Looser")
    state = versions.read()
    versions.file.write_text(by_hand := state.text.replace("length_mm: 5", "length_mm: 4"))
    with pytest.raises(StaleEditError, match="was edited meanwhile"):
        versions.write(with_dent(state.recipe, 30), state.stamp, "bob", "Looser")
    assert versions.file.read_text() == by_hand

    state = versions.read()
    versions.write(with_dent(state.recipe, 30), state.stamp, "bob", "Looser")
    found = versions.read().versions[2]
    assert found.found
    assert [(each.key, each.after) for each in found.changes] == [("limits.scratch_length_mm", 4)]


def test_nothing_is_stored_without_a_reason_or_of_a_recipe_that_would_not_load(versions):
    state = versions.read()
    with pytest.raises(ConfigError, match="reason"):
        versions.write(with_dent(state.recipe, 20), state.stamp, "ann", " ")
    with pytest.raises(ConfigError, match="edge_margin_mm"):
        versions.write(
            with_faces(state.recipe, lambda _: {"edge_margin_mm": -1.0}), state.stamp, "ann", "Why"
        )
    assert versions.read() == state


def test_a_version_that_was_altered_is_refused(versions):
    state = versions.read()
    saved = versions.save(with_dent(state.recipe, 20), state.stamp, "ann", "Tighter")
    versions.path_of(saved).write_text(state.text)
    with pytest.raises(StorageError, match="Version 2 of the recipe is damaged"):
        versions.recipe_of(saved)


def test_the_demo_runs_a_copy_of_the_shipped_recipe_and_keeps_its_edits(tmp_path):
    config, chosen = EXAMPLES / "simulated-cell.yaml", [f"storage.data_dir={tmp_path}"]
    settings = load_document(config, Settings, chosen)
    (copy,) = load_document(config, Settings, own_recipes(settings)).recipes
    assert copy.is_relative_to(tmp_path)
    assert load_document(copy, Recipe) == load_document(SHIPPED, Recipe)
    copy.write_text(changed := copy.read_text().replace("um: 25", "um: 20"))
    assert str(copy) in own_recipes(settings)[0]
    assert copy.read_text() == changed
