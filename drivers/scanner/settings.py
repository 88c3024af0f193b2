"""Settings of the serial barcode scanner."""

from typing import Literal

from pydantic import Field

from drivers.settings import DriverSettings


class SerialScannerSettings(DriverSettings):
    driver: Literal["serial"]
    """A scanner on a serial port."""
    serial_port: str = Field(pattern=r"^/", max_length=4096)
    """Under `/dev/serial/by-id/`, it survives replugging."""
    baud: int = Field(default=9600, ge=1200, le=921600)
    """As set in the scanner."""
    parity: Literal["none", "even", "odd"] = "none"
    """As set in the scanner."""
    timeout_s: float = Field(default=2, gt=0, le=600)
    """For the rest of a code that has begun."""
    no_read_codes: tuple[str, ...] = Field(default=("NoRead", "No Read"), max_length=16)
    """Ignored, in any letter case."""
