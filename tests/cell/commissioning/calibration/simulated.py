"""An uncalibrated simulated cell in virtual time, and its truth."""

import itertools

import numpy as np

from cell.commissioning.calibration.acquisition import Acquisition, AcquisitionOptions
from cell.commissioning.calibration.boards import dictionary_of
from cell.configuration.calibration import Board, CalibrationTarget, lens_of
from cell.configuration.documents import load_document
from cell.configuration.settings import Settings
from cell.control.attended import AttendedSession
from cell.control.devices import Devices
from cell.inspection.capture import Capture
from cell.inspection.pixels import project
from cell.inspection.view_geometry import view_geometry
from drivers.sim import targets
from drivers.sim.cell import LoggedMove, SimulatedCell
from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from drivers.sim.devices.camera import RenderWorker
from drivers.sim.optics.kinematics import base_from_flange, shift, turn
from tests.support.examples import CALIBRATION, PANEL
from tests.support.paths import CONFIG
from tests.virtual_time import run_virtually

NOMINAL = CALIBRATION
RECIPE = PANEL
TARGET = CalibrationTarget(board=Board(), height_mm=20)
MM_PER_PX = 0.25


class InProcess:
    """In place of the camera's child process, which virtual time cannot wait for."""

    def __init__(self, served):
        self._served = served

    async def start(self, timeout_s):
        pass

    async def close(self):
        pass

    async def call(self, name, *args, timeout_s):
        return getattr(self._served, name)(*args)


def board(seed=0, **changes):
    plain = Board()
    sizes = (plain.columns, plain.rows, plain.square_mm, plain.marker_mm)
    return targets.printed_target(targets.Print(*sizes, dictionary_of(plain), **changes), seed)


def settings_with(*overrides):
    return load_document(CONFIG / "simulated-cell.yaml", Settings, overrides)


class SimulatedBench:
    def __init__(self, layout, laid, overrides=(), faults=(), joints_deg=PARKED_JOINTS_DEG):
        self.sim = SimulatedCell(
            0, "painted_panel", render=False, rig=layout, joints_deg=joints_deg
        )
        self.sim.camera.renderer = InProcess(RenderWorker(0, layout))
        self.sim.load_part(laid)
        for fault in faults:
            self.sim.inject(fault)
        self.settings = settings_with(*overrides)

    async def instruct(self, instruction):
        self.instruction = instruction

    def prompt(self, button):
        self.sim.press(button)

    @property
    def motions(self):
        return [entry for entry in self.sim.log if isinstance(entry, LoggedMove)]

    def run(self, calibration, work, **options):
        sim, settings = self.sim, self.settings
        axes = (settings.arm and sim.arm, settings.turntable and sim.turntable)
        devices = Devices(settings, sim.camera, *axes, settings.display and sim.display, sim.panel)
        session = AttendedSession(devices, self)

        async def attend():
            async with session.connected():
                return await work(
                    Acquisition(session, calibration, AcquisitionOptions(**options), print)
                )

        return run_virtually(attend())


def true_pixels(layout, joints_deg, table_deg, points_mm):
    """By the simulator's geometry, for points on the table. NaN where out of view."""
    camera = base_from_flange(joints_deg) @ layout.flange_from_camera
    camera_from_table = np.linalg.inv(camera) @ layout.base_from_table @ turn("z", table_deg)
    x, y, z = (points_mm @ camera_from_table[:3, :3].T + camera_from_table[:3, 3]).T
    pixels = np.column_stack(layout.lens.pixel(x / z, y / z))
    inside = (pixels >= 0) & (pixels < (layout.lens.width_px, layout.lens.height_px))
    return np.where(inside.all(axis=1)[:, None], pixels, np.nan)


def _geometry(calibration, joints_deg, table_deg):
    capture = Capture("front", "view", {}, base_from_flange(joints_deg), table_deg)
    return view_geometry(calibration, capture, RECIPE.faces()[0], np.eye(4))


def disagreement_px(calibration, layout, positions=None):
    """The farthest apart that two views put any point of the panel, with no edge correction."""
    x, y = np.mgrid[-150:151:10, -110:111:10].reshape(2, -1)
    points_mm = np.column_stack([x, y, np.full(len(x), 20.0)])
    lens, placed = lens_of(calibration.camera), []
    for pose in positions or [(view.joints_deg, view.table_deg) for view in RECIPE.sides[0].views]:
        pixels = true_pixels(layout, *pose, points_mm)
        ideal = (lens.rays(np.nan_to_num(pixels)) @ lens.matrix.T)[:, :2] + 0 * pixels
        placed.append(project(np.linalg.inv(_geometry(calibration, *pose).view_from_face), ideal))
    gaps_mm = [np.linalg.norm(a - b, axis=1) for a, b in itertools.combinations(placed, 2)]
    assert np.isfinite(gaps_mm).sum() > 500
    return np.nanmax(gaps_mm) / MM_PER_PX


def lcd_error_mm(calibration, layout):
    """At the worst corner of the picture."""
    corners = [shift(u * 476, v * 268, 0)[:, 3] for u in (0, 1) for v in (0, 1)]
    found = calibration.display.pose.matrix()
    return max(np.linalg.norm((found - layout.flange_from_lcd) @ corner) for corner in corners)
