"""The limits that `cell hil` holds the hardware to."""

from pydantic import Field

from cell.configuration.schema import Section


class HardwareTestSettings(Section):
    frames: int = Field(default=100, ge=10, le=100_000)
    """How many are taken to count dropped ones."""
    dropped_percent: float = Field(default=1, ge=0, le=100)
    frame_delay_s: float = Field(default=0.25, gt=0, le=30)
    """What a capture usually takes, beyond its exposure."""
    noise_levels: float = Field(default=3, gt=0, le=50)
    """The standard deviation of a well-exposed pixel from frame to frame."""
    gamma_error: float = Field(default=0.15, gt=0, le=1)
    flicker_percent: float = Field(default=1, gt=0, le=50)
    returns: int = Field(default=6, ge=2, le=1000)
    """How often an axis comes back to one pose, from each side in turn."""
    repeatability_px: float = Field(default=1, gt=0, le=50)
    still_px: float = Field(default=0.5, gt=0, le=50)
    """A picture that moves less than this is still."""
    stopped_px: float = Field(default=2, gt=0, le=50)
    """How far the picture may creep after a stop, as brakes take the load."""
