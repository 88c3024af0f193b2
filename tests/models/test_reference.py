import numpy as np
import pytest

from cell.qualification.known_parts import KnownPart, require_unseen
from cell.records.setups import BUNDLES, holds_bundle, keep_bundle
from models.data.images import DataError
from models.runtime.bundle import REFERENCE, VIEW_GRAPH, Bundle, BundleError
from models.runtime.reference import read_reference, write_with_reference
from tests.support.stored_parts import make_bundle

ARRAYS = {"front/view 1/gloss": np.float16([[0.5, np.nan]]), "recipe": np.array("cover")}


@pytest.fixture
def plain(tmp_path):
    return make_bundle(tmp_path / "plain")


def test_a_reference_comes_back_as_written_and_is_part_of_the_hash(plain, tmp_path):
    learned = write_with_reference(plain, ARRAYS, tmp_path / "learned")
    np.testing.assert_equal(dict(read_reference(Bundle.open(learned.folder))), ARRAYS)
    assert read_reference(Bundle.open(plain.folder)) is None
    assert "reference" not in (plain.folder / "manifest.json").read_text()
    assert write_with_reference(plain, ARRAYS, tmp_path / "again").sha256 == learned.sha256
    relearned = write_with_reference(learned, {"gloss": np.ones(2)}, learned.folder)
    assert list(read_reference(relearned)) == ["gloss"]
    assert len({plain.sha256, learned.sha256, relearned.sha256}) == 3


def test_a_kept_bundle_has_its_reference_and_a_damaged_one_is_refused(plain, tmp_path):
    learned = write_with_reference(plain, ARRAYS, tmp_path / "learned")
    keep_bundle(tmp_path / "data", learned)
    kept = Bundle.open(tmp_path / "data" / BUNDLES / learned.sha256)
    assert read_reference(kept).keys() == ARRAYS.keys()
    np.savez(kept.folder / REFERENCE, gloss=np.zeros(2))
    assert not holds_bundle(kept.folder, learned.sha256)
    with pytest.raises(BundleError, match="has changed"):
        read_reference(kept)


def test_neither_a_pickle_nor_a_changed_graph_is_sealed(plain, tmp_path):
    with pytest.raises(ValueError, match="pickle"):
        write_with_reference(plain, {"gloss": np.array([{}])}, plain.folder)
    assert Bundle.open(plain.folder) == plain
    (plain.folder / VIEW_GRAPH).write_bytes(b"other")
    with pytest.raises(BundleError, match="changed while"):
        write_with_reference(plain, ARRAYS, tmp_path / "learned")
    assert list(tmp_path.iterdir()) == [plain.folder]


def test_a_bundle_remembers_what_its_reference_was_learned_from(plain, tmp_path):
    manifest = write_with_reference(plain, ARRAYS, tmp_path / "b", ["C-17"], True).manifest
    assert (plain.manifest.simulated_only, manifest.simulated_only) == (False, True)
    with pytest.raises(DataError, match="c-17"):
        require_unseen([KnownPart("c-17", None, None)], manifest, vouched=False)
