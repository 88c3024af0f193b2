"""Settings of the operator station."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from cell.configuration.address import Address
from cell.configuration.schema import Section

_HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,253}$")]


class WebSettings(Section):
    enabled: bool = True
    """Serve it."""
    address: Address | None = None
    """By default 127.0.0.1:8370, or else a free port. A named port must be free."""
    host_names: tuple[_HostName, ...] = Field(default=(), max_length=32)
    """Other names of this PC or its proxy."""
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
