"""The settings file: what one cell is made of, and which recipes it runs."""

from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cell.configuration.cad import SimulatedMeshSettings
from cell.configuration.devices import (
    ArmDriver,
    CameraDriver,
    DisplayDriver,
    PanelDriver,
    ScannerDriver,
    TurntableDriver,
)
from cell.configuration.line import (
    WEBHOOK_QUEUE,
    DefectCodeSettings,
    MesSettings,
    MetricsSettings,
    MqttSettings,
    OpcUaSettings,
    OutboxSettings,
    PlcSettings,
    WebhookSettings,
)
from cell.configuration.production import ProductionSettings, RetentionSettings
from cell.configuration.recipe import JointAngles
from cell.configuration.schema import Address, Millimetres, Name, Pose, Section
from drivers.arm.settings import ArmSettings, TaughtArmSettings
from drivers.device import DeviceError

Length = Annotated[float, Field(gt=0, le=10_000)]
_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,253}$")]
ROLES = ("camera", "arm", "turntable", "display", "panel", "scanner")
"""The sections of the settings that describe devices."""

# Reserved for documentation by RFC 5737.
_EXAMPLE_NETWORKS = [
    IPv4Network(network) for network in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
]


class Obstacle(Pose):
    name: Name
    """Shown in messages."""
    size_mm: tuple[Length, Length, Length]
    """Along its own x, y and z."""


class WorkspaceSettings(Section):
    arm_model: Literal["UR3e", "UR5e", "UR10e"] | None = None
    """What the simulated arm is planned and checked as, if not as the UR10e that it is."""
    clearance_mm: float = Field(default=20, ge=5, le=200)
    """Kept from everything, along every move."""
    bench_height_mm: Millimetres = 0
    """In the arm's base frame. Nothing may go below it."""
    table_radius_mm: Length = 260
    """Of the table top."""
    obstacles: tuple[Obstacle, ...] = Field(default=(), max_length=64)
    """Boxes, by their middles in the arm's base frame."""
    camera_size_mm: tuple[Length, Length, Length] = (90, 90, 90)
    """A box around camera and ring lamp, ending 15 mm before the lens's centre."""
    lcd_bezel_mm: float = Field(default=15, ge=0, le=200)
    """Around the LCD's picture."""
    lcd_depth_mm: float = Field(default=40, gt=0, le=300)
    """Behind it."""
    focus_mm: float = Field(default=250, ge=50, le=2000)
    """The focused distance."""
    lens_mm: float = Field(default=6, ge=1, le=200)
    """The focal length."""
    f_number: float = Field(default=4, ge=0.7, le=64)
    """The aperture."""
    waviness_mrad: float = Field(default=1, ge=0.05, le=20)
    """The RMS slope of good paint, which hides shallow dents."""
    readout_s: float = Field(default=0.02, ge=0, le=5)
    """What the camera adds to each exposure."""


class WebSettings(Section):
    enabled: bool = True
    """Serve it."""
    address: Address | None = None
    """By default 127.0.0.1:8370, or else a free port. A named port must be free."""
    host_names: tuple[_HostName, ...] = Field(default=(), max_length=32)
    """Other names of this PC or its proxy."""
    screen_port: int | None = Field(default=None, ge=1, le=65535)
    """For the cell's own screen, on 127.0.0.1. By default the station's port plus 20000."""
    tls_certificate: Path | None = None
    """PEM. Without it, passwords travel unencrypted."""
    tls_key: Path | None = None
    """Its key."""
    allow_start: bool = False
    """Let any signed-in browser reset and start, in sight of the cell or not."""
    session_hours: float = Field(default=12, gt=0, le=24 * 365)
    """How long a sign-in lasts."""

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("give both tls_certificate and tls_key, or neither")
        return self


