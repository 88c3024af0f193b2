import numpy as np
import pytest

from cell.configuration.recipe import RecipeSide
from cell.inspection.registration.occlusion import hidden_area


def square(name, size_mm, **pose):
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size_mm / 2
    return {"name": name, "pose": pose, "outline": {"corners_mm": corners.tolist()}}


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
    side = RecipeSide(
        name="front",
        faces=[square("floor", 200), square("other", 20, **pose)],
        views=[{"name": name, "face": name} for name in ("floor", "other")],
    )
    hidden = hidden_area(side, side.faces[0], side.views[0], np.array([0, -100.0, 250]))
    assert (None if hidden.is_empty else hidden.bounds) == pytest.approx(bounds, abs=0.6)
