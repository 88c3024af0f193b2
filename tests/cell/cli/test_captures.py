"""`cell shots`, and `cell inspect` on captures."""

import hashlib
import json
import os
import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
import yaml

from cell.cli import demo
from cell.commissioning.captures.folder import CaptureFolder
from cell.commissioning.captures.plan import load_plan
from cell.simulation.captures import captures_of
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from models.data.images import DataError
from models.runtime import bundle as bundles
from tests.cell.cli.test_inspect import picture, save, use_red_spotter
from tests.support import stored_parts as parts
from tests.support.paths import CONFIG
from tests.support.program import invoke

CELL, PHOTOGRAPHS = CONFIG / "simulated-cell.yaml", CONFIG / "photographs.yaml"
PANEL, PLATE = CONFIG / "recipes/painted-panel.yaml", CONFIG / "recipes/brushed-plate.yaml"
FRAME = "photograph/photograph/white.png"


@pytest.fixture(autouse=True)
def bundle(monkeypatch, tmp_path):
    use_red_spotter(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return parts.make_bundle(tmp_path / "bundle")


def shots(recipe, folder="template", config=CELL):
    result = invoke("shots", recipe, "--config", config, "--out", folder)
    assert result.exit_code == 0, result.stderr
    return json.loads(Path(folder, "capture.json").read_text())


def capture(folder, kind="good"):
    shots("photographs", folder, PHOTOGRAPHS)
    save(Path(folder, FRAME), kind)
    return Path(folder)


def edit(folder, change):
    file = Path(folder, "capture.json")
    description = json.loads(file.read_text())
    change(description)
    file.write_text(json.dumps(description))


def inspect(*words, models=("--models", "bundle")):
    options = ("--recipe", "photographs", "--config", PHOTOGRAPHS, "--json", *models)
    result = invoke("inspect", *words, *options)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def changed_recipe(source, change):
    recipe = yaml.safe_load(source.read_text())
    change(recipe)
    Path("changed.yaml").write_text(yaml.safe_dump(recipe))
    return "changed.yaml"


def point_of(recipe, face, x, y):
    (finding,) = parts.make_judgement("NOK", ["scratch"]).defects
    return load_plan(str(recipe), CELL).point_mm(replace(finding, face=face, x=x, y=y))


def test_the_template_gives_each_pose_and_the_pixels_of_each_pattern():
    template = shots("painted-panel")
    assert list(template) == "format_version pixel_format provenance camera lcd stops".split()  # noqa: SIM905
    assert (template["pixel_format"], template["provenance"]) == ("BayerRG8", "simulated")
    assert template["lcd"] == {"width_mm": 476, "height_mm": 268}
    placement, view, *_ = template["stops"]
    assert (placement["view"], view["view"], len(template["stops"])) == (None, "nw-north", 9)
    assert placement["shots"] == [
        {
            "name": "placement",
            "file": "front/placement/placement.png",
            "exposure_us": 16000,
            "lamps": ["ring"],
            "lcd": "lcd/black.png",
        }
    ]
    for stop in template["stops"][1:]:
        camera, lcd = np.array(stop["part_from_camera"]), np.array(stop["part_from_lcd"])
        aim = camera @ (0, 0, 250, 1)
        west, south = ("w" in stop["view"][:2]), ("s" in stop["view"][:2])
        assert (aim[0] < 0, aim[1] < 0, aim[2]) == (west, south, pytest.approx(0, abs=0.1))
        mirrored = aim + 170 * camera[:, 2] * (1, 1, -1, 1)
        assert np.linalg.inv(lcd) @ mirrored == pytest.approx((238, 134, 0, 1), abs=5)
        assert np.array(stop["part_from_table"])[2].tolist() == [0, 0, 1, -20]
    second_step = cv2.imread(f"template/{view['shots'][2]['lcd']}", cv2.IMREAD_UNCHANGED)
    assert second_step.shape == (1080, 1920)
    wanted = 0.5 + 0.5 * np.sin(2 * np.pi * 12 * (np.arange(1920) + 0.5) / 1920)
    assert (second_step[500] / 255) ** 2.2 == pytest.approx(wanted, abs=0.005)


def test_a_filled_template_gives_what_the_cell_would_have_taken():
    plan, template = load_plan(str(PLATE), CELL), shots(PLATE)
    taken = list(captures_of(Studio(0), make_part("brushed_plate", 1), plan.recipe))
    for stop, own in zip(template["stops"], taken, strict=True):
        for shot in stop["shots"]:
            cv2.imwrite(f"template/{shot['file']}", own.frames[shot["name"]].pixels)
    edit("template", lambda description: description["stops"].reverse())
    edit("template", lambda description: description.update(camera="not read back"))
    for read, own in zip(CaptureFolder(Path("template"), plan).captures(), taken, strict=True):
        assert (read.side, read.view, read.table_deg) == (own.side, own.view, own.table_deg)
        assert read.base_from_flange == pytest.approx(own.base_from_flange, abs=0.01)
        for name, frame in own.frames.items():
            assert read.frames[name].pixel_format is frame.pixel_format
            assert np.array_equal(read.frames[name].pixels, frame.pixels)

    edit("template", lambda description: description["stops"][-1].update(table_deg=359.5))
    assert next(CaptureFolder(Path("template"), plan).captures()).table_deg == 359.5
    cv2.imwrite("template/front/placement/placement.png", np.zeros((808, 608), np.uint8))
    with pytest.raises(DataError, match="it is 608×808; the calibration is for 808×608"):
        next(CaptureFolder(Path("template"), plan).captures())
    for change, message in [
        ({"table_deg": 90}, "table_deg of the placement of side front is 90° from the recipe's"),
        ({"joints_deg": None}, "lacks joints_deg"),
        ({"joints_deg": [float("nan")] * 6}, "joints_deg.0: .* finite"),
    ]:
        edit("template", lambda description, new=change: description["stops"][-1].update(new))
        with pytest.raises(DataError, match=message):
            CaptureFolder(Path("template"), plan)


def test_a_point_on_a_sheets_back_is_given_in_the_frame_of_its_front():
    assert point_of(PLATE, "front", -48, 27) == [-48, 27, 0]
    assert point_of(PLATE, "back", 48, 27) == [-48, 27, 0]

    def turn_top_to_bottom(recipe):
        face = recipe["sides"][1]["faces"][0]
        face["outline"]["corners_mm"] = [[-x, -y] for x, y in face["outline"]["corners_mm"]]
        for hole in face["holes"]:
            hole["centre_mm"] = [-mm for mm in hole["centre_mm"]]

    assert point_of(changed_recipe(PLATE, turn_top_to_bottom), "back", -48, -27) == [-48, 27, 0]


def test_a_point_on_a_cad_part_is_given_in_its_files_frame_in_millimetres():
    trimesh.creation.box(bounds=[(100, 5, 200), (113, 5.4, 209)]).export("plate.stl")
    sha256 = hashlib.sha256(Path("plate.stl").read_bytes()).hexdigest()
    cad = {"file": "plate.stl", "sha256": sha256, "units": "cm", "up": "+y", "height_mm": 16}
    recipe = changed_recipe(PLATE, lambda recipe: recipe.update(cad=cad))
    assert point_of(recipe, "front", 10, 20) == pytest.approx([1075, 54, 2025], abs=0.01)
    assert point_of(recipe, "back", 10, 20) == pytest.approx([1055, 50, 2025], abs=0.01)
    table_top = np.array(shots(recipe)["stops"][0]["part_from_table"])[:3, 2:].T
    assert table_top == pytest.approx(np.array([[0, 1, 0], [1065, 34, 2045]]), abs=0.01)

    Path("plate.stl").unlink()
    result = invoke("shots", recipe, "--config", CELL, "--out", "other")
    assert (result.exit_code, "plate.stl" in result.stderr) == (2, True)


def test_a_template_replaces_nobodys_description():
    edit(capture("part"), lambda description: description.update(provenance="real"))
    before = Path("part/capture.json").read_bytes()
    result = invoke("shots", "photographs", "--config", PHOTOGRAPHS, "--out", "part")
    assert (result.exit_code, "would be replaced" in result.stderr) == (2, True)
    assert Path("part/capture.json").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("shots", "painted-pane", "--config", CELL, "--out", "x"), "Did you mean painted-panel?"),
        (("shots", PANEL, "--config", PHOTOGRAPHS, "--out", "x"), "fringes need an LCD"),
        (("inspect", "x", "--recipe", PANEL), "both --recipe RECIPE and --config FILE"),
        (("inspect", "x", "--recipe", PANEL, "--config", CELL, "--models", "bundle"), "not suit"),
    ],
)
def test_a_wrong_setup_is_refused_at_once(words, message):
    result = invoke(*words)
    assert (result.exit_code, result.stdout, Path("x").exists()) == (2, "", False)
    assert message in result.stderr


