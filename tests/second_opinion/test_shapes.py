"""The parts that Mitsuba is given are what their truth says."""

import numpy as np
import pytest
import trimesh

from tests.second_opinion.shapes import Shape, make_shaped, read_corners


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """Only the half of its top with x > 0 is inspected."""
    file = tmp_path_factory.mktemp("box") / "box.stl"
    trimesh.creation.box((90, 60, 20)).export(file)
    return Shape(read_corners(file, 1), lambda mm: (mm[:, 0] > 0) & (mm[:, 2] > 9.99))


def test_a_good_part_is_bent_as_stated_and_its_normals_follow(box):
    part = make_shaped(box, 0, "red")
    shifts_mm = (part.triangles_mm - box.corners[..., :3]).reshape(-1, 3)
    assert np.ptp(shifts_mm, axis=0).max() == pytest.approx(part.truth["form_mm"], rel=0.05)
    facets, middles = trimesh.triangles.normals(part.triangles_mm)[0], part.normals.mean(axis=1)
    tilts = np.linalg.norm(middles - box.corners[..., 3:6].mean(axis=1), axis=1)
    assert np.linalg.norm(facets - middles, axis=1).mean() < 0.2 * tilts.mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_dent_is_as_deep_as_stated_where_inspected_and_opens_no_crack(box, seed):
    part = make_shaped(box, seed, "red", "dent", "plain")
    mesh, flaw = (
        trimesh.Trimesh(**trimesh.triangles.to_kwargs(part.triangles_mm)),
        part.truth["flaw"],
    )
    assert mesh.is_watertight
    assert box.is_inspected(np.array([flaw["point_mm"]])).all()
    mesh.apply_transform(part.flaw_from_part)
    ((*_, height_mm),) = mesh.ray.intersects_location([(0, 0, 5)], [(0, 0, -1)], False)[0]
    assert 1000 * height_mm == pytest.approx(flaw["height_um"], rel=0.05, abs=5)
