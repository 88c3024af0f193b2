"""One run of `cell hil`, from its settings to its reports."""

import os
import signal
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from cell.configuration.documents import ConfigError, Document, load_document, suggest
from cell.configuration.needs import unmet_needs
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import Configuration, load_configuration
from cell.daemon.device_factory import DeviceSet
from cell.records import lock
from cell.records.database import local_time
from cell.reports.html import templates
from cell.simulation.console import Console, send
from drivers.device import Provenance
from hil_tests.bench import Bench, ConsoleTechnician, HardwareResult, ResultStatus, Technician
from hil_tests.moving import require_clear_moves
from hil_tests.plugin import DEVICES, DeviceLoop, Job, JobError, Plugin, device_loop

_HTML = "report.html"
PASSED, FAILED, INCOMPLETE = "PASSED", "FAILED", "INCOMPLETE"
_SUITE = Path(__file__).parent
_JUNIT = "junit.xml"
# The suite runs alike from any folder, whatever pytest settings and plugins are about.
_PYTEST_OPTIONS = (
    *("-c", os.devnull, f"--rootdir={_SUITE}", "--noconftest", "--disable-plugin-autoload"),
    *("-p", "no:terminal", "-p", "no:cacheprovider", "--capture=no", "--assert=plain"),
    *("--import-mode=importlib", "-o", "junit_suite_name=inspection-cell"),
)


@dataclass(frozen=True)
class HardwareRun:
    job: Job
    started: datetime
    bench: Bench
    results: list[HardwareResult]
    page: Path

    @property
    def counts(self) -> Counter[ResultStatus]:
        return Counter(result.outcome for result in self.results)

    @property
    def conclusion(self) -> str:
        if self.counts[ResultStatus.FAILED]:
            return FAILED
        complete = self.counts[ResultStatus.PASSED] and not self.counts[ResultStatus.NOT_RUN]
        return PASSED if complete else INCOMPLETE

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{self.counts[it]} {it}" for it in ResultStatus if self.counts[it])
        selection = ", ".join(self.job.devices + self.job.only)
        return f"{counts} (only: {selection})" if selection else counts

    @property
    def simulated(self) -> bool:
        return any(info.provenance is not Provenance.REAL for info in self.bench.infos.values())

    @property
    def suggestions(self) -> str:
        """As lines for the settings file."""
        sections: dict[str, list[str]] = {}
        for result in self.results:
            for setting, value in result.suggestions.items():
                section, key = setting.split(".")
                now = getattr(getattr(self.bench.settings, section), key)
                sections.setdefault(section, []).append(f"  {f'{key}: {value:g}':28}# now {now:g}")
        return "\n".join(line for name, lines in sections.items() for line in (f"{name}:", *lines))


def run_job(
    job: Job, person: Technician, announce: Callable[[HardwareResult], None]
) -> HardwareRun:
    """The `person` is asked unless the cell is simulated or emulated. Writes both reports."""
    if sys.flags.optimize:
        raise JobError("Python's -O switches the tests' assertions off. Unset PYTHONOPTIMIZE")
    settings = load_document(job.config, Settings, job.overrides)
    recipe, device_set = recipe_to_test(job, settings), DeviceSet(settings)
    _check_selection(job, device_set)
    started = local_time()
    folder = (job.out or Path(f"hil-{started:%Y%m%d-%H%M%S}")).resolve()
    with _alone(settings), device_loop() as loop:
        technician = _console_technician(job, device_set, loop) or person
        _make_folder(folder)
        bench = Bench(
            device_set,
            recipe,
            technician,
            partial(inspecting_configuration, job, folder / "inspections"),
        )
        plugin = Plugin(job, bench, loop, announce)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        os.environ.pop("PYTEST_ADDOPTS", None)
        try:
            pytest.main([str(_SUITE), *_PYTEST_OPTIONS, f"--junitxml={folder / _JUNIT}"], [plugin])
        finally:
            with suppress(ExceptionGroup):  # Whatever cannot be reached has failed its test.
                loop.run(bench.release())
    if plugin.broken or not plugin.results:
        (folder / _JUNIT).unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
        raise JobError("\n".join(plugin.broken) or "No test's name contains what --only says")
    run = HardwareRun(job, started, bench, [*plugin.results.values()], folder / _HTML)
    template = templates(_SUITE).get_template(_HTML)
    run.page.write_text(template.render(run=run, host=socket.gethostname()), "utf-8", "replace")
    return run


def inspecting_configuration(job: Job, data_dir: Path) -> Configuration:
    """With the bundles that production's data folder has activated, but storing elsewhere."""
    configuration = load_configuration(job.config, job.overrides)
    settings = load_document(job.config, Settings, [*job.overrides, f"storage.data_dir={data_dir}"])
    return replace(configuration, settings=settings, activations={})


def recipe_to_test(job: Job, settings: Settings) -> Recipe:
    names = []
    for path in settings.recipes:
        document = Document(path)
        recipe = document.validate(Recipe)
        names.append(recipe.name)
        if job.recipe in (None, recipe.name):
            if unmet := [document.problem(*need) for need in unmet_needs(recipe, settings)]:
                raise ConfigError(*unmet)
            if job.may_move:
                require_clear_moves(recipe, path, settings)
            return recipe
    raise JobError(f"No recipe is named {job.recipe}. {suggest(job.recipe, names)}")


def _check_selection(job: Job, device_set: DeviceSet) -> None:
    if device_set.replay:
        raise JobError("These settings replay photographs, so there is no hardware to test")
    present = [name for name in DEVICES if name in (*device_set.devices.roles, "parts")]
    for name in job.devices:
        if name.lower() not in present:
            raise JobError(f"This cell has no device {name!r}. {suggest(name, present)}")


@contextmanager
def _alone(settings: Settings) -> Iterator[None]:
    with ExitStack() as held:
        held.enter_context(claim_devices(settings))
        # Never created here: a lock that belongs to another user would keep the daemon out.
        if os.access(settings.storage.data_dir / lock.FILE_NAME, os.R_OK | os.W_OK):
            held.enter_context(lock.exclusive(settings.storage.data_dir))
        yield


def _console_technician(job: Job, device_set: DeviceSet, loop: DeviceLoop) -> Technician | None:
    settings = device_set.devices.settings
    drivers = {getattr(settings, role).driver for role in device_set.devices.roles}
    if device_set.simulation and drivers == {"simulated"}:
        return ConsoleTechnician(Console(device_set.simulation).do)
    if not job.emulated:
        return None
    folder = job.config.resolve().parent
    try:
        loop.run(send(folder, "look"))
    except OSError:
        raise JobError(f"--emulated needs `cell emulate --dir {folder}` to be running") from None
    return ConsoleTechnician(partial(send, folder))


def _make_folder(folder: Path) -> None:
    if any((folder / name).exists() for name in (_JUNIT, _HTML)):
        raise JobError(f"{folder} already holds a report. Choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobError(f"Cannot create {folder}: {error.strerror}. Choose another --out") from None
    if not os.access(folder, os.W_OK):
        raise JobError(f"Cannot write in {folder}. Choose another --out")
