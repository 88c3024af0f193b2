"""The cell under test, the technician at it, and what each test finds."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Protocol

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.attended import Confirmation
from cell.control.deadlines import attempt_all
from cell.daemon.configuration import Configuration
from cell.daemon.device_factory import DeviceSet
from cell.reports.criteria import Criterion
from cell.simulation.console import Reply
from drivers.device import DeviceError, DeviceInfo, Provenance


class ResultStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"
    NOT_APPLICABLE = "not applicable"


class NotApplicable(Exception):
    """This cell lacks what the test is about."""


@dataclass
class HardwareResult:
    device: str
    test: str
    outcome: ResultStatus = ResultStatus.NOT_RUN
    message: str = "the run ended first"
    measurements: list[Criterion] = field(default_factory=list)
    suggestions: dict[str, float] = field(default_factory=dict)
    """By setting, as `section.key`."""
    duration_s: float = 0


class Technician(Protocol):
    """Who acts at the cell. Each instruction comes with the console `command` that does it."""

    present: bool

    async def confirm(self, motion: str) -> None:
        """Raises UnconfirmedError on a no. Any question raises it if nobody answers."""

    async def act(self, instruction: str, command: str = "look") -> None:
        """Returns once it has been done."""

    async def cue(self, instruction: str, command: str) -> None:
        """For what must be done at once. The devices show when it has been."""

    async def lit(self, names: Collection[str]) -> frozenset[str]: ...

    async def label(self) -> str:
        """The text of a barcode that is at hand."""


class ConsoleTechnician:
    """Follows the instructions on a simulated or emulated cell, through its console."""

    present = False

    def __init__(self, do: Callable[[str], Awaitable[Reply]]) -> None:
        self._do = do
        self._numbers = itertools.count(1)

    async def confirm(self, motion: str) -> None:
        """Nothing real is there to move: `Bench.admit` sees to that."""

    async def act(self, instruction: str, command: str = "look") -> None:
        reply = await self._do(command)
        assert "error" not in reply, reply["error"]

    async def cue(self, instruction: str, command: str) -> None:
        await self.act(instruction, command)

    async def lit(self, names: Collection[str]) -> frozenset[str]:
        return frozenset((await self._do("look"))["lit"])

    async def label(self) -> str:
        return f"HIL-{next(self._numbers)}"


class Bench:
    """Devices are connected when a test first needs them."""

    def __init__(
        self,
        device_set: DeviceSet,
        recipe: Recipe,
        technician: Technician,
        load_for_inspecting: Callable[[], Configuration],
    ) -> None:
        """The models are loaded only to inspect, so hardware can be tested before any exist."""
        self.device_set, self.devices = device_set, device_set.devices
        self.settings = self.devices.settings
        self.recipe, self.technician = recipe, technician
        self.load_for_inspecting = load_for_inspecting
        self.limits = self.settings.hardware_tests
        self.infos: dict[str, DeviceInfo] = {}
        self.result = HardwareResult("", "")
        """Of the test that is running."""
        self._connected: set[str] = set()
        self.confirmation = Confirmation(technician.confirm, "Run the test again")
        self.part: str | None = None
        """The sort of part on the table, if known."""

    async def device(self, role: str) -> Any:
        if role not in self.devices.roles:
            raise NotApplicable(f"the cell has no {role}")
        if role not in self._connected:
            self.admit(role, await self.devices.connect(role))
            self._connected.add(role)
        return getattr(self.devices, role)

    def admit(self, role: str, info: DeviceInfo) -> None:
        self.infos[role] = info
        if info.provenance is Provenance.REAL and not self.technician.present:
            raise DeviceError(role, "is real", "Leave out --emulated, and stand at the cell")

    async def connect(self, *roles: str) -> None:
        """Those of them that the cell has."""
        await attempt_all(self.device(role) for role in roles if role in self.devices.roles)

    @asynccontextmanager
    async def adjusted(self, role: str, **changes: object) -> AsyncIterator[Any]:
        """The device without the settings that would hide what is being measured."""
        section = getattr(self.settings, role)
        changes = {key: new for key, new in changes.items() if getattr(section, key, new) != new}
        if not changes:
            yield await self.device(role)
            return
        settings: Settings = self.settings.model_copy(
            update={role: section.model_copy(update=changes)}
        )
        usual = self.devices
        await self._close(role)
        substitute = getattr(DeviceSet(settings).devices, role)
        self.devices = replace(usual, settings=settings, **{role: substitute})
        try:
            yield await self.device(role)
        finally:
            await self._close(role)
            self.devices = usual

    async def act(self, instruction: str, command: str = "look") -> None:
        """Someone may now be in the cell, so any motion must be confirmed again."""
        self.confirmation.withdraw()
        await self.technician.act(instruction, command)

    async def load(self, sort: str = "good") -> None:
        if self.part != sort:
            instruction = f"Load a known {sort} {self.recipe.name} part, and close the door"
            await self.act(instruction, f"load {sort}")
            self.part = sort

    def reconnect_later(self, *roles: str) -> None:
        self._connected -= set(roles)

    async def release(self) -> None:
        """Stop everything and switch it off. The next test starts afresh."""
        self.confirmation.withdraw()
        self._connected.clear()
        await self.devices.close()

    def measured(self, name: str, value: float, unit: str, limit: str) -> None:
        """`limit` names a setting, in `hardware_tests` by default. Exceeding it fails the test."""
        limit = limit if "." in limit else f"hardware_tests.{limit}"
        section, key = limit.split(".")
        at_most = getattr(getattr(self.settings, section), key, 0)
        self.result.measurements.append(
            Criterion(name, float(value), unit, most=at_most, limit_from=limit)
        )

    def suggest(self, setting: str, value: float) -> None:
        section, key = setting.split(".")
        if hasattr(getattr(self.settings, section), key):
            self.result.suggestions[setting] = round(value, 2)

    async def _close(self, role: str) -> None:
        self._connected.discard(role)
        await getattr(self.devices, role).close()