class InferenceSettings(Section):
    models: Path | None = None
    """One bundle for all recipes, in place of their own."""
    require_models: bool = True
    """If false, the daemon starts though a recipe has no bundle that fits, and bars that recipe."""
    trunk_weights: Path | None = None
    """The ImageNet weights' folder, for training at the station. Otherwise the hub's cache."""
    threads: int | None = Field(default=None, ge=1, le=256)
    """Every core by default."""
    providers: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=8)
    """ONNX Runtime's execution providers, best first. The CPU by default."""
    start_timeout_s: float = Field(default=120, gt=0, le=3600)
    """For loading the models."""
    timeout_s: float = Field(default=60, gt=0, le=3600)
    """For one view, or for the verdict."""
    queued_views: int = Field(default=4, ge=1, le=64)
    """How far the camera may run ahead before the cell waits."""


class StorageSettings(Section):
    data_dir: Path = Path("cell-data")
    """The data folder."""
    min_free_mb: float = Field(default=500, ge=0, le=10_000_000)
    """A part is refused if its frames might leave less."""
    part_id_prefix: Name = "8370"
    """Begins generated part IDs. Give each cell its own."""
    timeout_s: float = Field(default=30, gt=0, le=600)
    """For one write."""


class RecoverySettings(Section):
    speed_fraction: float = Field(default=0.25, ge=0.01, le=0.5)
    """Share of each axis's speed."""


class FirstRunSettings(Section):
    speed_fraction: float = Field(default=0.25, ge=0.01, le=1)
    """Share of each axis's speed."""


class HardwareTestSettings(Section):
    frames: int = Field(default=100, ge=10, le=100_000)
    """Frames taken to count dropped ones."""
    dropped_percent: float = Field(default=1, ge=0, le=100)
    """Frames that may need another try."""
    frame_delay_s: float = Field(default=0.25, gt=0, le=30)
    """Median time for a frame, beyond its exposure."""
    noise_levels: float = Field(default=3, gt=0, le=50)
    """A pixel's standard deviation between frames."""
    gamma_error: float = Field(default=0.15, gt=0, le=1)
    """Between measured and set gamma."""
    flicker_percent: float = Field(default=1, gt=0, le=50)
    """Spread of brightness between white frames."""
    returns: int = Field(default=6, ge=2, le=1000)
    """Arrivals at one position, from alternate sides."""
    repeatability_px: float = Field(default=1, gt=0, le=50)
    """The picture's shift between those arrivals."""
    still_px: float = Field(default=0.5, gt=0, le=50)
    """A picture that moves less is still."""
    stopped_px: float = Field(default=2, gt=0, le=50)
    """The picture's creep after a stop."""


