"""Reading a mesh, and telling its flat faces from the rest."""

import numpy as np
import pytest
import trimesh

from cell.commissioning.planning.surfaces import find_surfaces
from cell.configuration.cad import PartOrientation
from cell.control.paths import PlanError, read_part
from tests.cell.commissioning.planning.cells import mesh_from
from tests.cell.commissioning.planning.meshes import bossed, cover, crowned, pocketed

MM = PartOrientation(units="mm")


def faces_of(*lying):
    return {each.name: each.face for each in find_surfaces(lying) if each.face}


@pytest.mark.parametrize(
    ("name", "file_type", "units", "scale"),
    [
        ("a.STL", "stl", "mm", 1),
        ("a.stl", "stl_ascii", "inch", 1 / 25.4),
        ("a.obj", "obj", "m", 0.001),
        ("a.ply", "ply", "cm", 0.1),
    ],
)
def test_every_format_and_unit_gives_the_same_five_faces(tmp_path, name, file_type, units, scale):
    cover().apply_translation((500, -40, 7)).apply_scale(scale).export(tmp_path / name, file_type)
    faces = faces_of(read_part(tmp_path / name, PartOrientation(units=units)))
    areas = {name: face.surface().area for name, face in faces.items()}
    expected = {"top": 56000, "north": 25200, "south": 25200, "east": 18000, "west": 18000}
    assert areas == pytest.approx(expected, rel=1e-3)
    assert faces["top"].pose.position_mm == pytest.approx((0, 0, 110), abs=0.01)
    assert faces["east"].pose.matrix()[:3, 2:].T.ravel() == pytest.approx(
        (1, 0, 0, 140, 0, 65), abs=0.01
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "shift_jis"])
@pytest.mark.parametrize(("name", "file_type"), [("a.stl", "stl_ascii"), ("a.obj", "obj")])
def test_a_name_in_any_encoding_leaves_the_mesh_as_it_is(tmp_path, name, file_type, encoding):
    title = "カバー" if encoding == "shift_jis" else "Gehäuse Größe 2"
    _, body = cover().export(file_type=file_type).split("\n", 1)
    text = f"{'#' if file_type == 'obj' else 'solid'} {title}\n{body}"
    (tmp_path / name).write_text(text, encoding)
    assert read_part(tmp_path / name, MM).areas_mm2.sum() == pytest.approx(cover().area)


def test_a_mesh_that_is_inside_out_is_put_right(tmp_path):
    mesh = cover()
    mesh.invert()
    assert faces_of(mesh_from(mesh, tmp_path / "a.stl"))["top"].pose.position_mm[2] == 110


@pytest.mark.parametrize("rise_mm", [0.5, 8])
@pytest.mark.parametrize("facets", [4, 9, 300])
def test_a_crowned_face_is_named_and_never_taken_as_flat(tmp_path, rise_mm, facets):
    surfaces = find_surfaces([mesh_from(crowned(rise_mm, facets), tmp_path / "a.stl")])
    assert not [each for each in surfaces if each.face and each.name.startswith("top")]
    (crown,) = [each for each in surfaces if each.name == "curved-1"]
    assert crown.area_mm2 == pytest.approx(24000, rel=0.01)
    assert "not flat" in crown.obstacle


def test_a_face_that_is_turned_inwards_is_not_taken_for_the_underside(tmp_path):
    mesh = bossed()
    corners = np.array(mesh.faces)
    corners[2:4] = corners[2:4, ::-1]
    with pytest.raises(PlanError, match="face inwards"):
        mesh_from(trimesh.Trimesh(mesh.vertices, corners), tmp_path / "a.stl")
    loose = mesh.submesh([[2, 3]])[0].apply_translation((0, 0, 5))
    loose.invert()
    with pytest.raises(PlanError, match="only its back"):
        faces_of(mesh_from(mesh + loose, tmp_path / "b.stl"))


def test_a_crown_within_the_tolerance_is_flat(tmp_path):
    assert "top" in faces_of(mesh_from(crowned(0.2, 50), tmp_path / "a.stl"))


def test_faces_end_where_rounded_edges_begin_and_no_triangle_is_lost(tmp_path):
    shape = mesh_from(cover(radius=5), tmp_path / "a.stl")
    assert faces_of(shape)["top"].surface().bounds == (-135, -95, 135, 95)
    owned = np.concatenate([each.triangles for each in find_surfaces([shape])])
    assert sorted(owned) == list(range(len(shape.corners)))


@pytest.mark.parametrize(("pitch", "islands"), [(50, [2]), (120, [0, 0, 0])])
def test_floors_in_one_plane_are_one_face_if_a_view_can_show_several(tmp_path, pitch, islands):
    found = faces_of(mesh_from(pocketed(pitch), tmp_path / "a.stl"))
    faces = [face for name, face in found.items() if name.startswith("top")]
    assert [len(face.islands) for face in faces] == islands
    assert sum(face.surface().area for face in faces) == pytest.approx(3 * 40 * 40)


def test_the_public_plate_has_a_face_with_five_holes_on_each_side(public_data):
    shape = read_part(public_data / "meshes/plate_holes.STL", MM)
    faces = faces_of(shape, shape.turned_over())
    assert {name: len(face.holes) for name, face in faces.items()} == {"top": 5, "back-top": 5}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.step", b"ISO-10303", "not an STL, OBJ or PLY"),
        ("a.stl", b"", "no sound triangles"),
        ("a.ply", b"\xff\x00 nonsense", "no sound triangles"),
        ("a.obj", b"v 0 0 nan\nv 50 0 0\nv 0 50 0\nf 1 2 3\n", "no sound triangles"),
        ("a.obj", b"v 0 0 0\nv .2 0 0\nv 0 .1 0\nf 1 2 3\n", "check --units"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PlanError, match=cause):
        read_part(tmp_path / name, MM)


@pytest.mark.parametrize(("triangles", "cause"), [(10**6 + 1, "1,000,000"), (10**8, "200 MB")])
def test_too_large_a_mesh_is_refused_unread(tmp_path, monkeypatch, triangles, cause):
    monkeypatch.delattr("trimesh.load_mesh")
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + triangles.to_bytes(4, "little"))
        file.truncate(84 + 50 * triangles)
    with pytest.raises(PlanError, match=cause):
        read_part(tmp_path / "a.stl", MM)
