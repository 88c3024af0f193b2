"""Two-sided plates without a mesh, from their stored frames to what training reads."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cell.commissioning.annotation.pictures import write_png
from cell.evaluation.inspections import read_data
from cell.inspection.collector import Collector
from cell.inspection.grid import grid_of
from cell.records.labels import read_labels
from cell.simulation.captures import captures_of
from cell.simulation.drawings import raw_masks
from cell.simulation.meshes import true_masks
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Scratch
from models.data.entries import load
from models.data.images import read_mask, read_rgb
from models.metrics.components import count_components
from tests.cell.commissioning.planning.cells import CALIBRATION
from tests.cell.qualification.cells import cell, stored
from tests.support.examples import PLATE
from tests.support.stored_parts import begin, open_store

SCRATCHES = (
    Scratch(size_mm=30, width_mm=0.5, x_mm=-10, y_mm=-15, angle_rad=0.4),
    Scratch(size_mm=15, width_mm=0.5, x_mm=20, y_mm=15, angle_rad=2),
)
PART = replace(make_part("brushed_plate", 3, False), flaws=SCRATCHES)
STUDIO = Studio(4)


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    folder, captures = tmp_path_factory.mktemp("collected"), list(captures_of(STUDIO, PART, PLATE))
    collector = Collector(PLATE, CALIBRATION)
    with open_store(folder) as store:
        started = begin(store, store.keep(PLATE, CALIBRATION, None), "P-1")
        for capture in captures:
            store.add_capture(started, capture)
            collector.add(capture)
        assert set(store.finish(started, collector.finish(), 1).pictures) == {"front", "back"}
    return folder, {capture.view: capture for capture in captures}


class Desk:
    def __init__(self, captures):
        self._captures, (self.record,) = captures, stored("parts")

    def name(self, view):
        return f"{self.record.path.name}.{view}.lamps.png"

    def truth(self, view, flaws=SCRATCHES):
        return raw_masks(STUDIO.rig, replace(PART, flaws=flaws), 0, self._captures[view])["scratch"]

    def draw(self, view, mask, folder="drawn"):
        write_png(Path(folder, "masks/Scratch", self.name(view)), mask * np.uint8(255))

    def labels(self, face="front"):
        return read_labels(self.record.path, face)

    def found(self):
        truth = true_masks(PART, 0, grid_of(PLATE.faces()[0], 0.25))["scratch"]
        counts = count_components(self.labels().masks["scratch"], truth)
        assert counts.correct == counts.predicted == counts.found
        return counts.found


@pytest.fixture
def desk(collected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(collected[0], "parts")
    return Desk(collected[1])


def annotate(line, status=0):
    return cell(f"annotate {line}", status, config=False)


def test_exported_pictures_show_each_flaw_at_its_raw_pixels(desk):
    annotate("export parts --out views")
    assert len(list(Path("views").iterdir())) == 8
    contrasts = []
    for view in PLATE.sides[0].views:
        grey, truth = read_rgb(Path("views", desk.name(view.name)))[..., 1], desk.truth(view.name)
        contrasts.append([grey[np.roll(truth, 4 * n, 0)].mean() for n in (-1, 0, 1)])
    above, on, below = np.mean(contrasts, axis=0)
    assert on > max(above, below) + 5


def test_an_unknown_part_is_named_with_its_control_characters_escaped(desk):
    output = annotate("export parts --out views --part a\x07b", 2).output
    assert r"no usable frames of a\x07b" in output


def test_labels_from_two_views_merge_and_feed_training(desk):
    desk.draw("front-0", desk.truth("front-0", SCRATCHES[:1]))
    desk.draw("front-90", desk.truth("front-90", SCRATCHES[1:]))
    assert json.loads(annotate("import parts drawn --json").stdout)["view_masks"] == 4
    transferred = read_mask(Path("annotated/carried/scratch", desk.name("front-45")))
    assert (count_components(transferred, desk.truth("front-45")).f1, desk.found()) == (1, 2)
    front, back = read_data(Path("parts")).entries
    assert (front.defect, back.defect) == ("scratch", None)
    assert (load(front).masks["scratch"] == desk.labels().masks["scratch"]).all()


def test_a_later_label_adds_to_the_earlier_unless_it_replaces_them(desk):
    desk.draw("front-0", desk.truth("front-0", SCRATCHES[:1]), "first")
    desk.draw("front-90", desk.truth("front-90", SCRATCHES[1:]), "second")
    for line, found in (("first", 1), ("second", 2), ("second --replace", 1)):
        annotate(f"import parts {line}")
        assert desk.found() == found


def test_label_files_that_were_altered_are_replaced_but_never_added_to(desk):
    desk.draw("front-0", desk.truth("front-0"))
    annotate("import parts drawn")
    (desk.record.path / "labels/back.json").write_text('{"defect": "dent", "author": "x"}')
    assert "last saved. Use --replace" in annotate("import parts drawn", 1).output
    annotate("import parts drawn --replace")
    assert [entry.defect for entry in read_data(Path("parts")).entries] == ["scratch", None]


@pytest.mark.parametrize("tool", ["labelme", "coco", "cvat"])
def test_each_tool_marks_the_same_square(desk, tool):
    name, corners = desk.name("front-45"), [[390, 290], [410, 290], [410, 310], [390, 310]]
    shape = {"label": "Dent", "shape_type": "polygon", "points": corners}
    image = {"id": 1, "file_name": f"batch/17-{name}", "width": 808, "height": 608}
    drawn = {"id": 1, "image_id": 1, "category_id": 1, "segmentation": [np.ravel(corners).tolist()]}
    file, text = {
        "labelme": ("a.json", json.dumps({"imagePath": f"..\\{name}", "shapes": [shape]})),
        "coco": (
            "a.json",
            json.dumps(
                {
                    "images": [image],
                    "annotations": [drawn],
                    "categories": [{"id": 1, "name": "dent"}],
                }
            ),
        ),
        "cvat": (
            "a.xml",
            f'<annotations><image id="0" name="{name}" width="808" height="608">'
            '<polygon label="dent" points="390,290;410,290;410,310;390,310"/>'
            "</image></annotations>",
        ),
    }[tool]
    Path(file).write_text(text)
    annotate(f"import parts {file}")
    assert read_mask(Path("annotated/carried/dent", name)).sum() == 400
    assert desk.labels().defect == "dent"


def test_a_list_tells_a_tolerable_flaw_from_a_defect_and_notices_a_forgotten_one(desk):
    Path("bad.csv").write_text("part,label\np-1,scratch")
    assert "none is drawn" in annotate("import parts --parts bad.csv --rest-good", status=1).stdout
    assert desk.labels() is None
    desk.draw("front-0", desk.truth("front-0"))
    Path("good.csv").write_text("part,label\np-1,good")
    annotate("import parts drawn --parts good.csv")
    assert (desk.labels().defect, desk.found()) == (None, 2)


@pytest.mark.parametrize(
    ("view", "mask", "words"),
    [
        ("front-0", np.pad(np.ones((9, 9), bool), ((5, 594), (5, 794))), "only 0% of the scratch"),
        ("front-0", np.ones((30, 40), bool), "but the view is 808×608"),
        ("front-0", np.zeros((608, 808), bool), "marks nothing"),
        ("front-1", np.ones((608, 808), bool), "no view front-1"),
    ],
)
def test_a_wrong_drawing_labels_nothing(desk, view, mask, words):
    desk.draw(view, mask)
    assert words in annotate("import parts drawn", status=1).stdout
    assert desk.labels() is None


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("mask.png", "mask.png --kind dent", "not named like"),
        ("00000001-00000000.a.b.png", "00000001-00000000.a.b.png", "--kind"),
        ("masks/dent/00000001-00000000.a.b.png", "masks", "no usable frames"),
        ("views/a.png", "views", "nothing is drawn"),
    ],
)
def test_labels_that_belong_nowhere_are_refused(desk, name, line, words):
    write_png(Path(name), np.full((9, 9), 255, np.uint8))
    assert words in annotate(f"import parts {line}", status=2).stderr
