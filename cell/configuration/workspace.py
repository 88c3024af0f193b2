"""What planning must know of a cell beyond its calibration: bodies, obstacles and the lens."""

from typing import Annotated, Literal

from pydantic import Field

from cell.configuration.schema import Millimetres, Name, Pose, Section

Length = Annotated[float, Field(gt=0, le=10_000)]


class Obstacle(Pose):
    name: Name
    """Shown in messages."""
    size_mm: tuple[Length, Length, Length]
    """Along its own x, y and z."""


class WorkspaceSettings(Section):
    arm_model: Literal["UR3e", "UR5e", "UR10e"] | None = None
    """For an arm whose settings name no `model`. The simulated one is a UR10e."""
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
