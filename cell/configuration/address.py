"""A network address, written `host:port`."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

_FORM = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):(\d{1,5})", re.A)


@dataclass(frozen=True)
class HostPort:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _parse(value: object) -> HostPort:
    if "@" in str(value):
        raise ValueError("should be host:port, with no user name or password")
    match = _FORM.fullmatch(str(value).strip())
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError(
            f"should be host:port, such as 127.0.0.1:5000 or [::1]:5000, but is {str(value)!r:.60}"
        )
    return HostPort(match[1] or match[2], int(match[3]))


Address = Annotated[HostPort, PlainValidator(_parse), PlainSerializer(str)]
