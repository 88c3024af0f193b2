import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from cell.evaluation import offline
from cell.inspection.capture import CannotInspect
from cell.inspection.inspector import PartInspector
from cell.records.record import record_to_json
from models.evidence import FaceEvidence, ScoreMap, Thresholds
from tests.support import stored_parts as parts
from tests.support.program import invoke
from tests.support.scripted_scoring import ScriptedFace


class RedSpotter:
    """Stands in for the networks: red is a scratch, unless the bundle's weights are blind."""

    reference = None

    def __init__(self, bundle):
        self.bundle = bundle
        self._blind = (bundle.folder / "view.onnx").read_bytes() == b"blind"

    def photograph_problem(self, rgb):
        return "The photograph is too dark" if rgb.mean() < 20 else None

    def begin_face(self, grid_shape):
        return ScriptedFace(grid_shape, self._judge)

    def _judge(self, view, grid_shape):
        rgb = view.images["white"].astype(np.float32)
        logits = (rgb[..., 0] - rgb[..., 2]) * (not self._blind) / 10 - 5
        scores = ScoreMap("white", logits, np.zeros((1, *grid_shape)), 1, Thresholds(0, 1), 0)
        return FaceEvidence(["scratch"], [scores])


def use_red_spotter(monkeypatch):
    """In `cell inspect` and `cell replay`. Returns the hashes of the bundles that they load."""
    hashes = []

    def load(bundle, *_):
        hashes.append(bundle.sha256)
        return RedSpotter(bundle)

    monkeypatch.setattr(offline, "Detector", load)
    return hashes


@pytest.fixture(autouse=True)
def loaded(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return use_red_spotter(monkeypatch)


@pytest.fixture(autouse=True)
def bundle(tmp_path):
    return parts.make_bundle(tmp_path / "bundle")


@pytest.fixture
def store(tmp_path):
    with parts.open_store(tmp_path / "data") as store:
        yield store


def picture(kind, rows=48):
    rgb = np.random.default_rng(0).integers(110, 130, (rows, 70, 3), np.uint8)
    if kind == "bad":
        rgb[10:14, 20:40] = (220, 40, 40)
    return rgb // 16 if kind == "dark" else rgb


def save(path, kind, rows=48):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, picture(kind, rows)[..., ::-1])


def inspect(*arguments):
    result = invoke("inspect", "--json", *arguments)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def run_part(store, bundle, *kinds, part_id=None, stop=False):
    """As the daemon does, with one side for each picture."""
    faces = ["top", "bottom"][: len(kinds)]
    setup = store.keep(parts.make_recipe(faces=faces), None, bundle)
    started = parts.begin(store, setup, part_id)
    inspector = PartInspector(setup.recipe, None, RedSpotter(bundle))
    try:
        for face, kind in zip(faces, kinds, strict=True):
            capture = parts.make_capture(face=face, pixels=picture(kind))
            store.add_capture(started, capture)
            inspector.add(capture)
    except CannotInspect as error:
        return store.finish(replace(started, found=inspector.suspicion()), error, 1)
    if stop:
        return store.abort(started, "stop", "Stopped", 1)
    return store.finish(started, inspector.finish(), 1)


def test_photographs_get_verdicts_scores_and_masks(tmp_path, loaded):
    for name, kind in [("a.v2.png", "good"), ("deep/b.BMP", "bad"), ("c.png", "dark")]:
        save(tmp_path / "in" / name, kind)
    (tmp_path / "in/notes.txt").touch()
    (tmp_path / "in/deep/up").symlink_to(tmp_path / "in")
    (tmp_path / "in/._a.png").touch()
    # Twice, since the masks of the first run lie among the inputs of the second.
    inspect("in", "--models", "bundle", "--masks", "in/masks")
    result, (good, dark, bad) = inspect("in", "--models", "bundle", "--masks", "in/masks")

    assert (result.exit_code, len(loaded)) == (0, 2)
    assert [line["verdict"] for line in (good, bad, dark)] == ["OK", "NOK", "ERROR"]
    assert good["score"] < bad["score"] < dark["score"]
    assert (bad["input"], bad["defects"][0]["kind"]) == ("in/deep/b.BMP", "scratch")
    masks = {p.name: cv2.imread(p, cv2.IMREAD_UNCHANGED) for p in tmp_path.glob("in/masks/*")}
    assert {name: (mask.shape, np.count_nonzero(mask)) for name, mask in masks.items()} == {
        "a.v2.png": ((48, 70), 0),
        "b.png": ((48, 70), 80),
        "c.png": ((48, 70), 0),
    }


