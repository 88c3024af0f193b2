from pathlib import Path

import numpy as np
import pytest

from cell.commissioning.calibration import CalibrationError
from cell.commissioning.calibration.pose_table import read_poses

PHOTOGRAPHS = [Path("a.png"), Path("b.png")]
HEADER, ROW = "image,x,y,z,qx,qy,qz,qw\n", "a.png,0.85,-0.125,0.3,0,0,0.70710678,0.70710678\n"
POSE = np.array([[0, -1, 0, 850], [1, 0, 0, -125], [0, 0, 1, 300], [0, 0, 0, 1]])


def read(tmp_path, text):
    (tmp_path / "poses.csv").write_bytes(text.encode())
    return read_poses(tmp_path / "poses.csv", PHOTOGRAPHS)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROW,
        "\ufeffWrist poses\r\n\r\n"
        + (HEADER.upper() + ",,,\n" + ROW.upper()).replace("\n", "\r\n"),
        "sep=;\n" + (HEADER + ROW).replace(",", ";").replace("0.", "0,"),
        (HEADER + ROW).replace(",", "\t").replace("-", "−"),
        (HEADER + ROW).replace(",", " , ").replace("a.png", "C:\\shots\\a.png"),
        "qw,qx,qy,qz,Note,X (mm),Y (mm),Z (mm),Image\n0.70710678,0,0,0.70710678,ok,850,-125,300,a",
        "image,x,y,z,rx,ry,rz\na.png,850,-125,300,0,0,1.57079633",
        "image,x_m,y_m,z_m,rx_deg,ry_deg,rz_deg\na.png,.85,-.125,3e-1,0,0,90",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_pose(tmp_path, text):
    poses = read(tmp_path, text)
    assert list(poses) == [Path("a.png")]
    assert poses[Path("a.png")] == pytest.approx(POSE, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROW, "no header"),
        (HEADER, "no rows"),
        (HEADER + ROW + ROW, "line 3: a.png already has a row"),
        (HEADER + ROW.replace("a.png", "c.png"), "line 2: no photographs .* 'c.png'"),
        (HEADER + ROW.replace("0.3", "nan"), "line 2: z is 'nan'"),
        (HEADER + ROW.replace("0.3", ""), "line 2: z is ''"),
        (HEADER + ROW.replace("0.", "0,"), "line 2: more values than columns"),
        (HEADER + "a.png,1,1,1,0,0,90,0", "line 2: the quaternion's length is 90"),
        ("image,x,y,z,rx,ry,rz\na.png,850,-125,300,0,0,90", "rotation vector in radians"),
        (HEADER.replace(",x", ",x (in)") + ROW, "x is in in"),
        (HEADER.replace(",x", ",x_mm") + ROW, "same unit"),
        ("x," + HEADER + "1," + ROW, "several columns are named x"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(CalibrationError, match=cause):
        read(tmp_path, text)
