"""A curved shell, from its mesh through a plan and a reference to verdicts of the gauge alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import trimesh

from cell.inspection.capture import CannotInspect
from cell.inspection.face_reference import FaceReference
from cell.inspection.faces import FaceViews, judge_face, judge_part
from cell.inspection.grid import grids_of
from cell.inspection.judgement import Verdict
from cell.inspection.preprocessing import Preprocessor
from cell.inspection.reference.learning import learn_reference
from cell.simulation.captures import captures_of
from drivers.sim.faults import Fault
from drivers.sim.parts import Placement
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Dent, MissingPaint
from tests.cell.commissioning.planning.cells import CALIBRATION, PANEL, mesh_from, plan_of
from tests.cell.commissioning.planning.rendering import clean_part
from tests.cell.inspection.gauged import silent_networks

RADIUS_MM, HEIGHT_MM = 40, 150
ASKEW = Placement(2.5, -3, 2)


def arch(facets):
    """A shell that turns through 100°, which takes two charts."""
    turns = np.radians(np.linspace(-50, 50, facets + 1))
    ends = [
        np.c_[0 * turns + x, RADIUS_MM * np.sin(turns), RADIUS_MM * np.cos(turns)]
        for x in (-45, 45)
    ]
    near, far = np.arange(facets), np.arange(facets) + facets + 1
    corners = np.r_[np.c_[near, far, far + 1], np.c_[near, far + 1, near + 1]]
    return trimesh.Trimesh(np.vstack(ends), corners)


def on_the_arch(x_mm, turn_deg):
    turn = np.radians(turn_deg)
    return (
        x_mm,
        RADIUS_MM * np.sin(turn),
        HEIGHT_MM + RADIUS_MM * (np.cos(turn) - np.cos(np.radians(50))),
    )


class Arches:
    """The cell has a coarser mesh than the renderer."""

    def __init__(self, folder):
        (side,) = PANEL.sides
        face = side.faces[0].model_copy(update={"min_views": 1})
        like = PANEL.model_copy(update={"sides": [side.model_copy(update={"faces": [face]})]})
        self.recipe = plan_of(mesh_from(arch(16), folder / "cad.stl", HEIGHT_MM), like=like).recipe
        self._file = folder / "true.stl"
        arch(80).export(self._file)
        good = {
            colour: partial(
                iter,
                self.shoot(
                    self.part(seed, colour, Placement(seed - 2.5, seed % 3 - 1, seed % 4 - 1.5))
                ),
            )
            for seed, colour in enumerate(["red", "black", "silver", "blue", "white", "yellow"])
        }
        self.learned = learn_reference(self.recipe, CALIBRATION, good, 0.25)

    def part(self, seed, colour, placement=ASKEW):
        return clean_part(self._file, seed, colour, placement, HEIGHT_MM)

    def shoot(self, part, *faults):
        return list(captures_of(Studio(part.seed), part, self.recipe, frozenset(faults)))

    def judge(self, part, *faults):
        reference = self.learned.arrays
        preprocessor = Preprocessor(self.recipe, CALIBRATION, 0.25, reference)
        faces = {
            name: FaceViews(grid, "white", (), FaceReference.kept_in(reference, name))
            for name, grid in grids_of(self.recipe, 0.25).items()
        }
        placement = next(captures_of(Studio(part.seed), part, self.recipe))
        for capture in [placement, *self.shoot(part, *faults)[1:]]:
            for face, seen in preprocessor.add(capture):
                faces[face.name].add(seen)
        preprocessor.require_every_view()
        return judge_part(
            {
                n: judge_face(
                    n,
                    v,
                    silent_networks(v.shape),
                    0.9,
                    [o.grid for o in faces.values() if o is not v],
                )
                for n, v in faces.items()
            }
        )


@pytest.fixture(scope="module")
def arches(tmp_path_factory):
    return Arches(tmp_path_factory.mktemp("arch"))


def test_a_curve_is_inspected_across_its_seam_and_under_sound_optics_only(arches):
    assert len(arches.recipe.faces()) == 2
    assert not arches.learned.odd
    assert arches.judge(arches.part(7, "white")).verdict is Verdict.OK

    seam, slope = on_the_arch(-15, 0), on_the_arch(20, 38)
    part = arches.part(8, "yellow").with_flaw(Dent.sized(60, 4), seam)
    judgement = arches.judge(part.with_flaw(MissingPaint(size_mm=3), slope))
    assert judgement.verdict is Verdict.NOK
    bare, dent = sorted(judgement.defects, key=lambda each: each.kind, reverse=True)
    assert (dent.kind, dent.height_um) == ("dent", pytest.approx(-60, rel=0.2))
    assert (bare.kind, bare.size) == ("lack_of_paint", pytest.approx(3, rel=0.15))
    assert [*dent.table_mm, *bare.table_mm] == pytest.approx([*seam, *slope], abs=0.8)

    good = replace(part, flaws=())
    with pytest.raises(CannotInspect, match=r"blurred|the lens is in focus"):
        arches.judge(good, Fault.DEFOCUS)
    with pytest.raises(CannotInspect, match="off their calibrated scale"):
        arches.judge(good, Fault.MOVED_LCD)
