import cv2
import numpy as np
import pytest
from PIL import Image

from cell.inspection.capture import Capture
from cell.records.capture_files import read_capture, write_capture
from cell.records.errors import StorageError
from drivers.camera.interface import Frame, PixelFormat
from tests.support.stored_parts import make_capture


@pytest.mark.parametrize("pixel_format", PixelFormat)
def test_a_capture_comes_back_bit_for_bit(tmp_path, pixel_format):
    random = np.random.default_rng(0)
    shape = (18, 26, 3) if pixel_format is PixelFormat.RGB8 else (18, 26)
    frames = {
        shot: Frame(random.integers(0, 256, shape, np.uint8)[::2, 1:], pixel_format, 2**63 + n)
        for n, shot in enumerate(["white", "phase.x0.1", "phase.x0.0"])
    }
    capture = Capture("top", "v1", frames, random.normal(0, 500, (4, 4)), 0.1 + 0.2)

    file, sha256 = write_capture(tmp_path, 1, capture)
    back = read_capture(tmp_path / file, sha256)

    assert (back.side, back.view, back.table_deg) == ("top", "v1", 0.1 + 0.2)
    assert back.base_from_flange.tobytes() == capture.base_from_flange.tobytes()
    assert list(back.frames) == list(frames)
    for shot, frame in back.frames.items():
        assert np.array_equal(frame.pixels, frames[shot].pixels)
        assert (frame.pixel_format, frame.frame_id) == (pixel_format, frames[shot].frame_id)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9, 3), (7, 1), (608, 808), (301, 203, 3)])
@pytest.mark.parametrize("levels", [1, 5, 256])
def test_another_library_reads_the_same_pixels(tmp_path, shape, levels):
    pixels = np.random.default_rng(levels).integers(256 - levels, 256, shape, np.uint8)
    frame = Frame(pixels, PixelFormat.RGB8 if pixels.ndim == 3 else PixelFormat.MONO8, 0)
    write_capture(tmp_path, 0, Capture("top", "v1", {"white": frame}, None, None))
    with Image.open(tmp_path / "000-v1.white.png") as image:
        image.verify()
    with Image.open(tmp_path / "000-v1.white.png") as image:
        assert np.array_equal(image, pixels)


def test_red_is_red_in_a_viewer(tmp_path):
    write_capture(tmp_path, 0, make_capture(pixels=np.full((4, 4, 3), (255, 0, 0), np.uint8)))
    assert cv2.imread(tmp_path / "000-top.white.png")[0, 0].tolist() == [0, 0, 255]


@pytest.mark.parametrize(
    "pixels", [np.ones((4, 4, 3), np.uint16), np.ones((4, 4), np.uint8), np.ones((0, 4, 3), "u1")]
)
def test_a_frame_that_would_not_come_back_is_refused(tmp_path, pixels):
    with pytest.raises(StorageError, match="cannot be stored"):
        write_capture(tmp_path, 0, make_capture(pixels=pixels))
