import asyncio
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from cell.inspection.pixels import to_rgb
from drivers.camera.replay import ReplayCamera
from models.data.entries import DataEntry, load
from models.data.images import DataError, read_mask, read_rgb

RGB = np.random.default_rng(0).integers(0, 256, (10, 12, 3), np.uint8)
SPOT = np.zeros((20, 24), bool)
SPOT[4:12, 8:16] = True


def widened(levels, white):
    return np.rint(levels * (white / 255)).astype(np.uint16)


def with_chunk(png, kind, content):
    chunk = kind + content
    return (
        png[:33]
        + struct.pack(">I", len(content))
        + chunk
        + struct.pack(">I", zlib.crc32(chunk))
        + png[33:]
    )


def turned_right():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("white", [4095, 65535])
def test_twelve_and_sixteen_bits_read_as_their_eight(tmp_path, suffix, channels, white):
    planes = {1: RGB[..., 0], 3: RGB[..., ::-1], 4: np.dstack([RGB[..., ::-1], RGB[..., 0] | 255])}
    cv2.imwrite(tmp_path / f"a.{suffix}", widened(planes[channels], white))
    expected = np.dstack([RGB[..., 0]] * 3) if channels == 1 else RGB
    np.testing.assert_array_equal(read_rgb(tmp_path / f"a.{suffix}"), expected)


@pytest.mark.parametrize("step", [16, 257])
def test_a_dark_sixteen_bit_frame_stays_dark(tmp_path, step):
    cv2.imwrite(tmp_path / "a.png", RGB[..., 0].astype(np.uint16) % (4000 // step) * step)
    assert read_rgb(tmp_path / "a.png").max() <= 16


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    Image.fromarray(RGB).save(tmp_path / f"a.{suffix}", exif=turned_right(), lossless=True)
    np.testing.assert_array_equal(read_rgb(tmp_path / f"a.{suffix}"), np.rot90(RGB, -1))


def test_exif_rotation_is_applied_to_deep_colour(tmp_path):
    png = cv2.imencode(".png", widened(RGB[..., ::-1], 4095))[1].tobytes()
    (tmp_path / "a.png").write_bytes(with_chunk(png, b"eXIf", turned_right().tobytes()[6:]))
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.png"), np.rot90(RGB, -1))


@pytest.mark.parametrize("suffix", ["avif", "bmp", "gif", "jp2", "jpg", "ppm", "webp"])
def test_the_replay_camera_serves_what_training_reads(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(SPOT * np.uint8(200)).convert("RGB").save(path)
    frame = asyncio.run(ReplayCamera([path], read_rgb).capture(1000))
    (view,) = load(DataEntry(path, None, None, "a", "train")).sample.views
    np.testing.assert_array_equal(to_rgb(frame), view.images["white"])
    np.testing.assert_array_equal(view.images["white"][..., 1] > 100, SPOT)


def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path):
    Image.new("1", (8001, 8000)).save(tmp_path / "a.png", compress_level=1)
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    with pytest.raises(DataError, match="more than 64 megapixels"):
        read_rgb(tmp_path / "a.png")


def palette(indices, *colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([level for colour in colours for level in colour])
    return image


def layer(colour, background):
    return Image.fromarray(np.where(SPOT[..., None], colour, background).astype(np.uint8))


@pytest.mark.parametrize(
    "image",
    [
        palette(SPOT * (1 + np.indices(SPOT.shape)[0] % 2), (0, 0, 0), (128, 0, 0), (64, 0, 0)),
        palette(~SPOT, (255, 0, 0), (0, 0, 0)),
        palette(SPOT, (68, 1, 84), (253, 231, 37)),
        layer((0, 0, 0, 255), (0, 0, 0, 0)),
        layer((255, 0, 0, 200), (255, 255, 255, 0)),
        layer((255, 255, 255, 255), (0, 0, 0, 255)),
        Image.fromarray((SPOT * 80 + np.arange(24) % 20).astype(np.uint8)),
    ],
    ids=["dark class", "black second", "colour map", "black ink", "red ink", "opaque", "dim, soft"],
)
def test_masks_in_palettes_and_layers(tmp_path, image):
    image.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), SPOT)


@pytest.mark.parametrize(
    ("mask", "defect", "message"),
    [
        (~SPOT, "dent", "looks inverted"),
        (SPOT.T, "dent", "it is 20×24, but its image is 24×20"),
        (SPOT & False, "dent", "empty, but"),
        (SPOT, None, "labelled good"),
    ],
)
def test_a_mismatched_mask_is_named(tmp_path, mask, defect, message):
    Image.fromarray(SPOT).save(tmp_path / "a.png")
    Image.fromarray(mask).save(tmp_path / "m.png")
    with pytest.raises(DataError, match=f"m.png: .*{message}"):
        load(DataEntry(tmp_path / "a.png", tmp_path / "m.png", defect, "a", "train"))
