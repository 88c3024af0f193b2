"""Freezes a small cell in today's formats: `python -m tests.release.freeze`.

Run it once for each release that changes a format, and keep the earlier archives. Its frames are
simulated, and its trunk is a narrow one that starts from random weights.
"""

import json
import shutil
import sys
import tarfile
from contextlib import chdir
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2
import numpy as np
import yaml

from cell import EXAMPLES
from cell.commissioning.calibration import revisions
from cell.records.labels import FaceLabels, write_labels
from drivers.sim.devices.camera import SimulatedCamera
from models.data.stored import read_sample, write_sample
from tests.release.frozen import ARCHIVES, PASSWORD, readings
from tests.support.program import invoke

BACKBONE = "resnet18.a1_in1k"
SCRATCHED = (False, True, False, True)
"""Two parts, then the reference parts. The scratch is painted on, too plain to be missed."""
REFERENCE_PARTS = {"SIM-good-1": "OK", "SIM-good-2": "NOK"}


def cell(line, typed=""):
    result = invoke(*line.split(), typed=typed)
    print(line, result.output, sep="\n", file=sys.stderr)
    assert result.exit_code == 0
    return result.stdout


def describe_cell():
    """One view of one side of the brushed plate."""
    recipe = yaml.safe_load((EXAMPLES / "recipes/brushed-plate.yaml").read_text())
    side = recipe["sides"][0]
    side["views"], side["faces"][0]["min_views"] = side["views"][:1], 1
    references = [{"part_id": id_, "verdict": wanted} for id_, wanted in REFERENCE_PARTS.items()]
    recipe |= {"models": "bundle", "sides": [side]}
    recipe["qualification"] = {"reference_parts": references}
    settings = yaml.safe_load((EXAMPLES / "simulated-cell.yaml").read_text()) | {
        "recipes": ["recipe.yaml"],
        "calibration": "calibration.yaml",
        "storage": {"data_dir": "data", "min_free_mb": 0},
        "simulation": {"part_type": "brushed_plate", "time_scale": 0},
    }
    for name, document in (("recipe.yaml", recipe), ("cell.yaml", settings)):
        Path(name).write_text(yaml.safe_dump(document, sort_keys=False, default_flow_style=None))
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("bundles"))
    path = shutil.copy(EXAMPLES / "sim-calibration.yaml", Path("calibration.yaml"))
    nominal, now = revisions.open_to_revise(path), datetime.now(UTC)
    revisions.save_revision(path, revisions.with_measurement(nominal, "cell", {"rms_px": 0}, now))


def scratch_across(shape, seed):
    random, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    start = np.array(shape[::-1]) // 2 + random.integers(-60, 60, 2)
    end = start + (60 * np.array([np.cos(seed), np.sin(seed)])).astype(int)
    return cv2.line(mask, start.tolist(), end.tolist(), 1, 4) > 0


def write_samples(folder):
    cell(f"simulate {folder} --type brushed-plate --recipe recipe.yaml --parts 12")
    rows = [row.split(",") for row in (folder / "index.csv").read_text().splitlines()]
    sound = [read_sample(folder / row[0]) for row in rows if "good" in row]
    sound, index = [each for each in sound if not any(map(np.any, each.masks.values()))], []
    for number in range(20):
        stored = sound[number // 2 % len(sound)]
        (view,), shape = stored.sample.views, stored.sample.grid_shape
        mask = scratch_across(shape, number) & bool(number % 2)
        seen = cv2.warpPerspective(np.uint8(mask), view.view_from_grid, view.valid.shape[::-1])
        view = replace(view, images={"lamps": view.images["lamps"] | seen[..., None] * 240})
        sample = replace(stored.sample, views=[view])
        write_sample(folder / str(number), sample, {"scratch": mask}, stored.lights, True)
        index.append(f"{number},{'scratch' if number % 2 else 'good'}")
    (folder / "index.csv").write_text("\n".join(["image,label", *index]))


def train(scratch):
    import timm
    import torch
    from safetensors.torch import save_file

    from models.training import run
    from models.training.export import export

    narrow = {"channels": (8, 8, 8, 8), "stem_type": "deep", "stem_width": 4}
    create = partial(timm.create_model, **narrow, zero_init_last=False)
    torch.manual_seed(0)
    trunk = create(BACKBONE, pretrained=False, features_only=True, out_indices=(0, 1, 2))
    save_file(trunk.state_dict(), scratch / "model.safetensors")
    write_samples(scratch / "set")

    def export_compressibly(network, *more):
        for weights in (each.data for each in network.parameters() if each.ndim > 1):
            step = weights.std() / 4
            weights.copy_((weights / step).round() * step)
        return export(network, *more)

    with patch("timm.create_model", create), patch.object(run, "export", export_compressibly):
        trunk_options = f"--backbone {BACKBONE} --trunk tuned --trunk-weights {scratch}"
        cell(f"train {scratch}/set --out bundle --steps 100 {trunk_options}")


def produce():
    capture, begun = SimulatedCamera.capture, []
    placement = yaml.safe_load(Path("recipe.yaml").read_text())["placement"]["light"]

    async def compressible(camera, exposure_us, *more, **options):
        frame = await capture(camera, exposure_us, *more, **options)
        # Coarse levels, and a blank around the part.
        is_placement = exposure_us == placement["exposure_us"]
        around = np.s_[170:440, 230:580] if is_placement else np.s_[50:560, 80:730]
        pixels = np.full_like(frame.pixels, 8)
        pixels[around] = frame.pixels[around] & 0xF0 | 8
        if is_placement:
            begun.append(SCRATCHED[len(begun)])
        elif begun and begun[-1]:
            pixels[scratch_across(pixels.shape, 1)] = 244
        return replace(frame, pixels=pixels)

    # One lamp alone does not show in such coarse levels.
    with (
        patch.object(SimulatedCamera, "capture", compressible),
        patch("cell.control.inspection.check_lamps", return_value=[]),
    ):
        own = (
            "--set=calibration=calibration.yaml --set=web.enabled=false --set=storage.min_free_mb=0"
        )
        options = f"--recipe recipe.yaml --models bundle --data-dir data --seed 1 {own}"
        first, *_ = map(json.loads, cell(f"demo --parts 2 --fast --json {options}").splitlines())
        cell("reference --config cell.yaml")
    Path("reference-check.png").unlink()
    cell("review 1 --reject returned --data-dir data")
    scratch = np.zeros((360, 520), bool)
    scratch[100:103, 200:240] = True
    write_labels(
        Path(first["path"]), "front", FaceLabels("scratch", {"scratch": scratch}, 0.25, "q")
    )
    cell("users add quality --role quality --data-dir data", PASSWORD)
    cell("activate bundle --config cell.yaml --unqualified")
    cell("override trial --hours 1 --config cell.yaml")
    cell("backup backup --data-dir data --without-frames")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with TemporaryDirectory() as scratch, TemporaryDirectory() as folder, chdir(folder):
        describe_cell()
        train(Path(scratch))
        with patch("pwd.getpwuid") as account:
            account.return_value.pw_name = "technician"
            produce()
        Path("expected.json").write_text(json.dumps(readings(Path.cwd()), indent=1))
        for leftover in [*Path().rglob("*.lock"), *Path().rglob("*.sqlite3-shm")]:
            leftover.unlink()
        ARCHIVES.mkdir(exist_ok=True)
        with tarfile.open(
            ARCHIVES / f"{version('inspection-cell')}.tar.xz", "w:xz", preset=9
        ) as tar:
            tar.add(".", filter=anonymous)


if __name__ == "__main__":
    main()
