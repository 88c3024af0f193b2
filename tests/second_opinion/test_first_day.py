"""A bundle from ten good parts in a metallic paint, and no defective one, on further parts.

FIRST_DAY_SHARE is the share of the parts that are judged, and FIRST_DAY_MINUTES the time to learn.
A run resumes from the frames that are rendered already. If FIRST_DAY_KEEP names a folder, it also
keeps the cover's plan, the bundles and their reports there, and uses them again.
"""

import json
import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from cell.cli.demo import demo_models
from cell.commissioning.captures.folder import CaptureFolder
from cell.commissioning.captures.plan import load_plan
from cell.commissioning.planting.curves import Curve
from cell.commissioning.planting.detection import WELL_WITHIN
from cell.simulation.demo.cover import write_cover
from models.runtime.bundle import Bundle
from models.runtime.detector import Detector
from tests.second_opinion import test_mitsuba
from tests.second_opinion.panels import LADDER_SIZES
from tests.second_opinion.sets import CONFIG, RECIPE, cell, described, judged, rendered, truth_of

pytestmark = [pytest.mark.acceptance, test_mitsuba.pytestmark]

MINUTES = os.environ.get("FIRST_DAY_MINUTES", "15")


@dataclass(frozen=True)
class FirstDay:
    recipe: Path
    sets: str
    """How the names of its sets begin."""
    bundle: Path
    said: dict


def first_day(folder, recipe, sets):
    bundle, said = folder / f"{sets}-bundle", folder / f"{sets}.json"
    if not said.exists():
        good = rendered(f"{sets}-good", recipe=recipe)
        options = "--models", demo_models(None), "--minutes", MINUTES, "--out", bundle, "--json"
        said.write_text(*cell("learn", recipe, *good, *options))
    return FirstDay(recipe, sets, bundle, json.loads(said.read_text()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Path(os.environ.get("FIRST_DAY_KEEP") or tmp_path_factory.mktemp("first-day"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


@pytest.fixture(scope="module")
def panels(folder):
    return first_day(folder, RECIPE, "metallic")


@pytest.fixture(scope="module")
def covers(folder):
    if not (recipe := folder / "cover.yaml").exists():
        write_cover(mesh := folder / "cover.stl")
        cell("plan", mesh, "--units", "mm", "--accept-unseen", "by eye", "--out", recipe)
    return first_day(folder, recipe, "shape-metallic")


def kind_given(flaw, result):
    """That of the worst defect on the flaw."""
    reach_mm = flaw["length_mm"] * (1 if flaw["kind"] == "run" else 0.5) + 3
    on_it = (d for d in result["defects"] if math.dist(d["point_mm"], flaw["point_mm"]) < reach_mm)
    return next((each["kind"] for each in on_it), None)


@pytest.fixture(scope="module", params=["panels", "covers"])
def trial(request):
    """Each part's truth and result."""
    day = request.getfixturevalue(request.param)
    captures, parts = rendered(f"{day.sets}-trial", recipe=day.recipe), []
    results = judged(captures, day.recipe, "--models", day.bundle)
    for truth, result in zip(map(truth_of, captures), results, strict=True):
        print("Defective:" if truth["defective"] else "Good:", described(truth, result), flush=True)
        parts.append((truth, result))
    print(f"After {day.said['steps']} steps of training")
    return parts


def verdicts(trial, defective):
    counts = Counter(
        result["verdict"] for truth, result in trial if truth["defective"] == defective
    )
    print("Defective:" if defective else "Good:", dict(counts))
    assert 2 * counts.total() == len(trial) > 0
    return counts


def test_no_defective_part_is_ok(trial):
    assert verdicts(trial, defective=True)["OK"] == 0


def test_good_parts_are_ok(trial):
    good = verdicts(trial, defective=False)
    assert good["OK"] >= 0.95 * good.total()


def test_kinds_are_right(request, trial):
    if request.node.callspec.params["trial"] == "covers":
        reason = "a steep, oval bump reads as a run, and a run round a corner as a bump"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    kinds = [(t["flaw"]["kind"], kind_given(t["flaw"], r)) for t, r in trial if t["defective"]]
    wrong = [(true, given) for true, given in kinds if true != given]
    print(f"{len(kinds) - len(wrong)} of {len(kinds)} kinds are right. True and given: {wrong}")
    assert len(wrong) <= 0.1 * len(kinds)


@pytest.fixture(scope="module")
def rungs(panels):
    """By kind: each rendered flaw's size, and whether it was found and whether stopped."""
    plan, by_kind = load_plan(str(RECIPE), CONFIG, ()), defaultdict(list)
    detector, limits = Detector(Bundle.open(panels.bundle)), plan.recipe.faces()[0].limits
    for capture in rendered("metallic-ladders"):
        # The command line does not print the flaws that are within their limits.
        outcome = CaptureFolder(capture, plan).judge(detector).outcome
        for flaw in truth_of(capture)["ladder"]:
            found, stopped = (
                any(math.dist((each.x, each.y), flaw["point_mm"][:2]) < 6 for each in findings)
                for findings in (outcome.defects + outcome.tolerated, outcome.defects)
            )
            stopped &= flaw["size"] >= WELL_WITHIN * limits.of(flaw["kind"])
            by_kind[flaw["kind"]].append({"size": flaw["size"], "found": found, "stopped": stopped})
    return by_kind


@pytest.mark.parametrize(
    ("question", "kinds"),
    [
        ("stopped", LADDER_SIZES),
        ("found", ["inclusion", "lack_of_paint"]),
        # Together, since a dent's and a bump's lie on either side of 1.5 from run to run.
        pytest.param(
            "found",
            ["dent", "bump", "crater", "scratch"],
            marks=pytest.mark.xfail(strict=True, reason="rendered ones are found at smaller sizes"),
        ),
    ],
)
def test_planted_flaws_predict_the_sizes_of_rendered_ones(panels, rungs, question, kinds):
    ratios = {}
    for kind in kinds:
        row = next(each for each in panels.said["detection"]["sizes"] if each["kind"] == kind)
        curve = Curve.fit(*([each[key] for each in rungs[kind]] for key in ("size", question)))
        predicted, measured = row[question]["a90"], curve and curve.a90
        print(
            f"\n{kind}, {question}: a90 is {predicted} {row['unit']} from {row['flaws']} planted"
            f" flaws, and {measured} from {len(rungs[kind])} rendered ones"
        )
        assert None not in (predicted, measured), "too few flaws, or too few that were detected"
        ratios[kind] = predicted / measured
    assert {kind: ratio for kind, ratio in ratios.items() if not 1 / 1.5 <= ratio <= 1.5} == {}
