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
    """For connecting, powering up and closing."""
    timeout_s: float = Field(default=2, gt=0, le=600)
    """For any answer, beyond the time that it should take."""


class AxisSettings(DeviceSettings):
    speed_deg_s: float = Field(default=30, gt=0, le=180)
    """The most. Axes are slowed to arrive together."""
    accel_deg_s2: float = Field(default=60, gt=0, le=800)
    """The most, also for braking."""
    settle_s: float = Field(default=0.15, ge=0, le=10)
    """From arrival to the first exposure."""
    tolerance_deg: float = Field(default=0.1, gt=0, le=2)
    """Between target and measured position."""
    still_tolerance_deg: float = Field(default=0.02, gt=0, le=0.5)
    """Drift allowed during one view."""
    path_tolerance_deg: float = Field(default=1, gt=0, le=5)
    """How far from the path a recovery may begin."""


class ArmSettings(AxisSettings):
    default_model: ClassVar[str | None] = None
    """What a driver without a `model` key stands for. Its shape is used in collision checks."""
    joint_limits_deg: tuple[AngleRange, ...] = Field(
        default=((-360, 360),) * 6, min_length=6, max_length=6
    )
    """Six `[low, high]` pairs. Recipes beyond them are refused."""


class TurntableSettings(AxisSettings):
    limits_deg: AngleRange = (-720, 720)
    """Recipes beyond them are refused."""
    home_timeout_s: float = Field(default=90, gt=0, le=600)
    """For homing."""


class PanelSettings(DeviceSettings):
    timeout_s: float = Field(default=0.5, gt=0, le=30)
    poll_s: float = Field(default=0.02, ge=0.005, le=0.2)
    """Between the daemon's readings."""
    max_press_s: float = Field(default=3, ge=0.5, le=10)
    """Start or reset held for longer is stuck."""
    lamps: tuple[Name, ...] = Field(default=(), max_length=32)
    """The lamps that recipes may name. `modbus` takes them from `lamp_outputs`."""


class ScannerSettings(DeviceSettings):
    required: bool = True
    """Otherwise an unscanned part gets a generated ID."""
    valid_s: float = Field(default=120, gt=0, le=3600)
    """How long a scan waits for its start."""
    recipe_by_code: dict[str, Name] = Field(default={}, max_length=1000)
    """Such as `{"PP-*": painted-panel}`. The first match wins; a code without one is refused."""


class SimulatedArmSettings(ArmSettings):
    default_model: ClassVar[str | None] = "UR10e"
    driver: Literal["simulated"]
    """A simulated UR10e."""


class SimulatedTurntableSettings(TurntableSettings):
    driver: Literal["simulated"]
    """Simulated."""


class SimulatedDisplaySettings(DeviceSettings):
    driver: Literal["simulated"]
    """Simulated."""
    gamma: float = Field(default=2.2, ge=1, le=3.5)
    """The LCD's. A calibrated one takes its place."""
    resolution_px: ClassVar[tuple[int, int]] = (1920, 1080)


class SimulatedCameraSettings(DeviceSettings):
    driver: Literal["simulated"]
    """Simulated."""


class ReplayCameraSettings(DeviceSettings):
    driver: Literal["replay"]
    """Stored photographs, one for each part."""
    photographs: tuple[Path, ...] = Field(min_length=1, max_length=100_000)
    """Files and folders."""
    timeout_s: float = Field(default=30, gt=0, le=600)

    @field_validator("photographs", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [str(value)] if isinstance(value, str | int) else value


class SimulatedPanelSettings(PanelSettings):
    driver: Literal["simulated"]
    """Simulated."""


class SimulatedScannerSettings(ScannerSettings):
    driver: Literal["simulated"]
    """Simulated."""


class UrArmSettings(UrSettings, ArmSettings):
    """A real driver's own keys come first, so that its defaults and required keys win."""


class GrblTableSettings(GrblSettings, TurntableSettings):
    pass


class IclRsTableSettings(IclRsSettings, TurntableSettings):
    pass


class ModbusIoPanelSettings(ModbusPanelSettings, PanelSettings):
    @model_validator(mode="after")
    def _lamps_are_those_wired(self) -> Self:
        if unwired := [lamp for lamp in self.lamps if lamp not in self.lamp_outputs]:
            raise ValueError(f"lamp {unwired[0]} has no output. List lamps under `lamp_outputs`")
        object.__setattr__(self, "lamps", tuple(self.lamp_outputs))
        return self


class SerialPortScannerSettings(SerialScannerSettings, ScannerSettings):
    pass


ArmDriver = Annotated[SimulatedArmSettings | UrArmSettings, Field(discriminator="driver")]
TurntableDriver = Annotated[
    SimulatedTurntableSettings | GrblTableSettings | IclRsTableSettings,
    Field(discriminator="driver"),
]
DisplayDriver = Annotated[SimulatedDisplaySettings | PygameSettings, Field(discriminator="driver")]
CameraDriver = Annotated[
    SimulatedCameraSettings | ReplayCameraSettings | AravisSettings | PySpinSettings,
    Field(discriminator="driver"),
]
PanelDriver = Annotated[
    SimulatedPanelSettings | ModbusIoPanelSettings, Field(discriminator="driver")
]
ScannerDriver = Annotated[
    SimulatedScannerSettings | SerialPortScannerSettings, Field(discriminator="driver")
]
