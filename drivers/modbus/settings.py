"""Where a Modbus device is."""

from typing import Literal, Self

from pydantic import Field, model_validator

from drivers.settings import DriverSettings


class ModbusSettings(DriverSettings):
    """`host` for Modbus TCP, or `serial_port` for Modbus RTU."""

    host: str | None = Field(default=None, min_length=1, max_length=253)
    """For Modbus TCP."""
    tcp_port: int = Field(default=502, ge=1, le=65535)
    """Its port."""
    serial_port: str | None = Field(default=None, pattern=r"^/", max_length=4096)
    """Or for Modbus RTU. Each device needs its own."""
    baud: int = Field(default=38400, ge=1200, le=921600)
    """For RTU."""
    parity: Literal["none", "even", "odd"] = "none"
    """For RTU."""
    stop_bits: int = Field(default=1, ge=1, le=2)
    """For RTU."""
    device_id: int = Field(default=1, ge=1, le=255)
    """The Modbus unit."""
    reply_timeout_s: float = Field(default=0.2, ge=0.02, le=2)
    """An unanswered or garbled request is tried twice."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.host is None) == (self.serial_port is None):
            raise ValueError("give either `host`, for Modbus TCP, or `serial_port`, for Modbus RTU")
        return self

    @property
    def place(self) -> str:
        return self.serial_port or f"{self.host}:{self.tcp_port}"
