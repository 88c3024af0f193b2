"""A part that is turned over: each side's views, and what is drawn on them."""

from dataclasses import replace

import cv2
import numpy as np

from cell.evaluation.inspections import labelled_inspections, training_data
from cell.inspection.grid import grid_of
from cell.inspection.pixels import project
from cell.records.labels import write_labels
from cell.records.replay import StoredInspection
from cell.simulation.captures import captures_of
from cell.simulation.meshes import true_masks
from cell.web.labelling import DrawnFlaw, DrawnLabels, labels_of
from cell.web.view_pictures import render_views
from drivers.sim.parts import make_part
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Scratch
from tests.cell.commissioning.planning.cells import CALIBRATION
from tests.support.examples import PLATE
from tests.support.stored_parts import begin, make_judgement, open_store

SCRATCH = Scratch(size_mm=20, width_mm=1, x_mm=25, y_mm=10, angle_rad=0.6, side=1)
PART = replace(make_part("brushed_plate", 3, False), flaws=(SCRATCH,))


def test_a_flaw_on_the_back_is_shown_and_learnt_where_it_is(tmp_path):
    with open_store(tmp_path) as store:
        started = begin(store, store.keep(PLATE, CALIBRATION, None))
        for capture in captures_of(Studio(4), PART, PLATE):
            store.add_capture(started, capture)
        record = store.finish(started, make_judgement("REVIEW"), 1)
        stored = StoredInspection.load(store.records, record)
    _, back = PLATE.faces()
    grid = grid_of(back, 0.25)
    truth = true_masks(PART, 1, grid)["scratch"]
    true_mm = project(grid.face_from_grid, np.argwhere(truth)[:, ::-1].astype(float))

    pictures = render_views(stored)
    shown = {info.name: (number, info) for number, info in enumerate(pictures.views)}
    assert {info.face for _, info in shown.values()} == {None, "front", "back"}

    def contrast(name):
        number, info = shown[name]
        grey = cv2.imdecode(np.frombuffer(pictures.jpegs[number, 0], "u1"), cv2.IMREAD_GRAYSCALE)
        matrix = np.array(info.image_from_face)
        on, beside = (project(matrix, np.add(true_mm, (0, y))).round().astype(int) for y in (0, 4))
        return abs(grey[on[:, 1], on[:, 0]].mean() - grey[beside[:, 1], beside[:, 0]].mean())

    angles = (0, 45, 90, 135)
    on_back, on_front = ([contrast(f"{face}-{a}") for a in angles] for face in ("back", "front"))
    assert max(on_back) > 3 * max(on_front), (on_back, on_front)

    ends = [tuple(true_mm[pick(true_mm[:, 0])]) for pick in (np.argmin, np.argmax)]
    drawing = DrawnLabels(
        defect="scratch", shapes=[DrawnFlaw(kind="scratch", rings=[ends], width=2)]
    )
    write_labels(record.path, "back", labels_of(drawing, stored, back, "ann"))
    (entry,) = training_data(*labelled_inspections(tmp_path, tmp_path)).entries
    assert (entry.source.face, entry.defect) == (back, "scratch")
    assert entry.source.load().masks["scratch"][truth].mean() > 0.9
