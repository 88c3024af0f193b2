from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from drivers.device import Device


class Button(StrEnum):
    START = "start"
    STOP = "stop"
    RESET = "reset"


@dataclass(frozen=True)
class PanelInputs:
    presses: Mapping[Button, int]
    """Debounced presses since connecting, so that a short one between two reads is not missed."""
    held: frozenset[Button]
    door_closed: bool
    estop_released: bool
    part_present: bool | None
    """None where the cell has no part sensor."""
    part_lifted: bool = False
    """It left and came back since the last reading, which `part_present` need not show."""


@dataclass(frozen=True)
class PanelOutputs:
    """All off is the safe state."""

    green: bool = False
    amber: bool = False
    red: bool = False
    safe_to_load: bool = False


class Panel(Device, Protocol):
    async def read(self) -> PanelInputs:
        """A fresh reading."""

    async def set_outputs(self, outputs: PanelOutputs) -> None: ...

    async def set_lamps(self, lit: frozenset[str]) -> None:
        """Light these inspection lamps and no others, and return once they are steady."""
