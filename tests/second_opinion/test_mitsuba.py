"""The demo's recipe and models on panels that another renderer drew."""

import ctypes.util
import math
import os
from collections import Counter

import pytest

from tests.second_opinion.sets import judged, rendered, truth_of

pytestmark = pytest.mark.skipif(
    not (os.environ.get("DRJIT_LIBLLVM_PATH") or ctypes.util.find_library("LLVM-19")),
    reason="Mitsuba needs libllvm19",
)

HEIGHT_TOLERANCE = 0.15


def is_measurable(flaw):
    return (
        flaw["kind"] in ("dent", "bump")
        and 1.5 <= flaw["width_mm"] <= 40
        and 1000 * flaw["width_mm"] >= 30 * abs(flaw["height_um"])
    )


def height_error(flaw, result):
    """Of the nearest relief reported on the flaw, as a share of the truth. Infinite if none is."""

    def away_mm(defect):
        return math.dist(defect["point_mm"], flaw["point_mm"])

    reach_mm = flaw["length_mm"] / 2 + 1
    found = [d for d in result["defects"] if d["height_um"] is not None and away_mm(d) < reach_mm]
    return min(found, key=away_mm)["height_um"] / flaw["height_um"] - 1 if found else math.inf


def described(truth, result):
    flaw = truth["flaw"] or {}
    sizes = [f"{key} {flaw[key]:.4g}" for key in flaw if isinstance(flaw[key], float)]
    words = [flaw[key] for key in ("grade", "profile", "kind") if flaw.get(key)] or ["no flaw"]
    return (
        f"{result['input']}: {truth['paint']}, {truth['orange_peel_mrad']:.1f} mrad,"
        f" {', '.join([' '.join(words), *sizes])}: {result['verdict']}, {result['reason']}"
    )


def test_a_small_dent_in_a_black_panel_is_placed_and_measured(tmp_path):
    """The ring lamp's half-shadow on the table makes this panel look too large all round."""
    (capture,) = rendered("sample", tmp_path)
    truth, (result,) = truth_of(capture), judged([capture])
    assert (truth["paint"], result["verdict"]) == ("black", "NOK"), result["reason"]
    assert result["inspected_share"] == pytest.approx(0.97, abs=0.005)
    (dent,) = result["defects"]
    assert dent["point_mm"] == pytest.approx(truth["flaw"]["point_mm"], abs=1)
    assert dent["depth_um"] == pytest.approx(-truth["flaw"]["height_um"], rel=HEIGHT_TOLERANCE)


@pytest.mark.acceptance
def test_a_crushed_a_folded_and_a_wholly_bare_panel_do_not_pass():
    captures = rendered("wrecks")
    results = judged(captures)
    print(*map(described, map(truth_of, captures), results), sep="\n")
    assert len(results) == 3
    assert "OK" not in [result["verdict"] for result in results]


@pytest.mark.acceptance
def test_a_hundred_panels():
    captures = rendered("trial")
    panels = list(zip(map(truth_of, captures), judged(captures), strict=True))
    bad, good = (
        Counter(result["verdict"] for truth, result in panels if truth["defective"] == defective)
        for defective in (True, False)
    )
    errors = []
    for truth, result in panels:
        if truth["defective"] == (result["verdict"] == "OK"):
            print("Wrong verdict:", described(truth, result))
        if truth["defective"] and is_measurable(truth["flaw"]):
            errors.append(abs(error := height_error(truth["flaw"], result)))
            if errors[-1] > HEIGHT_TOLERANCE:
                print(f"Height off by {error:+.0%}:", described(truth, result))
    within = sum(error <= HEIGHT_TOLERANCE for error in errors)
    print(
        f"Defective: {dict(bad)}. Good: {dict(good)}. Heights within {HEIGHT_TOLERANCE:.0%}:"
        f" {within} of {len(errors)}; median error {sorted(errors)[len(errors) // 2]:.1%},"
        f" largest {max(errors):.1%}."
    )
    assert (bad.total(), good.total()) == (60, 40)
    assert bad["OK"] == 0
    assert good["OK"] >= 0.95 * good.total()
    assert within == len(errors) >= 15
