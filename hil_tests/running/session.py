"""One run of `cell hil`, from its settings to its reports."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from cell.configuration.documents import Document, load_document
from cell.configuration.needs import unmet_needs
from cell.configuration.problems import ConfigError, suggest
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import Configuration, load_configuration
from cell.daemon.device_factory import DeviceSet
from cell.records import lock
from cell.simulation.console import Console, send
from hil_tests.bench.bench import Bench
from hil_tests.bench.technician import Automaton, Person, Technician
from hil_tests.running import report
from hil_tests.running.clearance import require_clear_moves
from hil_tests.running.job import DEVICES, Job, JobError
from hil_tests.running.plugin import DeviceLoop, Plugin, device_loop

_SUITE = Path(__file__).parents[1]
_JUNIT = "junit.xml"
# The suite runs alike from any folder, whatever pytest settings and plugins are about.
_PYTEST_OPTIONS = (
    *("-c", os.devnull, f"--rootdir={_SUITE}", "--noconftest", "--disable-plugin-autoload"),
    *("-p", "no:terminal", "-p", "no:cacheprovider", "--capture=no", "--assert=plain"),
    *("--import-mode=importlib", "-o", "junit_suite_name=inspection-cell"),
)


def run_job(job: Job) -> bool:
    """Whether every test that applies has passed."""
    if sys.flags.optimize:
        raise JobError("Python's -O switches the tests' assertions off. Unset PYTHONOPTIMIZE")
    settings = load_document(job.config, Settings, job.overrides)
    recipe, rig = _recipe(job, settings), DeviceSet(settings)
    _check_selection(job, rig)
    started = datetime.now().astimezone()
    folder = (job.out or Path(f"hil-{started:%Y%m%d-%H%M%S}")).resolve()
    with _alone(settings), device_loop() as loop:
        technician = _technician(job, rig, loop)
        _make_folder(folder)
        bench = Bench(
            rig, recipe, technician, partial(_for_inspecting, job, folder / "inspections")
        )
        plugin = Plugin(job, bench, loop, partial(report.announce, as_json=job.as_json))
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
    run = report.Run(job, started, bench, [*plugin.results.values()])
    report.conclude(run, folder, job.as_json)
    return run.verdict == report.PASSED


def _for_inspecting(job: Job, data_dir: Path) -> Configuration:
    """With the bundles that production's data folder has activated, but storing elsewhere."""
    configuration = load_configuration(job.config, job.overrides)
    settings = load_document(job.config, Settings, [*job.overrides, f"storage.data_dir={data_dir}"])
    return replace(configuration, settings=settings, activations={})


def _recipe(job: Job, settings: Settings) -> Recipe:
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


def _check_selection(job: Job, rig: DeviceSet) -> None:
    if rig.replay:
        raise JobError("These settings replay photographs, so there is no hardware to test")
    present = [name for name in DEVICES if name in (*rig.devices.roles, "parts")]
    for name in job.devices:
        if name.lower() not in present:
            raise JobError(f"This cell has no device {name!r}. {suggest(name, present)}")


@contextmanager
def _alone(settings: Settings) -> Iterator[None]:
    with ExitStack() as held:
        held.enter_context(claim_devices(settings))
        # Never created here: a lock that belongs to another user would keep the daemon out.
        if os.access(settings.storage.data_dir / "daemon.lock", os.R_OK | os.W_OK):
            held.enter_context(lock.exclusive(settings.storage.data_dir))
        yield


def _technician(job: Job, rig: DeviceSet, loop: DeviceLoop) -> Technician:
    settings = rig.devices.settings
    drivers = {getattr(settings, role).driver for role in rig.devices.roles}
    if rig.simulation and drivers == {"simulated"}:
        return Automaton(Console(rig.simulation).do)
    if not job.emulated:
        return Person()
    folder = job.config.resolve().parent
    try:
        loop.run(send(folder, "look"))
    except OSError:
        raise JobError(f"--emulated needs `cell emulate --dir {folder}` to be running") from None
    return Automaton(partial(send, folder))


def _make_folder(folder: Path) -> None:
    if any((folder / name).exists() for name in (_JUNIT, report.HTML)):
        raise JobError(f"{folder} already holds a report. Choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobError(f"Cannot create {folder}: {error.strerror}. Choose another --out") from None
    if not os.access(folder, os.W_OK):
        raise JobError(f"Cannot write in {folder}. Choose another --out")
