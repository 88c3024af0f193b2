"""Train on real photographs; then the command line and the daemon must judge others alike."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.program import ROOT, cell, trial_folder


@pytest.mark.acceptance
def test_painted_plates(public_data, tmp_path):
    data = public_data / "painted-plates"
    bundle = trial_folder("painted-plates") / "bundle"
    if not bundle.exists():
        cell("train", data, "--out", bundle)
    with (data / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    labels = {Path(row["image"]).name: row["label"] for row in rows}
    photographs = tmp_path / "photographs"
    photographs.mkdir()
    for row in rows:
        shutil.copy(data / row["image"], photographs)

    inspected = cell("inspect", *sorted(photographs.iterdir()), "--models", bundle)
    verdicts = {Path(line["input"]).name: line["verdict"] for line in inspected}
    good = Counter(verdicts[name] for name, label in labels.items() if label == "good")
    damaged = Counter(verdicts[name] for name, label in labels.items() if label != "good")
    print(f"Damaged: {dict(damaged)}. Good: {dict(good)}.")
    assert damaged["OK"] == 0
    assert good["OK"] >= 15

    settings = [
        f"camera.photographs={photographs}",
        f"inference.models={bundle}",
        f"storage.data_dir={tmp_path / 'data'}",
    ]
    overrides = [word for setting in settings for word in ("--set", setting)]
    presses = "reset\n" + "start\n" * len(rows)
    cell("run", "--config", ROOT / "config/photographs.yaml", *overrides, typed=presses)
    stored = cell("results", "--data-dir", tmp_path / "data")
    assert {Path(record["source"]).name: record["verdict"] for record in stored} == verdicts