class SimulationSettings(Section):
    seed: int = Field(default=0, ge=0, le=2**63 - 1)
    """The same seed gives the same parts."""
    part_type: Literal["painted_panel", "brushed_plate"] = "painted_panel"
    """The simulated parts."""
    mesh: SimulatedMeshSettings | None = None
    """A CAD shape for the parts; `part_type` still gives finish and flaws."""
    joints_deg: JointAngles | None = None
    """Where the arm starts, or holds a fixed head; by default, the examples' load pose."""
    time_scale: float = Field(default=1, ge=0, le=100)
    """Multiplies the devices' waits."""
    uncalibrated: bool = False
    """Build the cell off its drawings, alike for every seed, to try calibration."""


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level shown."""


class Settings(Section):
    format_version: Literal[1] = 1
    """Of this file."""
    recipes: tuple[Path, ...] = Field(min_length=1, max_length=200)
    """They must share one load pose. The first is selected at start-up."""
    calibration: Path | None = None
    """Needed by faces with an outline."""
    keyboard: bool = False
    """Take commands from standard input too. Refused with real axes."""
    camera: CameraDriver
    """The only device that every cell needs."""
    arm: ArmDriver | None = None
    """Recipes give angles for exactly the axes that the cell has."""
    turntable: TurntableDriver | None = None
    """Turns the part."""
    display: DisplayDriver | None = None
    """The pattern LCD."""
    panel: PanelDriver | None = None
    """Buttons, interlocks and lights. Needed unless a cell without axes has `keyboard` or a PLC."""
    scanner: ScannerDriver | None = None
    """Reads part IDs from barcodes."""
    inference: InferenceSettings = InferenceSettings()
    """How the models run."""
    storage: StorageSettings = StorageSettings()
    """Where inspections are kept."""
    retention: RetentionSettings = RetentionSettings()
    """How long frames are kept."""
    production: ProductionSettings = ProductionSettings()
    """Shifts, and when the cell takes no part."""
    recovery: RecoverySettings = RecoverySettings()
    """The way back after a stop."""
    first_run: FirstRunSettings = FirstRunSettings()
    """The first run of a new or changed path."""
    workspace: WorkspaceSettings = WorkspaceSettings()
    """What planning and collision checks must know."""
    hardware_tests: HardwareTestSettings = HardwareTestSettings()
    """The limits of `cell hil`. The defaults were not measured on hardware."""
    web: WebSettings = WebSettings()
    """The operator station."""
    mes: MesSettings = MesSettings()
    """XML telegrams to the MES."""
    plc: PlcSettings = PlcSettings()
    """The Modbus TCP server for a PLC."""
    opcua: OpcUaSettings = OpcUaSettings()
    """The OPC UA server for a PLC, and for whatever else follows the results."""
    mqtt: MqttSettings = MqttSettings()
    """Messages to the plant's broker."""
    webhook: WebhookSettings = WebhookSettings()
    """Results posted to a web service."""
    metrics: MetricsSettings = MetricsSettings()
    """For Prometheus."""
    outbox: OutboxSettings = OutboxSettings()
    """Messages that wait for delivery."""
    defect_codes: DefectCodeSettings = DefectCodeSettings()
    """The codes sent to the MES and the PLC."""
    simulation: SimulationSettings = SimulationSettings()
    """Read only by `simulated` drivers."""
    log: LogSettings = LogSettings()
    """For the log."""

    @property
    def steered_arm(self) -> ArmSettings | None:
        return self.arm if isinstance(self.arm, ArmSettings) else None

    @property
    def taught_arm(self) -> TaughtArmSettings | None:
        return self.arm if isinstance(self.arm, TaughtArmSettings) else None

    @property
    def plc_in_control(self) -> bool:
        """Over either link."""
        return self.plc.in_control or self.opcua.in_control

    @model_validator(mode="after")
    def _links_are_apart(self) -> Self:
        if self.plc.in_control and self.opcua.in_control:
            raise ValueError("only one link may hold control. Remove plc.control or opcua.control")
        if self.webhook.url and self.mes.queue == WEBHOOK_QUEUE:
            raise ValueError("mes.queue is the webhook's queue. Choose another name")
        return self

    @model_validator(mode="after")
    def _can_be_operated(self) -> Self:
        axes = [axis for axis in (self.arm, self.turntable) if axis]
        if self.panel is None and axes:
            raise ValueError("a cell that moves needs a panel for its door and stop. Add `panel`")
        if self.panel is None and not self.keyboard and not self.plc_in_control:
            raise ValueError("nothing could start the cell. Add `panel`, or `keyboard: true`")
        has_real_axes = any(axis.driver != "simulated" for axis in axes)
        if self.keyboard and has_real_axes:
            raise ValueError("real axes start only from the panel. Remove `keyboard`")
        if has_real_axes and self.panel and self.panel.driver == "simulated":
            raise ValueError("real axes need a real panel, for its door and stop. Change `panel`")
        return self


def serial_port_of(section: object) -> str | None:
    return getattr(getattr(section, "link", section), "serial_port", None)


def host_of(section: object) -> str | None:
    link = getattr(section, "link", section)
    host = getattr(link, "host", None) or getattr(link, "address", None)
    return str(host) if host else None


def serial_ports(settings: Settings) -> dict[str, str]:
    """By role."""
    return {role: port for role in ROLES if (port := serial_port_of(getattr(settings, role)))}


def refuse_example_address(role: str, section: object) -> None:
    """An address left over from the example settings is never dialled."""
    try:
        address = IPv4Address(host_of(section))
    except ValueError:
        return
    if any(address in network for network in _EXAMPLE_NETWORKS):
        problem = f"{address} is an example address, reserved for documentation"
        raise DeviceError(role, problem, f"Put the device's own address under `{role}`")
