"""The keys of limits, and what is refused."""

import pytest
import yaml

from cell.configuration.documents import ConfigError, load_document
from cell.configuration.faces import Limits
from cell.configuration.recipe import Recipe
from cell.inspection.compatibility import misspelled_kinds, unknown_kinds
from tests.support.built_parts import flat, recipe_of
from tests.support.paths import ROOT

PANEL = ROOT / "config/recipes/painted-panel.yaml"


def with_limits(*limits):
    return load_document(PANEL, Recipe, [f"sides.0.faces.0.limits.{each}" for each in limits])


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ("inclusion_widht_mm=1", "unknown key. Did you mean inclusion_width_mm?"),
        ("inclusion_width=1", "Did you mean inclusion_width_mm?"),
        ("rust_spacing=1", "Did you mean rust_spacing_mm?"),
        ("count=1", "Write a kind of flaw, then _ and one of: width_mm, length_mm"),
        ("dent_height_um=1", "Did you mean dent_depth_um?"),
        ("scratch_depth_um=1", "only a scratch's width_mm and length_mm can be measured"),
        ("form_width_mm=1", "floors.form_mm"),
        ("unknown_width_mm=1", "takes no limit"),
        ("inclusion_count=2.5", "inclusion_count: should be a plain whole number"),
        ("inclusion_count=41", "less than or equal to 40"),
        ("inclusion_width_mm=0,5", "should be a plain number, with no unit or comma"),
        ("inclusion_width_mm=nan", "finite"),
        ("inclusion_spacing_mm=-1", "greater than or equal to 0"),
        ("inclusion_count_area_cm2=100", "needs inclusion_count"),
        ("rust_count=2", "Add one, such as rust_width_mm"),
        ("scratch_ignore_below_mm=6", "is above scratch_length_mm"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(limit, advice):
    with pytest.raises(ConfigError) as refusal:
        with_limits(limit)
    assert advice in str(refusal.value)


def test_a_kind_must_be_the_gauges_or_the_bundles():
    recipe = with_limits("inclusoin_width_mm=1", "rust_width_mm=1")
    (problem,) = unknown_kinds(recipe, ["rust"])
    assert problem.startswith("inclusoin_width_mm on face front: neither the gauge nor the bundle")
    assert problem.endswith("Did you mean inclusion?")
    assert len(unknown_kinds(recipe, ["dent"])) == 2
    assert misspelled_kinds(recipe) == [problem]


def test_without_fringes_only_a_network_can_count_relief():
    recipe = recipe_of([flat({"inclusion_width_mm": 1})])
    assert "without a phase_shift light" in unknown_kinds(recipe, ["scratch"])[0]
    assert unknown_kinds(recipe, ["inclusion"]) == []
    assert misspelled_kinds(recipe) == [], "its bundle is still to be trained"


def test_limits_are_stored_the_same_in_any_order_and_mean_the_same_when_read_again():
    given = {"dent_width_mm": "3", "dent_count": 2, "rust_length_mm": 4, "rust_count": None}
    limits, backwards = Limits(**given), Limits(**dict(reversed(given.items())))
    assert limits.model_dump_json() == backwards.model_dump_json()
    again = Limits.model_validate(yaml.safe_load(limits.model_dump_json()))
    assert again.standards() == limits.standards()
    assert again == limits != Limits(**given | {"dent_count": 3})


def test_limits_without_the_further_keys_are_stored_as_they_always_were():
    stored = '{"dent_depth_um":25.0,"scratch_length_mm":0,"lack_of_paint_width_mm":0}'
    assert yaml.safe_load(Limits(dent_depth_um=25).model_dump_json()) == yaml.safe_load(stored)
