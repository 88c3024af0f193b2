"""Tries a whole configuration and its devices without moving anything."""

import asyncio
import os
import shutil
import ssl
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cell.configuration.documents import ConfigError, Problem, load_document
from cell.configuration.schema import HostPort
from cell.configuration.settings import Settings, WebSettings
from cell.control.deadlines import deadline, faults_of
from cell.control.devices import Devices
from cell.control.faults import EMERGENCY_STOP, Fault, FaultError
from cell.control.inspection import KILL_MARGIN_S
from cell.control.motion import Motion
from cell.control.provenance import admit, must_qualify
from cell.control.way_back import way_back
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import Configuration, load_configuration
from cell.daemon.device_factory import DeviceSet
from cell.daemon.inference import ChildInference
from cell.daemon.path_check import path_problem, path_statement, recipes_with_paths
from cell.line.listener import bind
from cell.qualification.ledger import History, Ledger
from cell.records import lock
from cell.records.database import has_database
from cell.records.errors import CHECK_DISK, FREE_SPACE, StorageError, storage_errors
from cell.records.reader import Records
from drivers.device import DeviceError, DeviceInfo


@dataclass(frozen=True)
class CheckResult:
    check: str
    ok: bool
    detail: str


async def check_cell(path: Path, overrides: Iterable[str]) -> list[CheckResult]:
    """Goes on past each problem, as far as what is left allows."""
    overrides, configuration = list(overrides), None
    try:
        configuration = load_configuration(path, overrides)
        results = [
            CheckResult("configuration", True, f"recipes: {', '.join(configuration.recipes)}")
        ]
    except ConfigError as error:
        results = [CheckResult("configuration", False, str(problem)) for problem in error.problems]
    try:
        settings = load_document(path, Settings, overrides)
        devices = DeviceSet(settings, configuration.calibration if configuration else None).devices
    except (ConfigError, DeviceError):
        return results  # Loading the configuration has reported these.
    results += [*_paths(configuration), *_floors(configuration)] if configuration else ()
    return results + await _Checkup(devices, configuration).run()


def _paths(configuration: Configuration) -> Iterator[CheckResult]:
    """An obstacle may have been declared, or the table moved, since a recipe was planned."""
    for file, recipe in recipes_with_paths(configuration):
        if problem := path_problem(configuration, file, recipe):
            yield CheckResult("path", False, str(problem))
        else:
            yield CheckResult("path", True, path_statement(configuration, file, recipe))


def _floors(configuration: Configuration) -> Iterator[CheckResult]:
    for recipe in configuration.recipes.values():
        floors = {face.floors.by_width() for face in recipe.faces() if recipe.measures_relief}
        for words in sorted(floors):
            yield CheckResult("gauge", True, f"recipe {recipe.name} finds relief from {words} wide")


