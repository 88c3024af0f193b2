"""Reading a mesh, and cutting it into faces."""

import numpy as np
import pytest
import trimesh

from cell.commissioning.planning.cutting.surfaces import cut_into_faces
from cell.configuration.cad import KeptMesh, PartOrientation
from cell.control.paths import PlanError, read_part
from cell.inspection.grid import grid_of
from cell.simulation.meshes import is_inspected
from tests.cell.commissioning.planning.cells import PANEL, mesh_from
from tests.cell.commissioning.planning.meshes import bossed, cover, crowned, pocketed

MM = PartOrientation(units="mm")


def faces_of(*lying):
    return {each.name: each.face for each in cut_into_faces(lying) if each.face}


@pytest.mark.parametrize(
    ("name", "file_type", "units", "scale"),
    [
        ("a.STL", "stl", "mm", 1),
        ("a.stl", "stl_ascii", "inch", 1 / 25.4),
        ("a.obj", "obj", "m", 0.001),
        ("a.ply", "ply", "cm", 0.1),
        ("a.3mf", "3mf", "inch", 1),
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
def test_a_crowned_face_is_one_chart_with_the_crowns_height(tmp_path, rise_mm, facets):
    mesh = mesh_from(crowned(rise_mm, facets), tmp_path / "a.stl")
    (top,) = [face for name, face in faces_of(mesh).items() if name.startswith("top")]
    assert top.curved.own_mm2 == pytest.approx(197 * 117, rel=0.015)
    chart = grid_of(top, 1, mesh)
    x, _, z = chart.points_mm(np.argwhere(chart.own)[:, ::-1] * 1.0).T
    assert z == pytest.approx(30 + rise_mm * (1 - (x / 100) ** 2), abs=0.02 + rise_mm / facets**2)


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


@pytest.mark.parametrize("radius", [5, 30])
def test_every_visible_point_of_a_rounded_cover_is_some_faces_own(tmp_path, radius):
    shape = mesh_from(cover(radius=radius), tmp_path / "a.stl")
    surfaces = cut_into_faces([shape])
    assert sum(each.area_mm2 for each in surfaces) == pytest.approx(
        shape.areas_mm2.sum(), rel=0.005
    )
    rng = np.random.default_rng(0)
    # Straight down, and well away from the ridges at the corners.
    starts_mm = np.c_[rng.uniform(-139, 139, 500), rng.uniform(-60, 60, 500), np.full(500, 200)]
    points_mm = starts_mm - np.outer(shape.cast(starts_mm, np.array([0, 0, -1.0]))[1], (0, 0, 1))
    faces = [each.face for each in surfaces if each.face]
    side = PANEL.sides[0].model_copy(update={"faces": faces})
    kept = KeptMesh.of(shape.vertices_mm, shape.corners)
    assert is_inspected(PANEL.model_copy(update={"sides": [side], "mesh": kept}), points_mm).all()


def test_a_concave_polygon_in_an_obj_file_keeps_its_notch(tmp_path):
    corners = [(100, 40), (40, 40), (40, 100), (0, 100), (0, 0), (100, 0)]
    vertices = "".join(f"v {x} {y} 0\n" for x, y in corners)
    (tmp_path / "a.obj").write_text(f"{vertices}f 1 2 3 4 5 6\n")
    assert read_part(tmp_path / "a.obj", MM).areas_mm2.sum() == pytest.approx(6400)


def test_a_step_file_gives_the_faces_of_its_stl(public_data):
    step, stl = (
        cut_into_faces([read_part(public_data / f"parts/bracket.{kind}", MM)])[:5]
        for kind in ("step", "stl")
    )
    assert {each.name for each in step} == {"top", "north", "south", "east", "west"}
    assert [each.area_mm2 for each in step] == pytest.approx([each.area_mm2 for each in stl], 0.03)


@pytest.mark.parametrize(("pitch", "islands"), [(50, [2]), (120, [0, 0, 0])])
def test_floors_in_one_plane_are_one_face_if_a_view_can_show_several(tmp_path, pitch, islands):
    found = faces_of(mesh_from(pocketed(pitch), tmp_path / "a.stl"))
    faces = [face for name, face in found.items() if name.startswith("top")]
    assert [len(face.islands) for face in faces] == islands
    assert sum(face.surface().area for face in faces) == pytest.approx(3 * 40 * 40)


def test_the_public_plate_has_a_face_with_five_holes_on_each_side(public_data):
    shape = read_part(public_data / "meshes/plate_holes.STL", MM)
    faces = faces_of(shape, shape.turned_over())
    assert [len(faces[name].holes) for name in ("top", "back-top")] == [5, 5]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.iges", b"S      1", "not a STEP, 3MF, STL, OBJ or PLY"),
        ("a.step", b"ISO-10303", "no sound triangles"),
        ("a.3mf", b"PK", "no sound triangles"),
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
    monkeypatch.delattr("trimesh.load_scene")
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + triangles.to_bytes(4, "little"))
        file.truncate(84 + 50 * triangles)
    with pytest.raises(PlanError, match=cause):
        read_part(tmp_path / "a.stl", MM)
