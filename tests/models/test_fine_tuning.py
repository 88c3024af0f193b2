import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from models.data.images import DataError
from models.runtime.bundle import HEAD_WEIGHTS, Bundle, BundleError
from models.runtime.reference import read_reference, write_with_reference
from models.training.heads import save_heads
from models.training.run import TrainingOptions, train
from tests.support.program import invoke


@pytest.fixture
def data(tmp_path, make_views):
    """Dents, and rows that call one a scratch, which are the two kinds that the bundle knows."""
    folder = make_views(tmp_path / "data", count=8)
    description = folder / "1/sample.json"
    description.write_text(description.read_text().replace("dent", "scratch"))
    index = folder / "index.csv"
    index.write_text(index.read_text().replace("1,dent", "1,scratch"))
    return folder


def test_training_goes_on_from_a_bundles_heads_and_keeps_its_reference(
    untrained_bundle, data, tmp_path, trunk_weights
):
    heads, out = tmp_path / "heads", tmp_path / "out"
    save_heads(untrained_bundle, heads)
    start = write_with_reference(Bundle.open(heads, ()), {"gloss": np.ones(2)}, heads, ["p9"])
    options = ["--from", heads, "--steps", 2, "--seed", 5, "--trunk-weights", trunk_weights]
    result = invoke("train", data, "--out", out, *options)
    assert result.exit_code == 0, result.output
    bundle = Bundle.open(out)
    before, after = (load_file(folder / HEAD_WEIGHTS) for folder in (heads, out))
    steps = [(after[name] - before[name]).abs().max() for name in before if before[name].ndim > 1]
    assert 0 < torch.stack(steps).max() < 0.01
    assert bundle.manifest.provenance.started_from == start.sha256
    assert (list(read_reference(bundle)), bundle.manifest.reference_parts) == (["gloss"], ("p9",))


def test_what_does_not_fit_the_bundle_is_refused(
    untrained_bundle, tmp_path, make_views, make_photographs, reporter
):
    def attempt(data, **options):
        train(data, tmp_path / "out", TrainingOptions(start=untrained_bundle, **options), reporter)

    dents = make_views(tmp_path / "dents", count=4)
    with pytest.raises(DataError, match="no scratch, which the bundle would forget"):
        attempt(dents)
    with pytest.raises(DataError, match="no light fringes"):
        attempt(make_photographs(tmp_path / "photographs", count=8))
    with pytest.raises(BundleError, match="--from takes the networks"):
        attempt(dents, model="unet")