class _Checkup:
    def __init__(self, devices: Devices, configuration: Configuration | None) -> None:
        self._devices, self._settings = devices, devices.settings
        self._configuration = configuration
        self._infos: dict[str, DeviceInfo] = {}

    async def run(self) -> list[CheckResult]:
        folder = self._settings.storage.data_dir.resolve()
        with ExitStack() as held:
            try:
                with storage_errors(f"open the data folder {folder}"):
                    if folder.is_dir() and os.access(folder, os.W_OK):
                        held.enter_context(lock.exclusive(folder))
            except StorageError as error:
                # Connecting would take the devices from under a running daemon.
                return [CheckResult("storage", False, f"{error}. The devices were not checked")]
            try:
                held.enter_context(claim_devices(self._settings))
            except DeviceError as error:
                return [CheckResult(error.device, False, f"{error}. The devices were not checked")]
            results = await _try("storage", self._storage(folder))
            results += _listening_problems(self._settings)
            try:
                results += await self._try_devices()
            finally:
                closed = await _try("closing", self._devices.close())
            return results + [result for result in closed if not result.ok]

    async def _try_devices(self) -> list[CheckResult]:
        attempts = [_try(role, self._connect(role)) for role in self._devices.roles]
        if self._configuration:
            attempts.append(_try("models", self._models(self._configuration)))
        results = [result for found in await asyncio.gather(*attempts) for result in found]
        missing = set(self._devices.roles) - set(self._infos)
        if "panel" in self._infos:
            results += await _try("interlocks", self._interlocks())
        if self._configuration and not missing:
            results += await _try("provenance", self._provenance(self._configuration))
            if self._devices.arm or self._devices.turntable:
                results += await _try("position", self._position(self._configuration))
        if self._configuration and "camera" in self._infos:
            results += self._qualifications(self._configuration)
        return results

    def _qualifications(self, configuration: Configuration) -> Iterator[CheckResult]:
        """A reference check that is merely due is no problem: the daemon asks for it."""
        camera, production = self._infos["camera"].provenance, self._settings.production
        if not must_qualify(camera, production.rehearse_qualification):
            return
        for name, bundle in configuration.bundles.items():
            try:
                history = _history(self._settings.storage.data_dir, name)
            except StorageError as error:
                yield CheckResult("qualification", False, str(error))
                return
            found = configuration.permit(configuration.recipes[name], bundle, history, camera)
            failed_check = history.check and not history.check.passed and found.unchecked
            lack = found.unqualified or failed_check
            if lack and found.override:
                until = f"{found.override.until:%Y-%m-%d %H:%M}"
                yield CheckResult(
                    "qualification", True, f"{lack}, which is overridden until {until}"
                )
            elif lack:
                command = found.qualify_command if found.unqualified else "cell reference"
                yield CheckResult("qualification", False, f"{lack}. Run `{command}`")
            else:
                due = f". {found.unchecked}" if found.unchecked else ""
                yield CheckResult("qualification", True, f"recipe {name} is qualified{due}")

    async def _storage(self, folder: Path) -> str:
        existing = next(place for place in (folder, *folder.parents) if place.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise StorageError(f"{existing} is not a folder that can be written to", CHECK_DISK)
        free_mb = shutil.disk_usage(existing).free / 1e6
        if free_mb < self._settings.storage.min_free_mb:
            raise StorageError(f"{folder} has only {free_mb:.0f} MB free", FREE_SPACE)
        if (archive := self._settings.retention.archive_dir) and not archive.is_dir():
            raise StorageError(f"The archive {archive} is missing", "Mount or create that folder")
        return f"{folder}, {free_mb / 1000:.1f} GB free"

    async def _connect(self, role: str) -> str:
        info = self._infos[role] = await self._devices.connect(role)
        return f"{info.model}, {info.serial}"

    async def _models(self, configuration: Configuration) -> str:
        settings = self._settings.inference
        for name in configuration.recipes.keys() - configuration.bundles.keys():
            problem = f"Recipe {name} has no bundle that fits it"
            raise FaultError(Fault("inference", problem, "Make one on the station's Models page"))
        inference = ChildInference(configuration.recipes, configuration.calibration, settings)
        try:
            async with deadline("inference", "load", settings.start_timeout_s + KILL_MARGIN_S):
                await inference.start()
        finally:
            await inference.close()
        return "loaded, and their known input gives its known output"

    async def _interlocks(self) -> str:
        assert self._devices.panel is not None
        assert self._settings.panel is not None
        async with deadline("panel", "report its inputs", self._settings.panel.timeout_s):
            inputs = await self._devices.panel.read()
        faults = [
            Fault("panel", f"The {button} button is held", "Release it, or check its wiring")
            for button in sorted(inputs.held)
        ]
        if not inputs.estop_released:
            faults.append(EMERGENCY_STOP)
        if faults:
            raise ExceptionGroup("panel", [FaultError(fault) for fault in faults])
        return f"emergency stop released, door {'closed' if inputs.door_closed else 'open'}"

    async def _provenance(self, configuration: Configuration) -> str:
        return f"results will be marked {admit(self._infos, configuration.simulated_models)}"

    async def _position(self, configuration: Configuration) -> str:
        motion, recipes = Motion(self._devices), list(configuration.recipes.values())
        states = await motion.measure_still()
        if motion.is_at(states, recipes[0].load_pose):
            return "at the load pose"
        paths = [(recipe, side) for recipe in recipes for side in recipe.sides]
        way_back(states.position, paths, self._settings)
        return "on the path; the first start will return slowly to the load pose"


def _history(data_dir: Path, recipe: str) -> History:
    if not has_database(data_dir):
        return History()
    with Records.open(data_dir) as records:
        return Ledger(records).history(recipe)


def _listening_problems(settings: Settings) -> Iterator[CheckResult]:
    """What would end the daemon as it starts its servers."""
    for section in ("plc", "opcua", "metrics", *(["web"] if settings.web.enabled else [])):
        try:
            if address := getattr(settings, section).address:
                bind(section, address).close()
            if section == "web":
                check_certificate(settings.web)
                if port := settings.web.screen_port:
                    bind(section, HostPort("127.0.0.1", port), "screen_port").close()
        except ConfigError as error:
            yield from (CheckResult(section, False, str(problem)) for problem in error.problems)


def check_certificate(settings: WebSettings) -> None:
    if settings.tls_certificate is None:
        return
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        message = (
            f"cannot load it with web.tls_key ({error.strerror}). "
            "Name a PEM certificate and its unencrypted key, which this user may read"
        )
        raise ConfigError(Problem("", ("web", "tls_certificate"), message)) from None


async def _try(check: str, attempt: Awaitable[str | None]) -> list[CheckResult]:
    try:
        return [CheckResult(check, True, await attempt or "")]
    except Exception as error:
        return [CheckResult(check, False, str(fault)) for fault in faults_of(error)]
