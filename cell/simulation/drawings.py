"""What a careful person would draw: each flaw once, on the view that shows it best."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cell.commissioning.annotation.marks import FaceCanvas
from cell.commissioning.annotation.pictures import MASKS, picture_name, write_png
from cell.commissioning.annotation.transfer import Masks, RegisteredPart, ViewMask
from cell.commissioning.collection.folder import usable_parts
from cell.configuration.recipe import RecipeSide
from cell.inspection.capture import Capture
from cell.inspection.grid import DEFAULT_MM_PER_PX, grid_in
from cell.records.reader import Records
from cell.records.replay import StoredInspection
from cell.simulation.known_parts import known_part
from cell.simulation.meshes import true_masks
from drivers.sim.cell import SimulatedCell
from drivers.sim.optics.rig import Rig
from drivers.sim.optics.scene import Scene
from drivers.sim.parts import Part
from drivers.sim.solids.parts import MeshPart
from drivers.sim.solids.scene import SolidScene


def draw_collection(cell: SimulatedCell, records: Records, out: Path) -> Iterator[tuple[str, int]]:
    """Writes masks for `cell annotate`. Yields each part's ID, and how many views were drawn on."""
    for record in usable_parts(records):
        stored = StoredInspection.load(records, record)
        drawings = _drawings_of(cell, stored)
        for drawing in drawings:
            light = stored.setup.recipe.plainest_light().name
            file = out / MASKS / drawing.kind / picture_name(record, drawing.view, light)
            write_png(file, drawing.mask * np.uint8(255))
        yield record.part_id, len({drawing.view for drawing in drawings})


def _drawings_of(cell: SimulatedCell, stored: StoredInspection) -> list[ViewMask]:
    """The cell's own geometry only picks the views. The pixels are the simulator's."""
    part = known_part(cell, stored.record.part_id)
    if not part.flaws:
        return []
    registered, sides = RegisteredPart.of(stored), stored.setup.recipe.sides
    flaws_by_view = defaultdict(list)
    for flaw in part.flaws:
        for number, side in enumerate(sides):
            for view in _best_views(registered, side, number, replace(part, flaws=(flaw,))):
                flaws_by_view[view].append(flaw)
    drawings = []
    for capture in stored.captures():
        if capture.view and (flaws := flaws_by_view[capture.view]):
            number = [side.name for side in sides].index(capture.side)
            masks = raw_masks(cell.rig, replace(part, flaws=tuple(flaws)), number, capture)
            drawings += [ViewMask(capture.view, k, mask) for k, mask in masks.items() if mask.any()]
    return drawings


def raw_masks(layout: Rig, part: Part, side: int, capture: Capture) -> Masks:
    """The pixels of a view that truly show each kind of flaw."""
    assert capture.base_from_flange is not None
    view = (side, capture.base_from_flange, capture.table_deg or 0)
    if isinstance(part, MeshPart):
        return SolidScene(layout, part, *view).flaw_masks()
    hits, masks = Scene(layout, part, *view).sight.pixels, Masks()
    for flaw in (flaw for flaw in part.flaws if flaw.side == side):
        mask = flaw.mask(hits.x_mm, hits.y_mm, layout.lens.focus_mm / layout.lens.fx_px)
        masks[flaw.kind] = masks.get(flaw.kind, mask) | mask
    return masks


def _best_views(registered: RegisteredPart, side: RecipeSide, number: int, part: Part) -> list[str]:
    """More than one only if none shows all of the part's one flaw."""
    chosen = []
    for face in side.faces:
        grid = grid_in(registered.recipe, face, DEFAULT_MM_PER_PX)
        pixels = np.argwhere(true_masks(part, number, grid)[part.flaws[0].kind])[:, ::-1]
        surface = FaceCanvas(grid).surface_at(pixels)
        shown = {
            view.name: np.isfinite(registered.viewpoints[view.name].pixels_of(*surface)[:, 0])
            for view in side.views
        }
        while counts := {name: seen.sum() for name, seen in shown.items() if seen.any()}:
            chosen.append(max(counts, key=counts.__getitem__))
            shown = {name: seen & ~shown[chosen[-1]] for name, seen in shown.items()}
    return chosen
