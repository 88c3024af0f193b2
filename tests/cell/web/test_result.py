"""What is shown of an inspection, without a browser."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import trimesh
from PIL import Image

from cell.configuration.cad import KeptMesh
from cell.geometry.transforms import transform_points
from cell.inspection import faces
from cell.inspection.judgement import Explanation, Outline
from cell.records.verification import inspection_problems
from cell.reports import shape
from cell.reports.places import place_words
from cell.reports.shape import photograph_shape, shape_json, shape_of
from cell.reports.still import stills_showing
from cell.web.heat import heat_of, is_solid
from cell.web.part_report import part_report
from cell.web.report_figures import figures_of
from models.data.images import encode_jpeg, read_rgb
from tests.cell.web import shown_parts as shown
from tests.support import built_parts as built
from tests.support import stored_parts as parts
from tests.support.built_parts import Spot

BLOCK, SHEET = shown.block(), shown.sheet()
ON_THE_BACK = Spot((-38, 30, 24), width_mm=4, only_on=("back",))


@pytest.fixture
def store(tmp_path):
    with parts.open_store(tmp_path / "data") as store:
        yield store


def is_green(rgb):
    return rgb[..., 1].astype(int) - rgb[..., 0] > 60


@pytest.mark.parametrize(
    ("recipe", "face", "point", "words"),
    [
        (SHEET, "top", (-60, 45), "Upper left: 10 mm from the left, 5 mm from the top"),
        (SHEET, "top", (5, -40), "Lower middle: 65 mm from the right, 10 mm from the bottom"),
        (SHEET, "top", (-1, 1), "Middle: 69 mm from the left, 49 mm from the top"),
        (BLOCK, "top", (40, -25), "Top, front right: 10 mm from the right, 5 mm from the front"),
        (
            BLOCK,
            "back",
            (38, 9),
            "Back, upper left, as seen from the front: 12 mm from the left, 6 mm from the top",
        ),
    ],
)
def test_a_place_is_put_in_words(recipe, face, point, words):
    assert place_words(shape_of(recipe)[0], face, point, "mm") == words


def test_a_photograph_counts_its_rows_from_the_top():
    words = place_words(photograph_shape("top", 600, 400), "top", (550, 30), "px")
    assert words == "Upper right: 50 px from the right, 30 px from the top"


@pytest.mark.parametrize("seed", range(5))
def test_a_curved_faces_point_is_found_on_the_part(seed):
    rng = np.random.default_rng(seed)
    point_mm = np.array(built.on_the_arch(rng.uniform(-60, 60), rng.uniform(1, 40)))
    (side,) = shape_of(built.arch({}))
    x, y, _ = transform_points(side.faces[0].face_from_table, point_mm[None])[0]
    found_mm, normal = side.locate("north", (x, y))
    assert found_mm == pytest.approx(point_mm, abs=0.02)
    assert normal == pytest.approx(point_mm * (0, 1, 1) / built.RADIUS_MM, abs=0.03)


def test_the_second_side_of_a_solid_lies_under_the_first():
    first, second = shape_of(BLOCK)
    assert first.locate("under", (10, 5))[0] == pytest.approx([-10, 5, 0])
    assert second.locate("top", (10, 5))[0] == pytest.approx([-10, 5, 0])
    for side in (first, second):
        for face in side.faces:
            assert side.mesh.normals[face.triangles] @ face.face_from_table[2, :3] == pytest.approx(
                1
            )
    assert [[face.name for face in side.faces] for side in shape_of(SHEET)] == [["top"], ["bottom"]]


def test_a_fine_mesh_is_thinned_and_keeps_its_shape_and_faces(monkeypatch):
    monkeypatch.setattr(shape, "MOST_TRIANGLES", 2000)
    mesh = trimesh.Trimesh(*built.arch_mesh().arrays()).subdivide().subdivide().subdivide()
    fine = built.recipe_of(built.arch_faces({}), mesh=KeptMesh.of(mesh.vertices, mesh.faces))
    (side,) = json.loads(shape_json(fine))["sides"]
    corners_mm = np.reshape(side["vertices"], (-1, 3))[np.reshape(side["triangles"], (-1, 3))]
    assert 200 < len(corners_mm) <= 2000
    assert np.hypot(*corners_mm.T[1:]) == pytest.approx(built.RADIUS_MM, abs=0.1)
    north, south = (corners_mm[face["triangles"], :, 1] for face in side["faces"])
    assert (north.mean() > 15, south.mean() < -15) == (True, True)


def test_a_still_turns_the_flaw_to_us_and_rings_it_where_it_lies(store):
    result = shown.result_of(store, shown.stored(store, BLOCK, shown.judged(BLOCK, ON_THE_BACK)))
    figure = next(figures_of(result))
    (callout,) = figure.callouts
    green = np.argwhere(is_green(read_rgb("still.jpg", figure.jpeg)))[:, ::-1]
    assert green.mean(axis=0) == pytest.approx(callout.capsule.start, abs=3)
    assert np.linalg.norm(green - callout.capsule.start, axis=1).max() < callout.capsule.radius
    assert (callout.text, "back" in figure.caption) == ("1 Inclusion", True)


def test_a_still_hatches_only_what_is_not_inspected():
    side = shape_of(BLOCK)[0]
    still = stills_showing(side, [])[0]
    rgb = still.draw({})

    def is_hatched(*point_mm):
        x, y = map(round, still.pixel(np.array(point_mm)))
        return bool(np.ptp(rgb[y - 9 : y + 9, x - 9 : x + 9, 2]) > 20)

    assert [is_hatched(-20, 0, 30), is_hatched(32, -15, 30), is_hatched(0, -30, 15)] == [0, 1, 1]


def test_marks_come_worst_first_and_loop_along_a_scratch(store):
    spots = Spot((0, 0), width_mm=1), Spot((30, 20), "scratch", 0.8, 40)
    spots = [Spot(**vars(spot) | {"only_on": ("bottom",)}) for spot in spots]
    result = shown.result_of(store, shown.stored(store, SHEET, shown.judged(SHEET, *spots)))
    scratch, speck = result.marks
    assert [(mark.number, mark.verdict) for mark in result.marks] == [(1, "NOK"), (2, "OK")]
    assert scratch.place.startswith("Side “back”, upper right: 40 mm from the right")
    assert (scratch.capsule.spine().length, speck.capsule.radius) == pytest.approx((40, 0.5), abs=1)
    assert scratch.capsule.radius < 2
    assert scratch.close_up.light == "White light"
    assert is_green(read_rgb("close-up.jpg", result.close_up(scratch))).any()
    assert np.ptp(result.picture("bottom")[~is_green(result.picture("bottom"))][:, 2]) < 130


def test_a_part_stored_by_the_first_release_has_marks_words_and_a_close_up(store):
    judgement = shown.as_released(shown.judged(BLOCK, ON_THE_BACK))
    result = shown.result_of(store, shown.stored(store, BLOCK, judgement))
    (mark,) = result.marks
    assert "back, upper left" in mark.place
    green = np.argwhere(is_green(read_rgb("close-up.jpg", result.close_up(mark))))
    assert green.mean(axis=0) == pytest.approx([120, 120], abs=6)


def test_a_reduced_photograph_of_the_first_release_is_placed_by_its_frame(store):
    setup = store.keep(parts.make_recipe(), None, parts.make_bundle(store.data_dir.parent / "b"))
    started = parts.begin(store, setup)
    store.add_capture(started, parts.make_capture(pixels=np.zeros((60, 2400, 3), np.uint8)))
    judgement = parts.make_judgement("NOK", ["dent"])
    judgement.pictures["top"] = encode_jpeg(np.zeros((30, 1200, 3), np.uint8))
    assert shown.result_of(store, store.finish(started, judgement, 1)).edges == {
        "top": (0, 0, 2400, 60)
    }


def test_the_report_marks_an_errors_unseen_area_and_states_delivery(store):
    unseen = Spot((-50, -49), width_mm=6, length_mm=20, only_on=("top",))
    judgement = shown.judged(SHEET, unseen=[unseen])
    record = shown.stored(store, SHEET, judgement, destinations=["mes", "mqtt"])
    store.outbox.note_attempt(1, "rejected", "No such <order>")
    (mark,) = shown.result_of(store, record).marks
    assert (record.verdict, mark.verdict, mark.name) == ("ERROR", "ERROR", "Not seen")
    assert mark.point == pytest.approx((-50, -47.3), abs=1)

    page = part_report(store.records, [record], parts.MORNING)
    assert re.search(r'<path d="M[^"]+Z" fill="#e040ff"', page)
    for fact in (">1 Not seen<", "lower left", "Refused", "No such &lt;order&gt;", "Not yet deliv"):
        assert fact in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_damaged_close_up_is_found_and_not_shown(store):
    record = shown.stored(store, BLOCK, shown.judged(BLOCK, ON_THE_BACK))
    assert inspection_problems(store.records, record.id) == []
    (record.path / "back.close-up-1.jpg").write_bytes(record.pictures["top"].read_bytes())
    (problem,) = inspection_problems(store.records, record.id)
    assert "back.close-up-1.jpg" in problem


def test_heat_is_counted_in_squares_of_one_size_on_every_face(store):
    on_top = Spot((10.5, 10.5, 30), width_mm=4, only_on=("top",))
    for spots in ([ON_THE_BACK], [ON_THE_BACK, on_top]):
        shown.stored(store, BLOCK, shown.judged(BLOCK, *spots))
    setup, hour = store.records.latest_setup("block"), timedelta(hours=1)
    heat = heat_of(store.records, setup, parts.MORNING - hour, parts.MORNING + hour, None)
    assert (heat.defects, heat.square_mm, is_solid(store.records, "block")) == (3, 4.2, True)
    assert heat.squares == {"top": [(8.4, 8.4, 1)], "back": [(37.8, 8.4, 2)], "under": []}
    assert not heat_of(
        store.records, setup, parts.MORNING - hour, parts.MORNING + hour, "x"
    ).defects


@pytest.mark.parametrize("drawing", ["_close_ups", "_uncovered_outlines", "draw_findings"])
def test_a_drawing_that_fails_costs_no_verdict(store, monkeypatch, drawing):
    def fail(*_):
        raise MemoryError

    sound = shown.judged(BLOCK, ON_THE_BACK)
    monkeypatch.setattr(faces, drawing, fail)
    with pytest.warns(UserWarning, match="MemoryError"):
        record = shown.stored(store, BLOCK, shown.judged(BLOCK, ON_THE_BACK))
    assert (record.verdict, record.outcome.defects) == ("NOK", sound.defects)
    result = shown.result_of(store, record)
    assert is_green(read_rgb("close-up.jpg", result.close_up(result.marks[0]))).any()


def marks_of(store, recipe, findings, outlines=()):
    """Each finding is what differs from a scratch on the recipe's first face."""
    face, judgement = recipe.sides[0].faces[0].name, parts.make_judgement("NOK", ["scratch"])
    judgement = replace(
        judgement,
        defects=tuple(replace(judgement.defects[0], face=face, unit="mm", **f) for f in findings),
        pictures={},
        explanation=Explanation((), tuple(Outline(face, "scratch", "NOK", [r]) for r in outlines)),
    )
    return shown.result_of(store, shown.stored(store, recipe, judgement)).marks


