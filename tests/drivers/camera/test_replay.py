import numpy as np
import pytest

from drivers.camera.interface import PixelFormat
from drivers.camera.replay import ReplayCamera, list_photographs
from drivers.device import DeviceError, Provenance


def test_a_folder_gives_its_images_in_name_order_and_no_file_comes_twice(tmp_path):
    for name in ("b.JPG", "a.png", "c.heic", "._a.png", "index.csv", "Thumbs.db"):
        (tmp_path / name).touch()
    (tmp_path / "masks.png").mkdir()
    found = list_photographs([tmp_path, tmp_path / "a.png"])
    assert [file.name for file in found] == ["a.png", "b.JPG", "c.heic"]


@pytest.mark.parametrize(("name", "expected"), [(".", "holds no photographs"), ("x", "No such")])
def test_an_empty_or_missing_folder_is_refused(tmp_path, name, expected):
    with pytest.raises(DeviceError, match=expected):
        list_photographs([tmp_path / name])


async def test_each_file_is_served_once_across_reconnections(tmp_path):
    camera = ReplayCamera(
        [tmp_path / "1", tmp_path / "2"], lambda file: np.full((2, 3, 3), int(file.name), np.uint8)
    )
    served = []
    while camera.remaining:
        assert (await camera.connect()).provenance is Provenance.REPLAYED
        name, frame = camera.next_name(), await camera.capture(1000)
        served.append((name, frame.pixels.max(), frame.frame_id, frame.pixel_format))
        await camera.close()
    assert served == [("1", 1, 1, PixelFormat.RGB8), ("2", 2, 2, PixelFormat.RGB8)]
    with pytest.raises(DeviceError, match="all 2 photographs have been served"):
        await camera.capture(1000)


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    files = [tmp_path / "good/1.png", tmp_path / "bad/1.png"]
    assert ReplayCamera(files, np.load).next_name() == str(files[0])
