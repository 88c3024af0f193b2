from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models.data.entries import DataEntry
from models.data.images import DataError, read_mask, read_rgb
from models.data.split import validation_parts
from models.data.stored import read_sample, write_sample
from models.training.export import probe
from tests.models.indexes import read_index

GREY = np.arange(0, 240, 2, dtype=np.uint8).reshape(10, 12)
CLEAN = "image,mask,label,part,split\nin/a.png,,good,p1,train\nin/b.png,m.png,dent,p2,test\n"


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "16-bit"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_every_encoding_reads_alike(tmp_path, mode, suffix):
    if mode == "16-bit":
        image = Image.fromarray(GREY.astype(np.uint16) * 257)
    else:
        image = Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / f"é.{suffix}")
    np.testing.assert_array_equal(read_rgb(tmp_path / f"é.{suffix}"), np.dstack([GREY] * 3))


def test_a_truncated_or_missing_image_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    for name in ("cut.jpg", "cut.png", "cut.bmp"):
        Image.fromarray(noise).save(tmp_path / name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-900])
    for name in ("cut.jpg", "cut.png", "cut.bmp", "absent.png"):
        with pytest.raises(DataError, match=name):
            read_rgb(tmp_path / name)


@pytest.mark.parametrize(
    "levels",
    [
        np.uint8([0, 0, 1, 1]),
        np.uint8([0, 0, 255, 255]),
        np.uint8([0, 100, 150, 255]),
        np.uint16([0, 0, 1, 2]),
        np.uint16([0, 9000, 40000, 65535]),
        np.uint8([[0, 0, 0], [0, 0, 0], [128, 0, 0], [0, 0, 255]]),
    ],
)
def test_masks_as_people_save_them(tmp_path, levels):
    Image.fromarray(levels[None]).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").tolist() == [[False, False, True, True]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("/", "\\"),
        "Plates, week 3\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("label", "Label").replace("good", "OK").replace("test", "TEST"),
    ],
)
def test_an_index_as_people_save_it(tmp_path, text):
    (tmp_path / "index.csv").write_bytes(text.encode())
    assert read_index(tmp_path) == [
        DataEntry(tmp_path / "in/a.png", None, None, "p1", "train"),
        DataEntry(tmp_path / "in/b.png", tmp_path / "m.png", "dent", "p2", "test"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("test", "holdout").encode(), "line 3: split is 'holdout'"),
        (CLEAN.replace("good", "").encode(), "line 2: every row needs"),
        (CLEAN.replace("label", "colour").encode(), "columns image and label"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_index_is_refused(tmp_path, content, message):
    (tmp_path / "index.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_index(tmp_path)


@given(st.integers(0, 30), st.integers(2, 30), st.integers(0, 99))
def test_both_sides_of_the_split_get_defective_parts(good, defective, seed):
    entries = [DataEntry(Path(), None, None, f"g{n}", "train") for n in range(good)]
    entries += [DataEntry(Path(), None, f"k{n % 3}", f"d{n}", "train") for n in range(defective)]
    chosen = validation_parts(entries * 2, seed)
    assert 0 < sum(part.startswith("d") for part in chosen) < defective
    assert abs(len(chosen) - len(entries) / 5) < 2
    assert chosen == validation_parts(entries[::-1], seed)


def test_a_named_validation_split_is_kept_and_a_lone_defect_is_refused():
    entries = [DataEntry(Path(), None, "dent", f"d{n}", "train") for n in range(9)]
    assert validation_parts([*entries, replace(entries[4], split="validation")], 0) == {"d4"}
    with pytest.raises(DataError, match="another to validate on"):
        validation_parts(entries[:1], 0)


def test_a_stored_sample_comes_back_as_written(tmp_path):
    lights = {"white": "white", "ring": "lamps ring"}
    sample = replace(probe(list(lights), 2, (20, 30), (10, 12)), mm_per_px=0.25)
    write_sample(tmp_path, sample, {"dent": GREY > 99}, lights, simulated=True)
    stored = read_sample(tmp_path)
    assert (stored.lights, stored.simulated, stored.sample.mm_per_px) == (lights, True, 0.25)
    np.testing.assert_array_equal(stored.masks["dent"], GREY > 99)
    for view, written in zip(stored.sample.views, sample.views, strict=True):
        np.testing.assert_array_equal(view.valid, written.valid)
        np.testing.assert_array_equal(view.view_from_grid, written.view_from_grid)
        for light in lights:
            assert (view.images[light] == written.images[light])[view.valid].all()
