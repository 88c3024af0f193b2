"""Frames of simulated parts, taken by the example recipes."""

from dataclasses import replace

import numpy as np

from drivers.sim.optics.rig import Rig
from drivers.sim.parts import Placement, make_part
from drivers.sim.studio import Studio
from tests.support.examples import PANEL, PLATE

RECIPES = {"painted_panel": PANEL, "brushed_plate": PLATE}
NORTH_EAST = next(view for view in PANEL.sides[0].views if view.name == "ne-north")
NORTH_EAST_TURNED = next(view for view in PANEL.sides[0].views if view.name == "ne-east")


def clean_part(*flaws, part_type="painted_panel", colour="black", **marks):
    """Exactly in place, with these flaws and no dust, smudges or glints but those given."""
    part = make_part(part_type, 0, False, colour).placed(Placement())
    marks = {"dust": (), "smudges": (), "glints": ()} | marks
    sides = tuple(replace(side, finish=replace(side.finish, **marks)) for side in part.sides)
    return replace(part, sides=sides, flaws=flaws)


def trace(part, position=NORTH_EAST, **options):
    """With the nominal geometry."""
    return Studio(0, Rig()).trace(part, 0, position.joints_deg, position.table_deg, **options)


def expose(view, shots, noise=False):
    frames = [view.expose(shot.pattern, shot.lamps, shot.exposure_us, noise) for shot in shots]
    return np.array([frame.pixels for frame in frames], float)


def white(view, noise=False):
    return expose(view, PANEL.lights[0].shots(), noise)[0]


def fringes(view, axis="x", noise=False):
    """The amplitude and phase at each pixel, as a complex number."""
    a, b, c, d = expose(view, PANEL.lights[1].series(axis, 0), noise)
    return ((a - c) + 1j * (b - d)) / 2


def around(view, flaw):
    return view.scene.sight.window(flaw.x_mm, flaw.y_mm, flaw.reach_mm)
