import numpy as np
import pytest

from cell.configuration.faces import Face
from cell.geometry.mesh import sheets
from cell.geometry.transforms import translation
from cell.geometry.view_map import ViewMap, Viewpoint
from cell.inspection.grid import grid_of


def square(size_mm, **pose):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size_mm / 2
    return Face(name="square", pose=pose, outline={"corners_mm": corners.tolist()})


@pytest.mark.parametrize(
    ("pose", "bounds"),
    [
        ({"position_mm": (0, 0, 50)}, (-12.5, 12.5, 12.5, 37.5)),
        ({"position_mm": (0, 0, 0), "rotation_deg": (90, 0, 0)}, (-10.4, 0.2, 10.4, 4.2)),
        ({"position_mm": (0, 0, -50)}, None),
        ({"position_mm": (0, 0, 300)}, None),
    ],
)
def test_only_what_stands_between_a_face_and_the_camera_hides_it(pose, bounds):
    floor, other = square(200), square(20, **pose)
    mesh = sheets((face.surface(), face.pose.matrix()) for face in (floor, other))
    lens = np.array([[1000, 0, 1000], [0, 1000, 1000], [0, 0, 1.0]])
    viewpoint = Viewpoint(lens, np.diag([1, -1, -1, 1]) @ translation((0, 100, -250)))
    grid = grid_of(floor, 0.25)
    view_map = ViewMap.cast(grid, viewpoint, (2000, 2000), grid.inspected, mesh, None)
    cells = np.argwhere(grid.inspected)[:, ::-1]
    hidden_mm = grid.face_mm(cells[~view_map.sees(cells)])
    found = (*hidden_mm.min(axis=0), *hidden_mm.max(axis=0)) if len(hidden_mm) else None
    assert found == pytest.approx(bounds, abs=1.1)
