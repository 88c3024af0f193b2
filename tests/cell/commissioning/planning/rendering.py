"""Checks a plan with the simulator's rays and the production path's own judgement of pixels."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cell.inspection.grid import grid_in
from cell.inspection.preprocessing import Preprocessor
from cell.simulation.captures import captures_of
from drivers.sim.optics import kinematics
from drivers.sim.optics.rig import Rig
from drivers.sim.solids.parts import MeshFile, make_mesh_part
from drivers.sim.studio import Studio
from tests.cell.inspection.uncovered import uncovered_area


def views_by_face(recipe, calibration, part):
    preprocessor = Preprocessor(recipe, calibration, 0.25)
    sights = [
        [(face, seen.for_keeping()) for face, seen in preprocessor.add(capture)]
        for capture in captures_of(Studio(part.seed), part, recipe)
    ]
    return {
        face: [seen for shown in sights for each, seen in shown if each == face]
        for face in recipe.faces()
    }


def rendered_cover_mm2(recipe, calibration, part):
    """By face: the area that frames show usably in enough views, and the area that they do not."""
    areas = {}
    for face, seen in views_by_face(recipe, calibration, part).items():
        grid = grid_in(recipe, face, 0.25)
        uncovered = uncovered_area(grid, seen)
        areas[face.name] = np.array([(grid.own & ~uncovered).sum(), uncovered.sum()]) / 16
    return areas


def lcd_along(postures):
    """Points all over the LCD at every degree of a path: in the base's frame, and the table's."""
    rig = Rig()
    x, y = np.meshgrid(*(np.linspace(0, size, 40) for size in rig.lcd_size_mm))
    on_flange = rig.flange_from_lcd @ np.array([x, y, 0 * x, 1 + 0 * x]).reshape(4, -1)
    in_base, on_table = [], []
    for start, end in pairwise(postures):
        for *joints_deg, table_deg in np.linspace(start, end, int(np.abs(end - start).max()) + 2):
            points = kinematics.base_from_flange(joints_deg) @ on_flange
            table = rig.base_from_table @ kinematics.turn("z", table_deg)
            in_base.append(points[:3].T)
            on_table.append((np.linalg.inv(table) @ points)[:3].T)
    return np.array(in_base), np.array(on_table)


def clean_part(file, seed, colour, placement, height_mm=20):
    part = make_mesh_part(MeshFile(file, height_mm=height_mm), "painted_panel", seed, False, colour)
    return replace(part, flaws=()).placed(placement)
