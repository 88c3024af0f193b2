"""Against the simulator's truth, with which the transfer shares no geometry code."""

import time
from dataclasses import replace

import numpy as np
import pytest

from cell.commissioning.annotation.marks import Mark, Viewpoint, take_specks
from cell.commissioning.annotation.transfer import RegisteredPart, ViewMask
from cell.configuration.cad import PartOrientation
from cell.configuration.faces import Face
from cell.control.paths import read_part
from cell.geometry.mesh import rectangle
from cell.geometry.transforms import unit
from cell.inspection.capture import Capture
from cell.inspection.view_geometry import view_geometry
from cell.simulation.captures import captures_of
from cell.simulation.drawings import raw_masks
from drivers.sim.optics.kinematics import base_from_flange
from drivers.sim.optics.rig import Rig
from drivers.sim.parts import Placement
from drivers.sim.solids.parts import FormError, MeshFile, make_mesh_part
from drivers.sim.solids.shape import solid_of
from drivers.sim.studio import Studio
from drivers.sim.surface.flaws import Scratch
from models.metrics.components import ComponentCounts, count_components, numbered
from tests.cell.commissioning.planning.cells import CALIBRATION, plan_of
from tests.cell.commissioning.planning.meshes import bossed, lofted
from tests.support.examples import PLATE

RESOLVED_MM = 0.82
"""The smallest missing paint that `cell plan` reports for this cell."""
OVER_THE_MIDDLE = (167.71, -70.3, 104.47, -124.17, -90, -12.29)


class Tower:
    """A plate around a tall block, on the exact nominal cell."""

    def __init__(self, file):
        lofted([(130, 110, 0), (130, 110, 8), (30, 30, 8), (30, 30, 60)]).export(file)
        self.shape = read_part(file, PartOrientation(units="mm"))
        self.part = make_mesh_part(MeshFile(file, 1, "+z", 20), "painted_panel", 0, False)

    def capture(self, table_deg):
        return Capture("top", "view", {}, base_from_flange(OVER_THE_MIDDLE), table_deg)

    def viewpoint(self, table_deg, shape=None):
        geometry = view_geometry(
            CALIBRATION, self.capture(table_deg), Face(name="table"), np.eye(4)
        )
        return Viewpoint(CALIBRATION.camera, geometry.camera_from_face, shape or self.shape)

    def truth(self, flaw, table_deg):
        exact = replace(self.part, flaws=(), sites=(), form=FormError())
        part = exact.with_flaw(flaw, (flaw.x_mm, flaw.y_mm, 28)).placed(Placement())
        return raw_masks(Rig(), part, 0, self.capture(table_deg))["scratch"]


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    return Tower(tmp_path_factory.mktemp("tower") / "tower.stl")


def test_a_label_reaches_every_view_but_where_the_part_hides_it(tower):
    # The scratch runs past the block.
    scratch = Scratch(size_mm=70, width_mm=1.5, y_mm=24)
    truths = {angle: tower.truth(scratch, angle) for angle in (0, 90, 180, 270)}
    pieces = {angle: numbered(truth)[0] - 1 for angle, truth in truths.items()}
    assert 2 in pieces.values()
    source = max(truths, key=lambda angle: (pieces[angle] == 1, truths[angle].sum()))
    mark = Mark(tower.viewpoint(source), truths[source])
    for angle, truth in truths.items():
        transferred = mark.on(tower.viewpoint(angle))
        assert numbered(transferred)[0] - 1 == pieces[angle]
        assert (transferred & truth).sum() / (transferred | truth).sum() > 0.7


def test_a_label_on_the_block_does_not_mark_the_plate_behind_it(tower):
    source, other = tower.viewpoint(0), tower.viewpoint(180)
    (pixel,) = source.pixels_of(np.array([[0, 0, 80.0]]), np.array([[0, 0, 1.0]])).astype(int)
    mask = np.zeros(source.shape, bool)
    mask[pixel[1] - 9 : pixel[1] + 9, pixel[0] - 9 : pixel[0] + 9] = True
    points_mm, _ = other.surface_at(np.argwhere(Mark(source, mask).on(other))[:, ::-1])
    assert len(points_mm) > 200
    assert points_mm[:, 2] == pytest.approx(80, abs=0.01)


