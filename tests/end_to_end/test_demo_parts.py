"""The whole daemon with the demo's trained models, on simulated parts that it never trained on."""

import json
import shutil
from collections import Counter
from pathlib import Path

import cv2
import pytest

from tests.support.program import cell, trial_folder

FIRST_UNSEEN_SEED = 7000
PARTS_PER_BATCH = 10


def test_a_stored_inspection_replays_exactly(tmp_path):
    (part,) = cell("demo", "--parts", 1, "--seed", 0, "--fast", "--data-dir", tmp_path)
    assert (part["verdict"], part["views"], part["simulated"]) == ("NOK", 8, True)
    assert {defect["kind"] for defect in part["defects"]} == set(part["truth"])
    assert cv2.imread(part["pictures"]["front"]).shape == (880, 1200, 3)

    (stored,) = cell("results", "--data-dir", tmp_path)
    assert (
        stored.items() >= {key: part[key] for key in ("id", "verdict", "defects", "path")}.items()
    )

    (replayed,) = cell("inspect", stored["path"], "--masks", tmp_path / "masks")
    assert [replayed[key] for key in ("verdict", "score", "defects")] == [
        stored[key] for key in ("verdict", "score", "defects")
    ]
    assert cv2.imread(tmp_path / "masks" / f"{Path(stored['path']).stem}.png").any()


def inspect_batch(folder, seed):
    done = folder / f"{seed}.json"
    if not done.exists():
        data_dir = folder / str(seed)
        shutil.rmtree(data_dir, ignore_errors=True)
        parts = cell(
            "demo", "--parts", PARTS_PER_BATCH, "--seed", seed, "--fast", "--data-dir", data_dir
        )
        for part in parts:
            if part["verdict"] == ("NOK" if part["truth"] else "OK"):
                shutil.rmtree(part["path"])
        done.write_text(json.dumps(parts))
    return json.loads(done.read_text())


@pytest.mark.acceptance
def test_a_hundred_unseen_parts():
    folder = trial_folder("demo-parts")
    parts = [
        part for batch in range(10) for part in inspect_batch(folder, FIRST_UNSEEN_SEED + batch)
    ]
    bad = Counter(part["verdict"] for part in parts if part["truth"])
    good = Counter(part["verdict"] for part in parts if not part["truth"])
    print(f"Defective: {dict(bad)}. Good: {dict(good)}.")
    assert len(parts) == 100
    assert min(bad.total(), good.total()) >= 40
    assert bad["OK"] == 0
    assert good["OK"] >= 0.98 * good.total()
    assert bad["ERROR"] == good["ERROR"] == 0