def test_slanted_scratches_side_by_side_each_have_their_own_ring(store):
    long, short = marks_of(
        store,
        SHEET,
        [{"x": 0, "y": 0, "size": 85}, {"x": 6, "y": -6, "size": 42}],
        [[(-30, -30), (30, 30)], [(-9, -21), (21, 9)]],
    )
    for mark, length_mm in ((long, 85), (short, 42)):
        assert mark.capsule.spine().centroid.coords[0] == pytest.approx(mark.point, abs=0.1)
        assert mark.capsule.spine().length == pytest.approx(length_mm, abs=1)


def test_a_ring_holds_all_of_a_scratch_that_runs_round_a_curve(store):
    (mark,) = marks_of(store, built.arch({}), [{"x": 0, "y": 0, "size": 37}], [[(0, -18), (0, 18)]])
    bulge_mm = built.RADIUS_MM - np.sqrt(built.RADIUS_MM**2 - 18**2)
    assert mark.capsule.radius == pytest.approx(bulge_mm, abs=0.3)


def test_paint_that_is_off_as_a_whole_is_not_tagged_as_a_spot(store):
    (mark,) = marks_of(store, SHEET, [{"kind": "colour", "model": "paint"}])
    assert mark.name == "Colour all over"


def test_black_silver_and_white_paint_show_as_such_though_their_pictures_are_levelled(store):
    judgement, greys = shown.judged(SHEET, Spot((-50, 30), width_mm=3)), []
    for raw_grey in (27, 118, 167):
        lit = replace(judgement, conditions={"brightness:white": raw_grey})
        figure = next(figures_of(shown.result_of(store, shown.stored(store, SHEET, lit))))
        greys.append(read_rgb("still.jpg", figure.jpeg)[340, 500, 0])
    black, silver, white = greys
    assert black < 50 < 130 < silver < 170 < 200 < white


def test_a_simulated_parts_pictures_without_marks_say_so_themselves(store):
    record = shown.stored(store, BLOCK, shown.judged(BLOCK, ON_THE_BACK))
    for name in ("back.unmarked.jpg", "back.close-up-1.jpg"):
        with Image.open(record.path / name) as picture:
            assert picture.info["comment"] == b"SIMULATED"
