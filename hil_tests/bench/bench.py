"""The cell under test. Devices are connected when a test first needs them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.deadlines import attempt_all
from cell.daemon.configuration import Configuration
from cell.daemon.device_factory import DeviceSet
from drivers.device import DeviceError, DeviceInfo, Provenance
from drivers.panel.interface import PanelInputs
from hil_tests.bench.results import Measurement, NotApplicable, Result
from hil_tests.bench.technician import NotRun, Technician


class Bench:
    def __init__(
        self,
        rig: DeviceSet,
        recipe: Recipe,
        technician: Technician,
        load_for_inspecting: Callable[[], Configuration],
    ) -> None:
        """The models are loaded only to inspect, so hardware can be tested before any exist."""
        self.rig, self.devices, self.settings = rig, rig.devices, rig.devices.settings
        self.recipe, self.technician = recipe, technician
        self.load_for_inspecting = load_for_inspecting
        self.limits = self.settings.hardware_tests
        self.infos: dict[str, DeviceInfo] = {}
        self.result = Result("", "")
        """Of the test that is running."""
        self._connected: set[str] = set()
        self._confirmed: str | None = None
        self._declined: set[str] = set()
        self.panel_when_confirmed = PanelInputs({}, frozenset(), True, True, None)
        """A later press of stop takes the confirmation back."""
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

    async def confirm(self, motion: str) -> bool:
        """Raises NotRun if declined. Returns False if an earlier confirmation still stands."""
        if motion == self._confirmed:
            return False
        self._confirmed = None
        if motion in self._declined or not await self.technician.confirm(motion):
            self._declined.add(motion)
            raise NotRun("the motion was not confirmed")
        self._confirmed = motion
        return True

    def withdraw_confirmation(self) -> None:
        self._confirmed = None

    async def act(self, instruction: str, command: str = "look") -> None:
        """Someone may now be in the cell, so any motion must be confirmed again."""
        self.withdraw_confirmation()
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
        self.withdraw_confirmation()
        self._connected.clear()
        await self.devices.close()

    def measured(self, name: str, value: float, unit: str, limit: str) -> None:
        """`limit` names a setting, in `hardware_tests` by default. Exceeding it fails the test."""
        limit = limit if "." in limit else f"hardware_tests.{limit}"
        section, key = limit.split(".")
        at_most = getattr(getattr(self.settings, section), key, 0)
        self.result.measurements.append(Measurement(name, float(value), unit, at_most, limit))

    def suggest(self, setting: str, value: float) -> None:
        section, key = setting.split(".")
        if hasattr(getattr(self.settings, section), key):
            self.result.suggestions[setting] = round(value, 2)

    async def _close(self, role: str) -> None:
        self._connected.discard(role)
        await getattr(self.devices, role).close()
