"""The settings file: what one cell is made of, and which recipes it runs."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from cell.configuration.cad import SimulatedMesh
from cell.configuration.devices import (
    ArmDriver,
    CameraDriver,
    DisplayDriver,
    PanelDriver,
    ScannerDriver,
    TurntableDriver,
)
from cell.configuration.hardware_tests import HardwareTestSettings
from cell.configuration.line import (
    DefectCodeSettings,
    MesSettings,
    MetricsSettings,
    MqttSettings,
    OutboxSettings,
    PlcSettings,
)
from cell.configuration.production import ProductionSettings, RetentionSettings
from cell.configuration.recipe import JointAngles
from cell.configuration.schema import Name, Section
from cell.configuration.web import WebSettings
from cell.configuration.workspace import WorkspaceSettings


class InferenceSettings(Section):
    models: Path | None = None
    """A bundle to use instead of the one that each recipe names."""
    threads: int | None = Field(default=None, ge=1, le=256)
    providers: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=8)
    """ONNX Runtime's execution providers, best first. Each must start."""
    start_timeout_s: float = Field(default=120, gt=0, le=3600)
    timeout_s: float = Field(default=60, gt=0, le=3600)
    """For one view, or for the verdict."""
    queued_views: int = Field(default=4, ge=1, le=64)
    """How far the camera may run ahead of inference and storage before the cell waits."""


class StorageSettings(Section):
    data_dir: Path = Path("cell-data")
    min_free_mb: float = Field(default=500, ge=0, le=10_000_000)
    """A part is refused if its frames might leave less than this."""
    part_id_prefix: Name = "8370"
    """Of the IDs that the cell makes up for parts that come without one."""
    timeout_s: float = Field(default=30, gt=0, le=600)


class RecoverySettings(Section):
    speed_fraction: float = Field(default=0.25, ge=0.01, le=0.5)


class FirstRunSettings(Section):
    speed_fraction: float = Field(default=0.25, ge=0.01, le=1)
    """Of each axis's speed, until a new or changed path has been run to its end once."""


class SimulationSettings(Section):
    """Read only when a device's driver is `simulated`."""

    seed: int = Field(default=0, ge=0, le=2**63 - 1)
    part_type: Literal["painted_panel", "brushed_plate"] = "painted_panel"
    mesh: SimulatedMesh | None = None
    """Parts have this shape, and only their finish and flaws from `part_type`."""
    joints_deg: JointAngles | None = None
    """Where the arm starts, if not at the example recipes' load pose."""
    time_scale: float = Field(default=1, ge=0, le=100)
    """Multiplies the time that devices take; 0 skips their waits."""
    uncalibrated: bool = False
    """Build the cell millimetres and degrees off its nominal geometry, alike for every seed."""


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Section):
    format_version: Literal[1] = 1
    recipes: tuple[Path, ...] = Field(min_length=1, max_length=200)
    """The first is selected at start-up."""
    calibration: Path | None = None
    keyboard: bool = False
    """Take reset, start and stop from standard input as well."""
    camera: CameraDriver
    arm: ArmDriver | None = None
    turntable: TurntableDriver | None = None
    display: DisplayDriver | None = None
    panel: PanelDriver | None = None
    scanner: ScannerDriver | None = None
    inference: InferenceSettings = InferenceSettings()
    storage: StorageSettings = StorageSettings()
    retention: RetentionSettings = RetentionSettings()
    production: ProductionSettings = ProductionSettings()
    recovery: RecoverySettings = RecoverySettings()
    first_run: FirstRunSettings = FirstRunSettings()
    workspace: WorkspaceSettings = WorkspaceSettings()
    hardware_tests: HardwareTestSettings = HardwareTestSettings()
    web: WebSettings = WebSettings()
    mes: MesSettings = MesSettings()
    plc: PlcSettings = PlcSettings()
    mqtt: MqttSettings = MqttSettings()
    metrics: MetricsSettings = MetricsSettings()
    outbox: OutboxSettings = OutboxSettings()
    defect_codes: DefectCodeSettings = DefectCodeSettings()
    simulation: SimulationSettings = SimulationSettings()
    log: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _can_be_operated(self) -> Self:
        axes = [axis for axis in (self.arm, self.turntable) if axis]
        if self.panel is None and axes:
            raise ValueError("a cell that moves needs a panel for its door and stop. Add `panel`")
        if self.panel is None and not self.keyboard and not self.plc.in_control:
            raise ValueError("nothing could start the cell. Add `panel`, or `keyboard: true`")
        has_real_axes = any(axis.driver != "simulated" for axis in axes)
        if self.keyboard and has_real_axes:
            raise ValueError("real axes start only from the panel. Remove `keyboard`")
        if has_real_axes and self.panel and self.panel.driver == "simulated":
            raise ValueError("real axes need a real panel, for its door and stop. Change `panel`")
        return self