@pytest.mark.parametrize("slope", [0, 0.13, 0.5, 1, -1])
def test_a_line_one_pixel_wide_stays_whole_and_a_single_pixel_is_kept(tower, slope):
    sheet = rectangle(200, 200, 20)
    mask, x = np.zeros((608, 808), bool), np.arange(-90, 90)
    mask[np.rint(304 + slope * x).astype(int), 404 + x] = mask[160, 404] = True
    mark = Mark(tower.viewpoint(0, sheet), mask)
    for angle in (17, 45, 90, 163):
        transferred = mark.on(tower.viewpoint(angle, sheet))
        assert numbered(transferred)[0] - 1 == 2
        assert transferred.sum() < 2.5 * mask.sum()


def test_the_blurred_tip_of_a_flaw_beyond_the_frame_is_no_flaw_of_its_own(tower):
    sheet = rectangle(900, 900, 20)
    source = tower.viewpoint(0, sheet)
    mask = np.zeros(source.shape, bool)
    mask[300:302, 100:200] = True

    def transferred(shift_px):
        camera = CALIBRATION.camera.model_copy(
            update={"cx_px": CALIBRATION.camera.cx_px - shift_px}
        )
        return Mark(source, mask).on(Viewpoint(camera, source.camera_from_part, sheet)).sum()

    assert (transferred(198), transferred(199), transferred(199.7)) == (4, 2, 0)


def frame_with_speck(viewpoint, middle_mm, radius_mm, depth=0.5):
    """Its true mask, and a Bayer frame of it."""
    pixels = np.argwhere(np.ones(viewpoint.shape, bool)[284:324, 384:424])[:, ::-1] + (384, 284)
    away_mm = np.full(viewpoint.shape, np.inf)
    away_mm[pixels[:, 1], pixels[:, 0]] = np.linalg.norm(
        viewpoint.surface_at(pixels)[0] - middle_mm, axis=1
    )
    levels = np.tile([[90, 140], [140, 110]], (304, 404)) * (
        1 - depth * 0.5 ** (away_mm / 0.25) ** 2
    )
    noise = np.random.default_rng(0).normal(0, 1, levels.shape)
    return away_mm <= radius_mm, (levels + noise).round().astype(np.uint8)


@pytest.mark.parametrize("depth", [0.5, -0.5])
def test_a_speck_lands_where_the_frame_shows_it_although_the_pose_is_a_pixel_out(tower, depth):
    sheet = rectangle(200, 200, 20)
    source = tower.viewpoint(0, sheet)
    (middle_mm,) = source.surface_at(np.array([[404, 304]]))[0] + (0.1, 0.07, 0)
    (speck,), rest = take_specks(source, *frame_with_speck(source, middle_mm, 0.3, depth))
    assert not rest.any()
    assert speck.middle_mm == pytest.approx(middle_mm, abs=0.03)
    assert speck.radius_mm == pytest.approx(0.3, abs=0.05)
    truth, frame = frame_with_speck(source, np.add(middle_mm, (0.28, 0, 0)), speck.radius_mm, depth)
    assert (speck.on(source, frame) == truth).all()
    assert (speck.on(source) != truth).any()


@pytest.mark.parametrize(("depth", "astray_px"), [(0, 0), (0.5, 3)])
def test_a_speck_that_the_frame_does_not_show_there_stays_as_drawn(tower, depth, astray_px):
    source = tower.viewpoint(0, rectangle(200, 200, 20))
    (middle_mm,) = source.surface_at(np.array([[404, 304]]))[0]
    mask, frame = frame_with_speck(source, middle_mm, 0.3, depth)
    drawn = np.roll(mask, astray_px, axis=1)
    specks, rest = take_specks(source, drawn, frame)
    assert not specks
    assert (rest == drawn).all()


