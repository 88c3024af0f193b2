"""Each device's settings. Its `driver` key chooses among the classes of its union."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from cell.configuration.schema import Name, Section
from drivers.arm.ur_settings import UrSettings
from drivers.axis.settings import AngleRange
from drivers.camera.aravis import AravisSettings
from drivers.camera.spinnaker import PySpinSettings
from drivers.display.settings import PygameSettings
from drivers.panel.modbus_settings import ModbusPanelSettings
from drivers.scanner.settings import SerialScannerSettings
from drivers.turntable.settings import GrblSettings, IclRsSettings


class DeviceSettings(Section):
    connect_timeout_s: float = Field(default=30, gt=0, le=600)
    timeout_s: float = Field(default=2, gt=0, le=600)
    """For any answer; added to the time that a move or an exposure should take."""


class AxisSettings(DeviceSettings):
    speed_deg_s: float = Field(default=30, gt=0, le=180)
    accel_deg_s2: float = Field(default=60, gt=0, le=800)
    settle_s: float = Field(default=0.15, ge=0, le=10)
    """Between arriving and the first exposure, for vibration to die away."""
    tolerance_deg: float = Field(default=0.1, gt=0, le=2)
    """How near its target the measured position must be."""
    still_tolerance_deg: float = Field(default=0.02, gt=0, le=0.5)
    """How far the measured position may drift during one view's exposures."""
    path_tolerance_deg: float = Field(default=1, gt=0, le=5)
    """How far from the recipe's path a recovery may begin."""


class ArmSettings(AxisSettings):
    default_model: ClassVar[str | None] = None
    """What a driver without a `model` key stands for. Its shape is used in collision checks."""
    joint_limits_deg: tuple[AngleRange, ...] = Field(
        default=((-360, 360),) * 6, min_length=6, max_length=6
    )


class TurntableSettings(AxisSettings):
    limits_deg: AngleRange = (-720, 720)
    home_timeout_s: float = Field(default=90, gt=0, le=600)


class PanelSettings(DeviceSettings):
    timeout_s: float = Field(default=0.5, gt=0, le=30)
    poll_s: float = Field(default=0.02, ge=0.005, le=0.2)
    max_press_s: float = Field(default=3, ge=0.5, le=10)
    """Start or reset held for longer than this counts as stuck."""
    lamps: tuple[Name, ...] = Field(default=(), max_length=32)
    """The inspection lamps that the panel can switch."""


class ScannerSettings(DeviceSettings):
    required: bool = True
    """Otherwise a part that was not scanned gets a generated ID."""
    valid_s: float = Field(default=120, gt=0, le=3600)
    recipe_by_code: dict[str, Name] = Field(default={}, max_length=1000)
    """Patterns with * and ?, tried in order. If any are given, a code must match one."""


class SimulatedArm(ArmSettings):
    default_model: ClassVar[str | None] = "UR10e"
    driver: Literal["simulated"]


class SimulatedTurntable(TurntableSettings):
    driver: Literal["simulated"]


class SimulatedDisplay(DeviceSettings):
    driver: Literal["simulated"]
    gamma: float = Field(default=2.2, ge=1, le=3.5)
    resolution_px: ClassVar[tuple[int, int]] = (1920, 1080)


class SimulatedCamera(DeviceSettings):
    driver: Literal["simulated"]


class ReplayedCamera(DeviceSettings):
    driver: Literal["replay"]
    photographs: tuple[Path, ...] = Field(min_length=1, max_length=100_000)
    """Files and folders."""
    timeout_s: float = Field(default=30, gt=0, le=600)

    @field_validator("photographs", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [str(value)] if isinstance(value, str | int) else value


class SimulatedPanel(PanelSettings):
    driver: Literal["simulated"]


class SimulatedScanner(ScannerSettings):
    driver: Literal["simulated"]


class UniversalRobotsArm(UrSettings, ArmSettings):
    """A real driver's own keys come first, so that its defaults and required keys win."""


class GrblTable(GrblSettings, TurntableSettings):
    pass


class IclRsTable(IclRsSettings, TurntableSettings):
    pass


class ModbusIoPanel(ModbusPanelSettings, PanelSettings):
    @model_validator(mode="after")
    def _lamps_are_those_wired(self) -> Self:
        if unwired := [lamp for lamp in self.lamps if lamp not in self.lamp_outputs]:
            raise ValueError(f"lamp {unwired[0]} has no output. List lamps under `lamp_outputs`")
        object.__setattr__(self, "lamps", tuple(self.lamp_outputs))
        return self


class SerialPortScanner(SerialScannerSettings, ScannerSettings):
    pass


ArmDriver = Annotated[SimulatedArm | UniversalRobotsArm, Field(discriminator="driver")]
TurntableDriver = Annotated[
    SimulatedTurntable | GrblTable | IclRsTable, Field(discriminator="driver")
]
DisplayDriver = Annotated[SimulatedDisplay | PygameSettings, Field(discriminator="driver")]
CameraDriver = Annotated[
    SimulatedCamera | ReplayedCamera | AravisSettings | PySpinSettings,
    Field(discriminator="driver"),
]
PanelDriver = Annotated[SimulatedPanel | ModbusIoPanel, Field(discriminator="driver")]
ScannerDriver = Annotated[SimulatedScanner | SerialPortScanner, Field(discriminator="driver")]
