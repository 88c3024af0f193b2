"""When `Learning` trains, and what comes of it on a curved part."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from cell.cli.demo import demo_models
from cell.commissioning import learning
from cell.commissioning.learning import GoodPart, Learning
from cell.commissioning.planting import samples
from cell.commissioning.planting.training import PLANTED
from cell.control.provenance import admit
from cell.simulation.captures import captures_of
from cell.simulation.demo.models import HEADS
from drivers.device import DeviceInfo, Provenance
from drivers.sim.studio import Studio
from models.data.entries import DataEntry
from models.runtime.bundle import Bundle
from models.runtime.reference import write_with_reference
from tests.cell.commissioning.planning.cells import mesh_from, plan_of
from tests.cell.commissioning.planning.rendering import clean_part
from tests.cell.commissioning.test_curved_parts import ASKEW, HEIGHT_MM, arch
from tests.support.examples import CALIBRATION, PANEL

DEMO = Bundle.open(HEADS, ())
RUST = [DataEntry(Path("one"), None, "rust", "R-1", "train")]
BY_PLANTING = DEMO.manifest.provenance.model_copy(update={"data_name": PLANTED})


@pytest.mark.parametrize(
    ("changes", "labelled", "reason"),
    [
        ({}, [], None),
        ({"simulated_only": False}, [], "forget the real flaws"),
        ({"simulated_only": False}, RUST, None),
        ({"simulated_only": False, "provenance": BY_PLANTING}, [], None),
        ({"kinds": ["dent", "rust"]}, [], "forget the kind rust"),
        ({"kinds": ["dent", "rust"]}, RUST, None),
        ({"files": {}}, [], "only the default networks"),
    ],
)
def test_networks_are_never_made_to_forget_real_flaws(tmp_path, changes, labelled, reason):
    networks = replace(DEMO, manifest=DEMO.manifest.model_copy(update=changes))
    why = Learning(PANEL, CALIBRATION, networks, tmp_path, 15, labelled).why_untrained(10)
    assert (why is None) == (reason is None)
    assert (reason or "") in (why or "")


def test_a_simulated_reference_does_not_hide_that_networks_know_real_flaws(tmp_path):
    real = replace(DEMO, manifest=DEMO.manifest.model_copy(update={"simulated_only": False}))
    for networks, forgets in ((real, True), (DEMO, False)):
        for _ in range(2):
            networks = write_with_reference(networks, {}, tmp_path / "bundle", simulated=True)
            why = Learning(PANEL, CALIBRATION, networks, tmp_path / "out", 15).why_untrained(10)
            assert networks.manifest.simulated_only
            assert ("forget the real flaws" in (why or "")) == forgets


def test_without_minutes_or_the_extra_fewer_parts_give_a_reference_alone(tmp_path, monkeypatch):
    untimed = Learning(PANEL, CALIBRATION, DEMO, tmp_path)
    timed = replace(untimed, minutes=15)
    assert (untimed.parts_wanted, timed.parts_wanted) == (6, 10)
    monkeypatch.setattr(learning, "can_train", lambda: False)
    assert (timed.parts_wanted, "`train` extra" in timed.why_untrained(10)) == (6, True)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The parts only claim to be real, and the arch's views count as many."""
    tmp_path = tmp_path_factory.mktemp("arch")
    recipe = plan_of(mesh_from(arch(40), tmp_path / "arch.stl", HEIGHT_MM), like=PANEL).recipe

    def good(seed):
        part = clean_part(tmp_path / "arch.stl", seed, "blue", ASKEW, HEIGHT_MM)
        frames = list(captures_of(Studio(seed), part, recipe))
        return GoodPart(f"part {seed}", partial(iter, frames), False, f"G-{seed}")

    learning = Learning(recipe, CALIBRATION, Bundle.open(demo_models(None)), tmp_path / "bundle", 6)
    with patch.object(samples, "MOST_VIEWS", 3):
        learned = learning.run([good(seed) for seed in range(4)], print)
    print(*learned.warnings(), sep="\n")
    return learned


@pytest.mark.acceptance
def test_real_good_parts_seen_in_many_views_give_a_bundle_for_a_real_camera(learned):
    manifest = learned.bundle.manifest
    assert (DEMO.manifest.simulated_only, manifest.simulated_only) == (True, False)
    camera = {"camera": DeviceInfo("camera", "1", Provenance.REAL)}
    assert admit(camera, ["arch"] * manifest.simulated_only) is Provenance.REAL
    assert (learned.held_out, len(manifest.reference_parts)) == (["part 3"], 4)


@pytest.mark.acceptance
@pytest.mark.xfail(strict=True, reason="near the seam, some are listed as a wider flaw beside them")
def test_every_gross_flaw_that_is_planted_on_a_curve_is_stopped_in_its_place(learned):
    gross = [each for each in learned.study.trials if 0 < 2 * each.limit < each.planted.size]
    assert [each.stopped for each in gross] == [True] * max(len(gross), 1)