def test_each_capture_in_a_folder_gets_a_line_even_if_its_description_is_lost():
    for name, kind in [("a", "good"), ("b/c", "bad"), ("d", "dark")]:
        capture(f"parts/{name}", kind)
    result, lines = inspect("parts", "parts/a/capture.json", "--masks", "masks")
    assert [(line["input"], line["verdict"]) for line in lines] == [
        ("parts/a", "OK"),
        ("parts/b/c", "NOK"),
        ("parts/d", "ERROR"),
        ("parts/a", "OK"),
    ]
    assert (result.exit_code, lines[1]["defects"][0]["point_mm"]) == (0, None)
    assert cv2.imread("masks/c.png").any()

    Path("parts/d/capture.json").unlink()
    result, lines = inspect("parts")
    assert (result.exit_code, lines[2]["input"], len(lines)) == (2, "parts/d", 3)
    assert "it has no capture.json" in lines[2]["reason"]


def test_a_captures_frames_are_never_taken_for_photographs():
    result = invoke("inspect", capture("part"), "--models", "bundle")
    assert (result.exit_code, result.stdout.split()[0]) == (2, "ERROR")
    assert "add --recipe RECIPE and --config FILE" in result.stderr

    Path("part/capture.json").write_text('{"camera": "of other software"}')
    result = invoke("inspect", "part", "--models", "bundle")
    assert (result.exit_code, result.stdout.split()[0]) == (0, "OK")


