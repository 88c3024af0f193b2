import shutil
from dataclasses import replace

import numpy as np
import pytest

from cell.configuration.recipe import RecipeSide
from cell.evaluation.inspections import read_data
from cell.records.errors import StorageError
from cell.records.labels import FaceLabels, read_labels, write_labels
from models.data.entries import load
from models.data.images import DataError
from models.runtime.bundle import Bundle
from models.sample import Sample
from tests.cell.evaluation.pictures import GREEN, RED, counted, picture, stripe
from tests.support import stored_parts as parts

MASK = stripe()
DENT = FaceLabels("dent", {"dent": MASK}, None, "quality")
GOOD = FaceLabels(None, {}, None, "quality")


@pytest.fixture
def inspect(tmp_path, make_bundle):
    with parts.open_store(tmp_path / "data") as store:

        def run(pictures, verdict="REVIEW", decision=None, part_id=None, kind="scratch", **labels):
            faces = ["top", "bottom"][: len(pictures)]
            setup = store.keep(
                parts.make_recipe(faces=faces), None, Bundle.open(tmp_path / "bundle")
            )
            started = parts.begin(store, setup, part_id)
            for face, pixels in zip(faces, pictures, strict=True):
                store.add_capture(started, parts.make_capture(face=face, pixels=pixels))
            kinds = [] if verdict == "OK" else [kind]
            record = store.finish(started, parts.make_judgement(verdict, kinds), 1.5)
            if decision:
                parts.review(store, record, decision)
            for face, its_labels in labels.items():
                write_labels(record.path, face, its_labels)
            return record

        yield run


def test_people_label_inspections_and_the_cell_does_not(inspect, tmp_path):
    inspect([picture(0)], "OK")
    inspect([picture(1)], decision="accept", part_id="A")
    inspect([picture(2)], decision="reject", part_id="A")
    inspect([picture(3), picture(4)], "OK", part_id="B", bottom=DENT)
    inspect([picture(5)], decision="accept", top=DENT)
    found = read_data(tmp_path / "data")
    assert [(e.part, e.defect) for e in found.entries] == [
        ("A", None),
        ("A", "scratch"),
        ("B", "dent"),
    ]
    loaded = load(found.entries[2])
    np.testing.assert_array_equal(loaded.sample.views[0].images["white"], picture(4))
    np.testing.assert_array_equal(loaded.masks["dent"], MASK)
    assert loaded.simulated
    assert found.warnings() == [
        "Inspections left out for having no review and no labels (1): 1",
        "Inspections left out for labels that contradict the review (1): 5",
        "Faces left out, which may have flaws that nobody marked (1): 4 top",
    ]


def test_training_names_every_part_whose_labels_need_a_second_look(inspect, tmp_path):
    for seed in range(7):
        inspect([picture(seed)], "NOK", "reject", top=GOOD)
    inspect([picture(7)], "NOK", top=GOOD)
    inspect([picture(8)], "NOK", "accept", top=GOOD)
    assert read_data(tmp_path / "data").warnings() == [
        "Inspections left out for labels that contradict the review (7): 1, 2, 3, 4, 5, 6, 7",
        "Faces taken as sound, though the cell rejected them and nobody accepted them (1): 8 top",
    ]


def test_unknown_is_no_kind_to_learn_and_two_spellings_are_one(inspect, tmp_path):
    inspect([picture(0)], "NOK", "reject", kind="unknown")
    inspect([picture(1)], top=FaceLabels("dent", {"Dent": ~MASK, "dent": MASK}, None, "ann"))
    unnamed, twice = read_data(tmp_path / "data").entries
    assert unnamed.defect == "defect"
    assert load(twice).masks["dent"].all()


def test_an_accepted_face_with_measured_relief_is_not_taken_as_sound(tmp_path):
    judged = parts.make_judgement("NOK", ["bump"])
    bump = replace(judged.defects[0], model="gauge", height_um=80.0)
    with parts.open_store(tmp_path / "data") as store:
        setup = store.keep(parts.make_recipe(), None, parts.make_bundle(tmp_path / "bundle"))
        record = store.finish(parts.begin(store, setup), replace(judged, defects=(bump,)), 1.5)
        parts.review(store, record, "accept")
    found = read_data(tmp_path / "data")
    assert found.entries == []
    assert found.warnings() == [
        "Faces left out, which may have flaws that nobody marked (1): 1 top"
    ]


