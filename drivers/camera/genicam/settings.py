from typing import Annotated

from pydantic import Field, field_validator

from drivers.camera.interface import PixelFormat
from drivers.settings import DriverSettings

_FeatureName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,127}$")]
_Ratio = Annotated[float, Field(ge=0.25, le=8)]
_RESERVED = ("PixelFormat", "Exposure", "Trigger", "AcquisitionMode", "UserSet")


class GenICamSettings(DriverSettings):
    serial: str | None = Field(default=None, min_length=1, max_length=64)
    """Any other camera is refused: the calibration belongs to this one."""
    pixel_format: PixelFormat | None = None
    """By default, the sensor's own."""
    binning: int = Field(default=1, ge=1, le=16)
    """Each pixel of a frame is the mean of this many of the sensor's, in both directions."""
    gain_db: float | None = Field(default=None, ge=-12, le=48)
    """By default, as near to none as the camera goes."""
    white_balance: tuple[_Ratio, _Ratio] = (1.0, 1.0)
    """Red and blue, relative to green."""
    packet_size_bytes: int = Field(default=1400, ge=576, le=9000, multiple_of=4)
    packet_delay_ticks: int | None = Field(default=None, ge=0, le=1_000_000)
    features: dict[_FeatureName, bool | int | float | str] = Field(default={}, max_length=100)
    """Further GenICam features, written in this order after the driver's own, and read back."""

    trigger_ready_s: float = Field(default=1, gt=0, le=10)
    """From enabling the trigger to first using it. The original Blackfly asks for a second."""
    trigger_gap_s: float | None = Field(default=None, ge=0, le=2)
    """The least from a frame to the next trigger. By default, what the model is known to need."""
    frame_timeout_s: float = Field(default=3, gt=0, le=30)
    """From the end of an exposure to its frame's arrival."""
    attempts: int = Field(default=3, ge=1, le=10)
    """Triggers for one frame, when frames are lost or incomplete."""
    trigger_delay_s: float | None = Field(default=None, ge=0, le=1)
    """The longest from a trigger to its exposure. If given, the light changes during read-out."""
    exposure_lag_frames: int = Field(default=1, ge=0, le=3)
    """Discarded after each change of exposure time, which some sensors apply a frame late."""
    check_timestamps: bool = True
    """Without them a late frame cannot be told from a fresh one, so a lost frame is a fault."""

    connect_timeout_s: float = Field(default=30, gt=0, le=600)
    timeout_s: float = Field(default=15, gt=0, le=600)
    """For one capture with all its attempts, beyond the exposure time."""

    @field_validator("features")
    @classmethod
    def _leave_the_drivers_own(cls, features: dict[str, object]) -> dict[str, object]:
        for name in features:
            if name.startswith(_RESERVED):
                raise ValueError(f"{name} would undo what the driver sets. Remove it")
        return features