@pytest.mark.parametrize("provenance", ["real", "simulated", "replayed", None])
def test_the_demos_models_stand_in_but_not_for_a_real_capture(monkeypatch, bundle, provenance):
    edit(capture("part"), lambda description: description.update(provenance=provenance))
    is_real = provenance == "real"
    result, (line,) = inspect("part")
    assert (result.exit_code, line["verdict"], line["simulated"]) == (0, "OK", not is_real)

    manifest = bundle.manifest.model_copy(update={"simulated_only": True})
    bundles.write_manifest(bundle.folder, manifest)
    monkeypatch.setattr(demo, "demo_models", lambda _: bundle.folder)
    result, (line,) = inspect("part", models=())
    assert "the demo's stand in" in result.stderr
    assert (result.exit_code, line["verdict"], line["error_code"]) == (
        (2, "ERROR", "simulated_models") if is_real else (0, "OK", None)
    )


def in_description(**changes):
    return lambda part: edit(part, lambda description: description.update(changes))


def in_stop(**changes):
    return lambda part: edit(part, lambda description: description["stops"][0].update(changes))


def named(file):
    return in_stop(shots=[{"name": "white", "file": file}])


def rewritten(name, change):
    return lambda part: (part / name).write_bytes(change((part / name).read_bytes()))


def replaced(make):
    return lambda part: ((part / FRAME).unlink(), make(part / FRAME))


def enormous(png):
    header = b"IHDR" + struct.pack("!II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack("!I", zlib.crc32(header)) + png[33:]


DAMAGE = {
    "no such folder": shutil.rmtree,
    "not valid JSON: Unterminated": rewritten("capture.json", lambda text: text[:10]),
    "not valid JSON: maximum recursion": rewritten("capture.json", lambda _: b"[" * 200_000),
    "format_version is None": rewritten("capture.json", lambda _: b"[]"),
    "format_version is 2": in_description(format_version=2),
    "larger than the limit, 20 MB": lambda part: os.truncate(part / "capture.json", 21_000_000),
    "pixel_format: Input should be": in_description(pixel_format="Mono16"),
    "not 8-bit grey": in_description(pixel_format="BayerRG8"),
    "it lacks view photograph": in_description(stops=[]),
    "is listed twice": lambda part: edit(part, lambda d: d["stops"].append(d["stops"][0])),
    "is not in recipe photographs": in_stop(view="other"),
    "the cell has no such axis": in_stop(table_deg=0),
    "lacks shot white": in_stop(shots=[]),
    "shot white twice": in_stop(shots=[{"name": "white", "file": FRAME}] * 2),
    "file: Input should be a valid string": named(None),
    "file: String should match": named("a\0b"),
    "File name too long": named("a" * 900),
    f"../sound/{FRAME} is not a path inside": named(f"../sound/{FRAME}"),
    f"/sound/{FRAME} is not a path inside": lambda part: named(f"{Path.cwd()}/sound/{FRAME}")(part),
    f": {FRAME} is not a path inside": replaced(
        lambda file: file.symlink_to(Path.cwd() / "sound" / FRAME)
    ),
    "white.png: missing": replaced(lambda file: None),
    "not a plain file": replaced(os.mkfifo),
    "not a PNG file": rewritten(FRAME, lambda _: cv2.imencode(".jpg", picture("good"))[1]),
    "not 8-bit RGB": replaced(lambda file: cv2.imwrite(file, picture("good").astype(np.uint16))),
    "cut short": rewritten(FRAME, lambda png: png[:-500]),
    "damaged": rewritten(FRAME, lambda png: png[:-14] + bytes([png[-14] ^ 1]) + png[-13:]),
    "over the limit of 64 megapixels": rewritten(FRAME, enormous),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_capture_is_named_and_costs_no_other_its_verdict(message):
    DAMAGE[message](Path(shutil.copytree(capture("sound"), "part")))
    result, (damaged, sound) = inspect("part", "sound")
    assert (result.exit_code, damaged["verdict"], sound["verdict"]) == (2, "ERROR", "OK")
    assert (damaged["error_code"], damaged["score"]) == ("bad_input", 1000)
    assert message in damaged["reason"]
    assert message in result.stderr
