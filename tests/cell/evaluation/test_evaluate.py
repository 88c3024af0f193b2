import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from cell.evaluation.measurements import read_measurements, write_measurements
from cell.inspection.relief import CurvatureMap
from cell.inspection.views import RegisteredView
from models.data.fingerprints import fingerprint
from models.data.stored import write_sample
from models.runtime.manifest import TrainingOrigin
from models.sample import Sample, photograph
from tests.cell.evaluation.pictures import FAINT_RED, GREEN, RED, counted, picture, stripe

LONG, SHORT = stripe(20), stripe(4, row=35)
PHOTOGRAPHS = {
    "clean": ("good", None, picture(0)),
    "also clean": ("good", None, picture(1)),
    "stained": ("good", None, picture(2, (RED, LONG))),
    "tinged": ("good", None, picture(3, (FAINT_RED, LONG))),
    "dark": ("good", None, picture(4) // 16),
    "caught": ("scratch", LONG | SHORT, picture(5, (RED, LONG))),
    "misnamed": ("scratch", LONG, picture(6, (GREEN, LONG))),
    "<b>missed": ("dent", SHORT, picture(7)),
    "unmasked": ("dent", None, picture(8, (GREEN, LONG))),
}


def write_data(folder, photographs=PHOTOGRAPHS, split="", part=None):
    folder.mkdir(exist_ok=True)
    with (folder / "index.csv").open("a") as index:
        index.write("image,mask,label,part,split\n")
        for name, (label, mask, rgb) in photographs.items():
            Image.fromarray(rgb).save(folder / f"{name}.png")
            mask_name = "" if mask is None else f"{name}.mask.png"
            if mask_name:
                Image.fromarray(mask).save(folder / mask_name)
            index.write(f"{name}.png,{mask_name},{label},{part or name},{split}\n")
    return folder


def test_every_figure_matches_a_count_of_the_pictures(evaluate, tmp_path):
    found = evaluate(write_data(tmp_path / "data"))
    rates = ("misses", "false_rejects", "reviews", "good_passed", "errors", "kind_accuracy")
    assert [counted(found[name]) for name in rates] == [
        (1, 4),
        (1, 5),
        (1, 9),
        (2, 5),
        (1, 9),
        (2, 3),
    ]
    assert (found["misses"]["low"], found["misses"]["high"]) == pytest.approx(
        (0.0063, 0.8059), 0.01
    )
    # Three defects each beat three good pictures and tie with one; the missed one ties with two.
    assert found["image_auroc"] == pytest.approx((3 * 3.5 + 1) / 20)
    # The unmasked picture counts on neither side.
    assert found["components"] == {
        **{"predicted": 4, "correct": 2, "labelled": 4, "found": 2},
        **{"precision": 0.5, "recall": 0.5, "f1": 0.5},
    }
    assert found["kinds"] == {"dent": {"dent": 1}, "scratch": {"scratch": 1, "dent": 1}}
    sizes = [(band["from"], *counted(band)) for band in found["detection_by_size"]]
    assert sizes == [(4, 0, 2), (16, 2, 2)]
    kinds = {kind: counted(rate) for kind, rate in found["detection_by_kind"].items()}
    assert kinds == {"dent": (0, 1), "scratch": (2, 3)}
    assert (found["rows"], found["simulated"]) == ("all", False)


def test_the_report_stands_alone_shows_the_worst_first_and_keeps_names_as_text(evaluate, tmp_path):
    evaluate(write_data(tmp_path / "data"), "--report", "new/report.html")
    html = Path("new/report.html").read_text()
    assert re.findall(r'<img alt="[^"]*/(.+?)\.png"', html) == [
        *("&lt;b&gt;missed", "stained", "dark", "tinged", "misnamed", "caught")
    ]
    assert "<b>missed" not in html
    assert "Simulated" not in html
    assert not re.search(r'<script|<link|https?:|src="(?!data:)', html)


def test_only_the_worst_mistakes_keep_a_picture(evaluate, tmp_path):
    stains = {
        f"s{n}": ("good", None, picture(n, ((205 + 5 * n, 100, 100), LONG))) for n in range(10)
    }
    evaluate(write_data(tmp_path / "data", stains))
    html = Path("evaluation.html").read_text()
    assert re.findall(r'<img alt="[^"]*/s(\d)', html) == list("98765432")
    assert "2 without a picture" in html


def test_only_the_test_split_is_opened_and_a_part_counts_once(evaluate, tmp_path):
    tested = {name: PHOTOGRAPHS[name] for name in ("caught", "<b>missed", "clean")}
    data = write_data(tmp_path / "data", tested, split="test", part="p1")
    with (data / "index.csv").open("a") as index:
        index.write("absent.png,,good,p1,train\n")
    found = evaluate(data)
    assert (found["rows"], counted(found["misses"])) == ("test", (1, 2))
    assert counted(found["by_part"]["misses"]) == (0, 1)
    assert "both sides of the test split" in found["warnings"][0]


def test_copies_of_training_data_are_reported(evaluate, make_bundle, tmp_path):
    data = write_data(tmp_path / "data")
    assert "does not say what it was trained on" in evaluate(data)["warnings"][0]
    trained_on = [picture(0), np.fliplr(picture(1)).copy(), picture(99)]
    provenance = TrainingOrigin.model_construct(
        **{
            name: field.annotation()
            for name, field in TrainingOrigin.model_fields.items()
            if field.is_required()
        },
        fingerprints=tuple(fingerprint(photograph(rgb).views[0]) for rgb in trained_on),
        parts=("clean", "caught", "elsewhere"),
    )
    make_bundle(provenance=provenance)
    found = evaluate(data)
    assert found["duplicates"] == {f"{data}/clean.png": "exact", f"{data}/also clean.png": "near"}
    assert ["flatter" in warning for warning in found["warnings"]] == [True, True, True]
    assert found["warnings"][2].startswith("Parts")
    assert found["warnings"][2].endswith(" caught")


def test_every_broken_file_is_named_and_nothing_is_scored(evaluate, tmp_path):
    data = write_data(tmp_path / "data")
    (data / "clean.png").unlink()
    (data / "caught.mask.png").write_text("damaged")
    message = evaluate(data, status=2)
    assert re.search(r"(?s)2 of 9 .*clean.png: no such file.*caught.mask.png", message)
    assert not Path("evaluation.html").exists()


def test_a_report_replaces_only_an_earlier_report(evaluate, tmp_path):
    data = write_data(tmp_path / "data", {"clean": PHOTOGRAPHS["clean"]})
    found = evaluate(data)
    assert (found["image_auroc"], found["components"], found["misses"]["rate"]) == (None,) * 3
    assert evaluate(data) == found
    index = (data / "index.csv").read_text()
    assert "not an earlier report" in evaluate(data, "--report", data / "index.csv", status=2)
    assert (data / "index.csv").read_text() == index


@pytest.fixture
def samples(tmp_path):
    """At 0.5 mm a pixel, with a limit of 5 mm: a 2 mm scratch is good and a 10 mm one is not."""
    lines = ["image,label"]
    for name, label, mask in (("short", "good", SHORT), ("long", "scratch", LONG)):
        sample = Sample(photograph(picture(0, (RED, mask))).views, mask.shape, 0.5)
        write_sample(tmp_path / name, sample, {"scratch": mask}, {"white": "white"}, simulated=True)
        lines.append(f"{name},{label}")
    (tmp_path / "index.csv").write_text("\n".join(lines))
    face = {
        "name": "top",
        "outline": {"corners_mm": [[0, 0], [35, 0], [35, 24], [0, 24]]},
        "limits": {"scratch_length_mm": 5},
    }
    side = {"name": "top", "faces": [face], "views": [{"name": "top", "face": "top"}]}
    lights = [{"name": "white", "kind": "white"}]
    recipe = {"name": "plate", "models": "bundle", "lights": lights, "sides": [side]}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return tmp_path


def test_a_recipe_s_limits_excuse_a_flaw_that_still_counts_as_found(evaluate, make_bundle, samples):
    make_bundle(mm_per_px=0.5)
    limited, bare = evaluate(samples, "--recipe", "recipe.yaml"), evaluate(samples)
    assert (counted(limited["good_passed"]), counted(limited["misses"])) == ((1, 1), (0, 1))
    assert (counted(bare["good_passed"]), bare["undecided"]) == ((0, 0), 1)
    assert "Give --recipe" in bare["warnings"][-1]
    assert limited["components"] == bare["components"]
    assert (bare["components"]["found"], bare["size_unit"], bare["simulated"]) == (2, "mm", True)
    assert "<b>Simulated data.</b>" in Path("evaluation.html").read_text()


def test_a_bundle_for_other_data_is_refused(evaluate, samples):
    assert "but the bundle needs a plain photograph" in evaluate(samples, status=2)


def test_depth_and_coverage_come_back_as_written(tmp_path):
    (view,) = photograph(picture(0)).views
    relief = CurvatureMap(np.float32(LONG) / 3, ~SHORT)
    write_measurements(
        tmp_path,
        [RegisteredView(view, ~LONG, relief, 1.25), RegisteredView(view, LONG, None, None)],
    )
    first, second = read_measurements(tmp_path, [view, view])
    assert (first.blur_px, second.blur_px, second.relief) == (1.25, None, None)
    np.testing.assert_array_equal(first.relief.curvature_per_mm, relief.curvature_per_mm)
    np.testing.assert_array_equal([first.usable, first.relief.trusted], [~LONG, ~SHORT])
