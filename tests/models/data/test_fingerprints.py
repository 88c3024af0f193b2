import cv2
import numpy as np
import pytest

from models.data.fingerprints import Fingerprints, copies_across, fingerprint
from models.sample import photograph


def part(seed):
    """The same bright plate on the same fixture, with a grain of its own."""
    grain = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 30, (150, 200)), (0, 0), 1.5)
    plate = cv2.circle(np.full((150, 200), 50.0), (90, 70), 55, 170, -1)
    return np.dstack([(plate + grain).astype(np.uint8)] * 3)


def mark(rgb):
    return fingerprint(photograph(np.ascontiguousarray(rgb)).views[0])


@pytest.fixture(scope="module")
def known():
    return Fingerprints([mark(part(seed)) for seed in range(10)])


@pytest.mark.parametrize(
    "change",
    [
        lambda rgb: cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 1),
        lambda rgb: cv2.resize(rgb, (160, 120), interpolation=cv2.INTER_AREA),
        lambda rgb: (rgb * 0.7).astype(np.uint8),
        np.fliplr,
        np.rot90,
    ],
)
def test_a_changed_copy_is_near(known, change):
    assert known.find(mark(change(part(3)))) == (3, "near")


def test_other_parts_of_the_same_shape_are_new(known):
    assert known.find(mark(part(3))) == (3, "exact")
    assert [known.find(mark(part(seed))) for seed in range(10, 20)] == [None] * 10


def test_blank_pictures_are_not_each_other_s_copies():
    blank = {str(level): mark(np.full((40, 40, 3), level, np.uint8)) for level in (90, 91)}
    assert copies_across({"first": blank["90"]}, blank) == ["90 of first"]