def test_bad_files_are_named_and_cost_the_others_nothing(tmp_path):
    save(tmp_path / "good.png", "good")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:200])
    (tmp_path / "empty").mkdir()
    result, lines = inspect("cut.png", "absent.png", "empty", "good.png", "--models", "bundle")
    assert result.exit_code == 2
    assert [line["verdict"] for line in lines] == ["ERROR", "ERROR", "OK"]
    assert all(name in result.stderr for name in ("cut.png", "absent.png", "empty"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--models"),
        (["--models", "."], "not a model bundle"),
        (["--models", "bundle", "--masks", "."], "would overwrite the input"),
        (["--models", "bundle", "--masks", "link"], "would overwrite the input"),
        (["--models", "bundle", "--masks", "good.png"], "cannot make the folder"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(tmp_path, options, message):
    save(tmp_path / "good.png", "good")
    (tmp_path / "link").symlink_to(tmp_path)
    before = (tmp_path / "good.png").read_bytes()
    result, lines = inspect("good.png", *options)
    assert (result.exit_code, lines, (tmp_path / "good.png").read_bytes()) == (2, [], before)
    assert message in result.stderr


def test_label_masks_are_never_overwritten(tmp_path):
    for folder in ("in", "labels"):
        save(tmp_path / folder / "a.png", "good")
    label = (tmp_path / "labels/a.png").read_bytes()
    result, lines = inspect("in", "--models", "bundle", "--masks", "labels")
    assert (result.exit_code, lines, (tmp_path / "labels/a.png").read_bytes()) == (2, [], label)
    assert "would overwrite another's file" in result.stderr


def test_inputs_with_one_stem_get_a_mask_each(tmp_path):
    for rows, name in enumerate(["1/a.png", "2/A.bmp", "3/a-2.png"], 48):
        save(tmp_path / "in" / name, "good", rows)
    result, lines = inspect("in", "--models", "bundle", "--masks", "out")
    files = [line["masks"]["photograph"] for line in lines]
    assert files == ["out/a.png", "out/A-3.png", "out/a-2.png"]
    assert [len(cv2.imread(file)) for file in files] == [48, 49, 50]
    assert "its mask is out/A-3.png" in result.stderr


def test_stored_verdicts_come_back_with_the_originals_gone_and_the_folder_moved(
    store, bundle, loaded
):
    records = [
        run_part(store, bundle, "good", part_id="P1"),
        run_part(store, bundle, "good", "bad", part_id="P1"),
        run_part(store, bundle, "good", part_id="P1"),
        run_part(store, bundle, "dark"),
        run_part(store, bundle, "good", stop=True),
        run_part(store, parts.make_bundle(bundle.folder, b"blind"), "bad"),
    ]
    store.close()
    shutil.rmtree(bundle.folder)
    store.data_dir.rename("moved")

    result, lines = inspect("moved", "--masks", "out")

    assert (result.exit_code, result.stderr, len(loaded)) == (0, "", 2)
    assert [line["verdict"] for line in lines] == ["OK", "NOK", "REVIEW", "ERROR", "ERROR", "OK"]
    for line, stored in zip(lines, map(record_to_json, records), strict=True):
        assert all(line[key] == stored[key] for key in ("id", "verdict", "reason", "defects"))
        assert stored["score"] in {None, line["score"]}
    two_sided = records[1].path.name
    assert not cv2.imread(f"out/{two_sided}.png").any()
    assert cv2.imread(f"out/{two_sided}-bottom.png").any()


def test_other_models_judge_the_frames_afresh_and_the_difference_is_told(store, bundle, tmp_path):
    record = run_part(store, bundle, "bad")
    blind = parts.make_bundle(tmp_path / "blind", b"blind")
    result, (line,) = inspect(record.path, "--models", blind.folder)
    assert (result.exit_code, line["verdict"], line["stored_verdict"]) == (0, "OK", "NOK")
    assert "OK now, but NOK was stored" in result.stderr


def test_an_inspection_copied_out_alone_is_not_taken_for_photographs(store, bundle):
    record = run_part(store, bundle, "good")
    result, (line,) = inspect(shutil.copytree(record.path, record.path.name), "--models", "bundle")
    assert (result.exit_code, line["verdict"]) == (2, "ERROR")
    assert "not in its data folder" in result.stderr


def note_removal(store, _):
    with store.records.database.transaction("remove frames") as sql:
        sql.execute("INSERT INTO frame_removals VALUES (1, 1900000000000000, 'age', NULL)")


def edit_recipe(store, _):
    with store.records.database.transaction("edit") as sql:
        sql.execute("UPDATE documents SET json = replace(json, '0.9', '0.6')")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _, frames: save(frames / "000-top.white.png", "bad"), "white.png is damaged"),
        (lambda _, frames: (frames / "000-top.white.png").unlink(), "white.png is missing"),
        (lambda _, frames: (frames / "000-top.json").write_text("{}"), "top.json is damaged"),
        (lambda _, frames: shutil.rmtree(frames.parent), "top.json is missing"),
        (lambda s, _: parts.make_bundle(next(s.data_dir.glob("bundles/*")), b"x"), "has changed"),
        (note_removal, "were removed on 2030-03-17"),
        (edit_recipe, "recipe or calibration"),
    ],
)
def test_damage_is_named_and_never_ok(store, bundle, damage, message):
    record = run_part(store, bundle, "good")
    damage(store, record.path / "frames")
    result, (line,) = inspect(record.path)
    assert (record.verdict, line["verdict"], result.exit_code) == ("OK", "ERROR", 2)
    assert message in line["reason"]
    assert message in result.stderr


def test_a_defect_on_one_side_outlives_an_error_on_the_next(store, bundle):
    record = run_part(store, bundle, "bad", "dark")
    _, (line,) = inspect(record.path)
    assert (line["verdict"], [defect["face"] for defect in line["defects"]]) == ("ERROR", ["top"])
    assert line["defects"] == record_to_json(record)["defects"]


def test_a_photograph_too_small_to_judge_does_not_pass(tmp_path):
    save(tmp_path / "in/a.png", "good", rows=31)
    save(tmp_path / "in/b.png", "good", rows=32)
    _, (small, enough) = inspect("in", "--models", "bundle")
    assert (small["verdict"], enough["verdict"]) == ("ERROR", "OK")
    assert "70×31" in small["reason"]
