"""The benchmark's own arithmetic and wiring. Its timings are judged only among the long tests."""

import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from cell.benchmarks import compute, training
from cell.benchmarks.compute import seconds_by_stage
from cell.benchmarks.cycles import peaks_mb, unavoidable_s
from cell.benchmarks.workload import CONFIG, FrameServer, Workload, with_more_views
from cell.daemon.configuration import load_configuration
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.preprocessing import Preprocessor
from drivers.device import DeviceError
from drivers.sim.cell import Exposure
from tests.support.bench import make_recipe, make_settings, running
from tests.support.example_daemons import make_panel_bundle
from tests.support.program import invoke
from tests.support.stored_parts import make_judgement
from tests.virtual_time import virtually


def bench(*arguments):
    result = invoke("bench", "--json", *arguments)
    assert result.exit_code == 0, result.output
    return {row["key"]: row for row in map(json.loads, result.stdout.splitlines())}


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    return Workload([f"inference.models={make_panel_bundle(folder / 'bundle')}"], folder / "frames")


def test_the_unavoidable_time_is_motion_settling_and_exposure():
    floor_s = unavoidable_s(make_recipe(), make_settings())
    # At 40°/s and 200°/s², moves of 8°, 8°, 20°, 16° and 20°.
    assert floor_s["motion"] == pytest.approx(72 / 40 + 5 * 40 / 200)
    assert sum(floor_s.values()) == pytest.approx(2.8 + 3 * 0.15 + 3 * 0.07 + 7 * 0.008)


@virtually
async def test_a_cycle_adds_only_lamps_and_one_read_out_a_position_to_it(tmp_path):
    async with running(tmp_path) as cell:
        cell.inference.view_s = cell.storage.write_s = 0
        await cell.press("reset", "start")
        first, last = cell.exposures[0], cell.motions[-1]
        took_s = last.time_s + 20 / 40 + 40 / 200 - first.time_s
        least_s = sum(unavoidable_s(make_recipe(), make_settings()).values())
        lamp_check_s = 0.07 + 2 * (0.008 + 0.02)
        assert took_s == pytest.approx(least_s + lamp_check_s + 3 * 0.02 + 4 * 0.02, abs=0.005)


def test_more_views_are_all_different_and_still_a_valid_recipe():
    (recipe,) = load_configuration(CONFIG, with_bundles=False).recipes.values()
    longer = type(recipe).model_validate(with_more_views(recipe, 4).model_dump())
    assert len({(view.joints_deg, view.table_deg) for view in longer.sides[0].views}) == 32


def test_a_frame_is_served_only_for_the_true_pose_and_light(workload):
    (recipe,) = workload.configuration().recipes.values()
    (rendered,), view, shot = workload.parts(1), recipe.sides[0].views[2], recipe.shots()[3]
    server = FrameServer(recipe, [rendered])
    exposure = Exposure(0, view.joints_deg, view.table_deg, shot.pattern, shot.lamps, 1, False)
    frame = server.fetch(rendered.part.seed, exposure)
    assert (frame.pixels == list(rendered.captures(recipe))[3].frames[shot.name].pixels).all()
    for wrong in ({"moving": True}, {"table_deg": 1}, {"lamps": frozenset({"ring"})}):
        with pytest.raises(DeviceError, match="wrong light"):
            server.fetch(rendered.part.seed, replace(exposure, **wrong))


def test_time_goes_to_the_outermost_stage_on_the_stack():
    def defined_in(module, call):
        return eval("lambda: call()", {"__name__": module, "call": call})

    inner = defined_in("cell.records.store", lambda: time.sleep(0.05))
    with seconds_by_stage() as seconds:
        defined_in("models.runtime.scoring", inner)()
    assert seconds["networks"] > 0
    assert seconds["storing"] == seconds["seeing"] == 0


def test_real_preprocessing_is_charged_to_its_own_stage(workload):
    configuration = workload.configuration()
    (recipe,) = configuration.recipes.values()
    placement, view, *_ = workload.parts(1)[0].captures(recipe)
    preprocessor = Preprocessor(recipe, configuration.calibration, DEFAULT_MM_PER_PX)
    with seconds_by_stage() as seconds:
        preprocessor.add(placement)
        preprocessor.add(view)
    assert max(seconds, key=seconds.get) == "seeing"


def test_memory_counts_the_peak_of_a_grandchild():
    hog = "import sys; b'x' * 200_000_000 + sys.argv[0].encode(); print(flush=True); input()"
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, hog]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        own_mb, hog_mb = peaks_mb(shell.pid)
        shell.communicate(b"\n")
    assert own_mb < 200 < hog_mb


class PassesAll:
    def __init__(self, *_):
        self.part = self

    def begin(self, name): ...

    def add(self, capture): ...

    def finish(self):
        return make_judgement("OK")


def test_without_torch_our_side_is_still_measured_and_wrong_verdicts_show(workload, monkeypatch):
    monkeypatch.setattr(compute, "Inspectors", PassesAll)
    monkeypatch.setattr(compute, "find_spec", lambda _: None)
    bundle = workload.overrides[0].partition("=")[2]
    rows = bench("--only=compute", "--parts=2", "--models", bundle, "--frames", workload.frames_dir)
    assert (rows["good_right"]["value"], rows["defective_right"]["value"]) == (1, 0)
    stages = [rows[f"good_{stage}_s"]["value"] for stage in compute.STAGES]
    assert sum(stages) == pytest.approx(rows["good_s"]["value"])
    assert rows["frame_share"]["value"] > 70
    for key, reach in (("speedup_torch", 6), ("speedup_onnx", 3.5)):
        assert (rows[key]["value"], rows[key]["reach"]) == (None, reach)
        assert "train extra" in rows[key]["note"]


@pytest.mark.parametrize(
    ("needed_s", "speedup", "standing"),
    [(10, 11, "aim met"), (100, 4.4, "reach met"), (500, 1, "missed"), (9999, 0, "missed")],
)
def test_training_counts_the_first_budget_that_reaches_the_unet(
    tmp_path, monkeypatch, needed_s, speedup, standing
):
    def train_and_score(data, model, minutes, out):
        return 60 * minutes, 0.8 if model == "unet" or 60 * minutes >= needed_s else 0.79

    monkeypatch.setattr(training, "train_and_score", train_and_score)
    *_, row = training.measure(tmp_path, 9, tmp_path)
    assert (row.value, row.standing) == (pytest.approx(speedup), standing)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--training-data", "nowhere"], "nowhere"),
        (["--models", "nowhere", "--only", "cycle"], "not a model bundle"),
        (["--json", "records"], "after `records`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_timed(arguments, complaint):
    result = invoke("bench", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.acceptance
def test_the_cell_reaches_its_speed_targets():
    rows = bench()
    assert {key for key, row in rows.items() if row["reach"] and row["value"] is None} == {
        "training_speedup"
    }
    assert [row for row in rows.values() if row["standing"] == "missed"] == []