def with_twenty_views(recipe):
    """The planned ones, and the same again with the table turned a little."""
    (side,) = recipe.sides
    views = [
        view.model_copy(update={"name": f"v{n}", "table_deg": view.table_deg + 4 * lap})
        for n in range(20)
        for lap, place in [divmod(n, len(side.views))]
        for view in [side.views[place]]
    ]
    return recipe.model_copy(update={"sides": (side.model_copy(update={"views": tuple(views)}),)})


def wholly_shown(registered, part, view, drawable):
    """The flaws on this view. One is `drawable` if the optics resolve it, at under 70° of slant."""
    solid, viewpoint, flaws = solid_of(part.mesh), registered.viewpoints[view], []
    for flaw in part.flaws:
        site, shift_mm = part.sites[flaw.side], solid.table_from_solid(0)[:3, 3]
        rim_mm = np.array(flaw.footprint().buffer(1).exterior.segmentize(1).coords)
        rim_mm = rim_mm @ site.axes[:2] + site.point_mm + shift_mm
        facing = unit(viewpoint.position_mm - rim_mm.mean(axis=0)) @ site.normal
        if drawable and (flaw.size_mm < RESOLVED_MM or facing < np.cos(np.radians(70))):
            continue
        if np.isfinite(viewpoint.pixels_of(rim_mm, site.axes[2:])).all():
            flaws.append(flaw)
    return tuple(flaws)


@pytest.fixture(scope="module", params=["plate_holes", "bossed"])
def photographed(request, tmp_path_factory):
    """Through rendered frames, on cells with the errors that a calibration leaves."""
    file = tmp_path_factory.mktemp("mesh") / "bossed.stl"
    if request.param == "bossed":
        bossed().export(file)
    else:
        file = request.getfixturevalue("public_data") / "meshes/plate_holes.STL"
    shape = read_part(file, PartOrientation(units="mm"))
    recipe, parts = with_twenty_views(plan_of(shape, like=PLATE).recipe), []
    for seed in range(40, 44):
        studio = Studio(seed)
        part = make_mesh_part(MeshFile(file, 1, "+z", 20), "painted_panel", seed, True, "silver", 8)
        captures = list(captures_of(studio, part, recipe))
        began_s = time.process_time()
        registered = RegisteredPart(recipe, CALIBRATION, captures, shape)
        parts.append((studio.rig, part, captures[1:], registered, time.process_time() - began_s))
    return parts


@pytest.mark.acceptance
@pytest.mark.parametrize("drawable", [True, False], ids=["drawable-flaws", "every-flaw"])
def test_one_label_gives_twenty_views_their_masks(photographed, drawable):
    counts, broken, scratches, cpu_s = ComponentCounts(), 0, 0, []
    for layout, part, captures, registered, registering_s in photographed:
        by_view = {
            view: wholly_shown(registered, part, view, drawable) for view in registered.viewpoints
        }
        drawn_on = max(by_view, key=lambda view: len(by_view[view]))
        shown = replace(part, flaws=by_view[drawn_on])
        drawn = raw_masks(layout, shown, 0, next(c for c in captures if c.view == drawn_on))
        began_s = time.process_time()
        transferred = registered.transfer(
            [ViewMask(drawn_on, k, m) for k, m in drawn.items() if m.any()]
        )
        cpu_s.append(round(registering_s + time.process_time() - began_s, 2))
        for capture in (each for each in captures if each.view != drawn_on):
            for kind, truth in raw_masks(layout, shown, 0, capture).items():
                mask = transferred.views[capture.view].get(kind, np.zeros_like(truth))
                counts += count_components(mask, truth)
                if kind == "scratch":
                    scratches += numbered(truth)[0] - 1
                    broken += max(0, numbered(mask)[0] - numbered(truth)[0])
    print(counts, f"F1 {counts.f1:.3f}, {broken} of {scratches} scratches broken", cpu_s)
    assert counts.f1 >= 0.95
    assert scratches
    assert not broken
