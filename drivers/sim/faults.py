"""What can be made to go wrong in the simulated cell."""

from enum import StrEnum, auto


class Fault(StrEnum):
    ARM_ERROR = auto()
    ARM_HANG = auto()
    TURNTABLE_ERROR = auto()
    TURNTABLE_HANG = auto()
    DISPLAY_ERROR = auto()
    DISPLAY_HANG = auto()
    CAMERA_ERROR = auto()
    CAMERA_HANG = auto()
    PANEL_ERROR = auto()
    PANEL_HANG = auto()
    SCANNER_ERROR = auto()
    SCANNER_HANG = auto()

    STUCK_TABLE = auto()
    SLIPPING_TABLE = auto()
    TABLE_NOT_HOMED = auto()
    ARM_BACKLASH = auto()
    TURNTABLE_BACKLASH = auto()
    ARM_VIBRATION = auto()
    TURNTABLE_VIBRATION = auto()
    FAILED_BRAKES = auto()

    FROZEN_LCD = auto()
    DARK_LCD = auto()
    SLOW_LCD = auto()
    DEAD_LCD_PATCH = auto()
    FLICKERING_LCD = auto()
    WRONG_LCD_GAMMA = auto()
    DEAD_LAMPS = auto()
    DEAD_CORNER_LAMP = auto()
    SUNLIGHT = auto()

    CAPPED_LENS = auto()
    DEFOCUS = auto()
    KNOCKED_CAMERA = auto()
    LENS_DIRT = auto()
    STALE_FRAME = auto()
    NOISY_SENSOR = auto()
    SLOW_TRIGGER = auto()
    LATE_EXPOSURE = auto()

    WRONG_PART = auto()
    SHIFTED_PART = auto()
    EMPTY_FIXTURE = auto()
