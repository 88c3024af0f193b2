"""Settings of the serial barcode scanner."""

from typing import Literal

from pydantic import Field

from drivers.settings import DriverSettings


class SerialScannerSettings(DriverSettings):
    driver: Literal["serial"]
    serial_port: str = Field(pattern=r"^/", max_length=4096)
    """A name under /dev/serial/by-id survives replugging, and carries the serial number."""
    baud: int = Field(default=9600, ge=1200, le=921600)
    parity: Literal["none", "even", "odd"] = "none"
    timeout_s: float = Field(default=2, gt=0, le=600)
    """For the rest of a code that has begun."""
    no_read_codes: tuple[str, ...] = Field(default=("NoRead", "No Read"), max_length=16)
    """What the scanner sends when it is triggered and finds nothing, in any letter case."""
