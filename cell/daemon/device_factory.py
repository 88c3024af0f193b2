"""Builds each device from its settings. A new driver is one more case here."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cell.configuration import devices as drivers
from cell.configuration.cad import MM_PER_UNIT, SimulatedMeshSettings
from cell.configuration.calibration import Calibration
from cell.configuration.settings import Settings
from cell.control.devices import Devices
from cell.inspection.capture import CannotInspect
from drivers.arm.interface import Arm
from drivers.arm.ur import UrArm
from drivers.camera.aravis import AravisCamera, AravisSettings
from drivers.camera.interface import Camera
from drivers.camera.replay import ReplayCamera, list_photographs
from drivers.camera.spinnaker import PySpinCamera, PySpinSettings
from drivers.device import DeviceError
from drivers.display.interface import Display
from drivers.display.lcd import PygameDisplay
from drivers.display.settings import PygameSettings
from drivers.panel.interface import Panel
from drivers.panel.modbus import ModbusPanel
from drivers.scanner.interface import Scanner
from drivers.scanner.serial_port import SerialScanner
from drivers.sim.cell import SimulatedCell
from drivers.sim.devices.axes import PARKED_JOINTS_DEG
from drivers.sim.optics.rig import Rig
from drivers.sim.solids.shape import MeshFile, solid_of
from drivers.turntable.grbl import GrblTurntable
from drivers.turntable.icl_rs import IclRsTurntable
from drivers.turntable.interface import Turntable
from models.data.images import DataError, read_rgb


class DeviceSet:
    """Building opens nothing. `simulation` and `replay` are set if some device uses them."""

    def __init__(
        self,
        settings: Settings,
        calibration: Calibration | None = None,
        simulation: SimulatedCell | None = None,
    ) -> None:
        self._settings = settings = _with_measured_lcd(settings, calibration)
        self.simulation = simulation
        self.replay: ReplayCamera | None = None
        self.devices = Devices(
            settings,
            camera=self._camera(settings.camera),
            arm=self._arm(settings.arm) if settings.arm else None,
            turntable=self._turntable(settings.turntable) if settings.turntable else None,
            display=self._display(settings.display) if settings.display else None,
            panel=self._panel(settings.panel) if settings.panel else None,
            scanner=self._scanner(settings.scanner) if settings.scanner else None,
            next_source=lambda: self.replay.next_name() if self.replay else None,
            calibration=calibration,
        )

    def _camera(self, settings: drivers.CameraDriver) -> Camera:
        match settings:
            case drivers.SimulatedCameraSettings():
                return self._simulated().camera
            case drivers.ReplayCameraSettings():
                self.replay = ReplayCamera(list_photographs(settings.photographs), _decode)
                return self.replay
            case AravisSettings():
                return AravisCamera(settings)
            case PySpinSettings():
                return PySpinCamera(settings)

    def _arm(self, settings: drivers.ArmDriver) -> Arm:
        match settings:
            case drivers.SimulatedArmSettings():
                return self._simulated().arm
            case drivers.UrArmSettings():
                return UrArm(settings)

    def _turntable(self, settings: drivers.TurntableDriver) -> Turntable:
        match settings:
            case drivers.SimulatedTurntableSettings():
                return self._simulated().turntable
            case drivers.GrblTableSettings():
                return GrblTurntable(settings)
            case drivers.IclRsTableSettings():
                return IclRsTurntable(settings)

    def _display(self, settings: drivers.DisplayDriver) -> Display:
        match settings:
            case drivers.SimulatedDisplaySettings():
                return self._simulated().display
            case PygameSettings():
                return PygameDisplay(settings)

    def _panel(self, settings: drivers.PanelDriver) -> Panel:
        match settings:
            case drivers.SimulatedPanelSettings():
                return self._simulated().panel
            case drivers.ModbusIoPanelSettings():
                return ModbusPanel(settings)

    def _scanner(self, settings: drivers.ScannerDriver) -> Scanner:
        match settings:
            case drivers.SimulatedScannerSettings():
                return self._simulated().scanner
            case drivers.SerialPortScannerSettings():
                return SerialScanner(settings)

    def _simulated(self) -> SimulatedCell:
        if self.simulation is None:
            world, display = self._settings.simulation, self._settings.display
            built = Rig().uncalibrated(0) if world.uncalibrated else Rig().as_built(world.seed)
            built = replace(built, driver_gamma=display.gamma) if display else built
            self.simulation = SimulatedCell(
                world.seed,
                world.part_type,
                world.time_scale,
                rig=built,
                joints_deg=world.joints_deg or PARKED_JOINTS_DEG,
                mesh=mesh_file(world.mesh) if world.mesh else None,
            )
        return self.simulation


def mesh_file(mesh: SimulatedMeshSettings) -> MeshFile:
    """Reads it now, so that a bad file raises DeviceError before the first part."""
    file = MeshFile(mesh.file, MM_PER_UNIT[mesh.units], mesh.up, mesh.height_mm, mesh.sides)
    try:
        solid_of(file)
    except ValueError as error:
        raise DeviceError(
            "simulator", str(error), "Name a STEP, 3MF, STL, OBJ or PLY file"
        ) from error
    return file


def _with_measured_lcd(settings: Settings, calibration: Calibration | None) -> Settings:
    display, measured = settings.display, calibration.display if calibration else None
    if display is None or measured is None:
        return settings
    update = {"gamma": measured.gamma or display.gamma}
    if isinstance(display, PygameSettings):
        update["settle_s"] = max(display.settle_s, measured.latency_s or 0)
    return settings.model_copy(update={"display": display.model_copy(update=update)})


def _decode(file: Path) -> NDArray[np.uint8]:
    """A broken file is that part's ERROR, and no fault of the cell."""
    try:
        return read_rgb(file)
    except DataError as error:
        raise CannotInspect("unreadable_photograph", str(error), "Replace the file") from error
