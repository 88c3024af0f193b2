"""From class folders through real training and ONNX to a report."""

import shutil

from PIL import Image

from cell.evaluation.evaluate import evaluate
from models.training.run import TrainingOptions, train
from tests.models.indexes import read_index


def test_training_remembers_what_it_saw_and_processes_agree(
    make_photographs, trunk_weights, reporter, tmp_path
):
    data = tmp_path / "data"
    for entry in read_index(make_photographs(tmp_path / "indexed", count=14)):
        folder = data / entry.split / (entry.defect or "good")
        folder.mkdir(parents=True, exist_ok=True)
        for file in filter(None, (entry.image, entry.mask)):
            shutil.copy(file, folder)
    shutil.copy(data / "train/good/0.png", data / "test/good/exact.png")
    with Image.open(data / "train/good/2.png") as image:
        image.rotate(180).save(data / "test/good/turned.png")
    (data / "test/good/broken.png").touch()
    options = TrainingOptions(steps=1, backbone="resnet18.a1_in1k", trunk_weights=trunk_weights)
    bundle = train(data, tmp_path / "bundle", options, reporter)
    assert "10 samples of 10 parts: 5 good, 5 spot." in reporter.notes

    (data / "test/good/broken.png").unlink()
    alone = evaluate(data, bundle, jobs=1)
    assert alone.duplicates == {
        str(data / "test/good/exact.png"): "exact",
        str(data / "test/good/turned.png"): "near",
    }
    assert evaluate(data, bundle, jobs=2).to_json() == alone.to_json()
