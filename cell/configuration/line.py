"""Settings of the links to the rest of the plant. A link without an address is off."""

import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, field_validator, model_validator

from cell.configuration.address import Address
from cell.configuration.schema import Name, Section

MAX_DEFECT_CODE = 30
"""The highest bit of a signed 32-bit number."""
MQTT_QUEUE = "mqtt"

Text = Annotated[str, Field(max_length=200)]
XmlName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
_Number = Annotated[int, Field(ge=0, le=9999)]
_TOPIC_LEVEL = r"[A-Za-z0-9_.-]{1,64}"


class DefectCodeSettings(Section):
    file: Path | None = None
    """The plant's CSV. Without it, scratch is 1, lack of paint 2 and dent 3."""
    column: Text | None = None
    """The heading of the codes, if it is not `code` or `defect code`."""
    names: dict[str, Text] = Field(default={}, max_length=100)
    """What the file calls a kind, where that is not the kind's own name."""
    other: int | None = Field(default=None, ge=0, le=MAX_DEFECT_CODE)
    """For kinds that have no code of their own."""


class OutboxSettings(Section):
    max_backlog: int = Field(default=10_000, ge=1, le=100_000)
    """With this many results waiting for one destination, the cell takes no new part."""
    drain_s: float = Field(default=2, ge=0, le=60)
    """How long a daemon that is shutting down goes on delivering."""


class LinkSettings(Section):
    address: Address | None = None
    send_simulated: bool = False
    """Also pass on results that came from a simulated or replayed device."""


class Location(Section):
    line_no: _Number = 1
    stat_no: _Number = 1
    stat_idx: _Number = 1
    fu_no: int = Field(default=1, ge=0, le=9)
    work_pos: _Number = 1
    tool_pos: _Number = 1
    application: Text = "PLC"
    process_name: Text = "Defect_detection"
    process_no: int = Field(default=1, ge=0, le=2**31 - 1)


class ResultCodes(Section):
    ok: int = 1
    nok: int = 2
    review: int = 2
    error: int = 2

    @model_validator(mode="after")
    def _only_ok_passes(self) -> Self:
        if self.ok in (self.nok, self.review, self.error):
            raise ValueError(f"{self.ok} would pass a part that is not OK. Give it to `ok` alone")
        return self


class DataTypes(Section):
    text: int = 8
    integer: int = 3
    real: int = 4


class MesSettings(LinkSettings):
    queue: Name = "mes"
    """The name that its messages wait under in the outbox."""
    timeout_s: float = Field(default=5, gt=0, le=600)
    location: Location = Location()
    event_name: XmlName = "partProcessed"
    header: dict[XmlName, Text | None] = Field(default={}, max_length=50)
    res_head: dict[XmlName, Text | None] = Field(default={}, max_length=50)
    """Attributes to add or replace; an empty one is left out."""
    type_no: dict[Name, Text] = Field(default={}, max_length=200)
    """By recipe. The default is the recipe's name."""
    results: ResultCodes = ResultCodes()
    nio_bits: Literal["all", "worst"] = "all"
    data_types: DataTypes = DataTypes()
    omit_items: tuple[Literal["inspectedShare", "notInspected"], ...] = ()
    """For an MES that refuses items whose names it does not know."""
    max_defects: int = Field(default=100, ge=0, le=10_000)
    length_includes_prefix: bool = True
    accepted_codes: tuple[int, ...] = Field(default=(0, -2), min_length=1, max_length=50)
    retry_codes: tuple[int, ...] = Field(default=(), max_length=50)
    echoes_event_id: bool = True
    max_reply_bytes: int = Field(default=65_536, ge=256, le=1_000_000)

    @field_validator("queue")
    @classmethod
    def _not_the_brokers(cls, queue: str) -> str:
        if queue == MQTT_QUEUE:
            raise ValueError("is the broker's queue. Choose another name")
        return queue

    @field_validator("header", "res_head")
    @classmethod
    def _not_computed(cls, attributes: dict[str, str | None]) -> dict[str, str | None]:
        if fixed := sorted(attributes.keys() & {"eventId", "eventName", "result", "nioBits"}):
            raise ValueError(f"{fixed[0]} comes from each result. Remove it")
        return attributes


class MqttSettings(LinkSettings):
    topic_prefix: str = Field(
        default="inspection-cell", pattern=rf"^{_TOPIC_LEVEL}(/{_TOPIC_LEVEL}){{0,8}}$"
    )
    cell: str = Field(default_factory=socket.gethostname, pattern=rf"^{_TOPIC_LEVEL}$")
    """Unique among the broker's cells."""
    protocol: Literal["5", "3.1.1"] = "5"
    credentials_file: Path | None = None
    tls: bool = False
    ca_file: Path | None = None
    certificate_file: Path | None = None
    key_file: Path | None = None
    max_message_bytes: int | None = Field(default=None, ge=1000)
    """For a broker that does not announce its limit, and hangs up on a larger message."""
    keepalive_s: int = Field(default=15, ge=2, le=600)
    timeout_s: float = Field(default=10, gt=0, le=600)

    @field_validator("protocol", mode="before")
    @classmethod
    def _as_text(cls, protocol: object) -> str:
        return str(protocol)

    @model_validator(mode="after")
    def _tls_is_complete(self) -> Self:
        if (self.ca_file or self.certificate_file) and not self.tls:
            raise ValueError("certificates are used only with TLS. Add `tls: true`")
        if self.key_file and not self.certificate_file:
            raise ValueError("a key needs its certificate. Add `certificate_file`")
        return self


class PlcSettings(LinkSettings):
    allow: tuple[IPvAnyNetwork, ...] = Field(default=(), max_length=64)
    allow_reading: tuple[IPvAnyNetwork, ...] = Field(default=(), max_length=64)
    control: Literal["panel", "plc"] = "panel"
    """Who may reset and start. Either may always stop."""
    resets_after_people: bool = False
    """The PLC may also reset after a stop at the cell, an open door or an emergency stop."""
    watchdog_s: float = Field(default=2, ge=0.2, le=600)
    recipes: dict[Annotated[int, Field(ge=1, le=32767)], Name] = Field(default={}, max_length=1000)
    """By number. The default counts the cell's recipes from 1."""
    part_id_required: bool = False
    swap_text_bytes: bool = False

    @property
    def in_control(self) -> bool:
        return self.address is not None and self.control == "plc"

    @field_validator("allow", "allow_reading", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_not_open_to_all(self) -> Self:
        if self.address is None:
            if self.control == "plc":
                raise ValueError("a PLC that holds control must reach the cell. Add `address`")
            return self
        if not _names_one_interface(self.address.host):
            raise ValueError("address must name the IP address of this PC on the PLC's network")
        if not self.allow and (self.in_control or not self.allow_reading):
            raise ValueError("Modbus has no passwords. Add `allow`, with the PLC's IP address")
        if any(network.prefixlen == 0 for network in self.allow):
            raise ValueError("allow would let anyone command the cell. List the PLC's IP address")
        return self


class MetricsSettings(Section):
    address: Address | None = None


def _names_one_interface(host: str) -> bool:
    try:
        return not ip_address(host).is_unspecified
    except ValueError:
        return False