def test_inspections_are_judged_again_whole(inspect, evaluate):
    inspect([picture(0), picture(1, (GREEN, MASK))], "OK", top=GOOD, bottom=DENT)
    inspect([picture(2)], "OK", top=DENT)
    inspect([picture(3, (RED, MASK))], decision="reject")
    accepted = inspect([picture(4)], decision="accept")
    inspect([picture(5), picture(6)], "OK", top=GOOD)
    found = evaluate("data")
    assert found["verdicts"] == {
        "good": {"OK": 1},
        "dent": {"NOK": 1, "OK": 1},
        "scratch": {"NOK": 1},
    }
    assert (found["components"]["precision"], found["components"]["recall"]) == (1, 0.5)
    # The rejected part's kind came from the cell, so it cannot test the cell.
    assert counted(found["kind_accuracy"]) == (1, 1)
    assert "only some faces labelled (1): 5" in found["warnings"][0]
    assert evaluate(accepted.path)["samples"] == 1


def test_damaged_frames_and_misfitting_masks_are_named(inspect, evaluate, tmp_path):
    damaged = inspect([picture(0)], decision="accept")
    misfit = inspect([picture(1)], top=FaceLabels("dent", {"dent": MASK.T}, None, "quality"))
    next((damaged.path / "frames").glob("*.png")).write_bytes(b"damaged")
    assert damaged.path.name in evaluate("data", status=2)
    for entry, record in zip(read_data(tmp_path / "data").entries, (damaged, misfit), strict=True):
        with pytest.raises(DataError, match=record.path.name):
            load(entry)


def test_a_folder_without_labels_says_so(inspect, evaluate):
    inspect([picture(0)], "OK")
    assert "no review and no labels (1)" in evaluate("data", status=2)


def test_labels_are_replaced_whole(tmp_path):
    assert read_labels(tmp_path, "top") is None
    write_labels(tmp_path, "top", DENT)
    write_labels(tmp_path, "top", FaceLabels(None, {"../é": ~MASK}, 0.25, "night shift"))
    labels = read_labels(tmp_path, "top")
    assert (labels.defect, labels.mm_per_px, labels.author) == (None, 0.25, "night shift")
    np.testing.assert_array_equal(labels.masks["../é"], ~MASK)
    (mask_file,) = tmp_path.rglob("*.png")
    mask_file.unlink()
    with pytest.raises(StorageError, match="no such file"):
        read_labels(tmp_path, "top")


def test_a_face_with_limits_needs_masks_which_may_have_another_pitch(tmp_path):
    face = {
        "name": "top",
        "outline": {"corners_mm": [[0, 0], [35, 0], [35, 24], [0, 24]]},
        "limits": {"scratch_length_mm": 5},
    }
    side = RecipeSide(name="top", faces=[face], views=[{"name": "top", "face": "top"}])
    with parts.open_store(tmp_path / "data") as store:
        recipe = parts.make_recipe(sides=[side])
        setup = store.keep(recipe, None, parts.make_bundle(tmp_path / "bundle"))
        record = parts.run_part(store, setup, "REVIEW", ["scratch"])
        parts.review(store, record, "accept")
    assert not read_data(tmp_path / "data").entries
    write_labels(record.path, "top", FaceLabels(None, {"Scratch": MASK}, 0.5, "quality"))
    (entry,) = read_data(tmp_path / "data").entries
    finer = entry.source.masks(Sample([], (96, 140), 0.25))
    np.testing.assert_array_equal(finer["scratch"], MASK.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("change", ["edited", "removed"])
def test_label_files_that_were_not_saved_so_are_refused(inspect, evaluate, tmp_path, change):
    inspect([picture(0)], decision="accept")
    record = inspect([picture(1)], top=DENT)
    if change == "edited":
        (record.path / "labels/top.json").write_text('{"defect": null, "author": "quality"}')
    else:
        shutil.rmtree(record.path / "labels")
    with pytest.raises(DataError, match=r"top\.json are not those that were last saved"):
        read_data(tmp_path / "data")
    assert "last saved" in evaluate("data", status=2)
    write_labels(record.path, "top", DENT)
    assert [entry.defect for entry in read_data(tmp_path / "data").entries] == [None, "dent"]


def test_a_rejection_that_was_altered_teaches_nothing(inspect, tmp_path):
    inspect([picture(0)], "NOK", "reject")
    parts.alter(tmp_path / "data", "UPDATE reviews SET decision = 'accept'")
    with pytest.raises(DataError, match="Review 1 was altered"):
        read_data(tmp_path / "data")
