"""Settings of the operator station."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from cell.configuration.address import Address
from cell.configuration.schema import Section

_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,253}$")]


class WebSettings(Section):
    enabled: bool = True
    address: Address | None = None
    """Without one: loopback, on the usual port or else any free one."""
    host_names: tuple[_HostName, ...] = Field(default=(), max_length=32)
    """Other names under which browsers reach this PC."""
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    allow_start: bool = False
    """Take reset and start from a browser, whose user may not see the cell."""
    session_hours: float = Field(default=12, gt=0, le=24 * 365)

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("give both tls_certificate and tls_key, or neither")
        return self
