"""What the commands share that run parts outside production, or change what production may do."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from cell.cli.output import refuse, refusing, tell
from cell.cli.serving import loader_of
from cell.cli.step_report import FAILED
from cell.cli.verdict_text import explanation, printable, share_text
from cell.configuration.problems import ConfigError, suggest
from cell.configuration.recipe import Recipe
from cell.configuration.settings import Settings
from cell.control.faults import FaultError
from cell.control.status import Status
from cell.daemon import keyboard
from cell.daemon.claims import claim_devices
from cell.daemon.configuration import Configuration, load_configuration
from cell.daemon.daemon import Companion, Daemon
from cell.daemon.inference import Serve
from cell.daemon.logs import configure_logs
from cell.daemon.spool import spooled_streams
from cell.daemon.storage import open_store
from cell.daemon.trial import Trial
from cell.daemon.trial_daemon import open_trial_daemon
from cell.inspection.compatibility import mismatches
from cell.qualification.activation import Activations
from cell.qualification.ledger import Ledger
from cell.records.database import has_database
from cell.records.errors import StorageError
from cell.records.purpose import Purpose, require_purpose
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.store import Store
from cell.simulation.demo.operator import Operator
from cell.simulation.known_parts import known_part
from drivers.device import DeviceError
from models.data.images import DataError
from models.runtime.bundle import Bundle, BundleError


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    with refusing(ConfigError, StorageError, DeviceError, BundleError, DataError):
        try:
            yield
        except OSError as error:
            refuse(printable(f"{error.filename}: {error.strerror}"))


def chosen_recipe(
    config: Path, overrides: Iterable[str] | None, name: str | None
) -> tuple[Configuration, Recipe]:
    """No bundle is opened, so none need exist yet."""
    configuration = load_configuration(config, overrides or (), with_bundles=False)
    recipes = configuration.recipes
    if name is None and len(recipes) > 1:
        refuse(f"name one of the cell's recipes with --recipe: {', '.join(recipes)}")
    name = name or next(iter(recipes))
    if name not in recipes:
        refuse(printable(f"no recipe is named {name}. {suggest(name, list(recipes))}"))
    return configuration, recipes[name]


def bundle_of(configuration: Configuration, recipe: Recipe, candidate: Path | None) -> Bundle:
    """The candidate, or else the one that production would use."""
    settings = configuration.settings
    folder = candidate or settings.inference.models
    bundle = Bundle.open(folder or Activations(settings.storage.data_dir).models_of(recipe))
    if problems := mismatches(recipe, configuration.calibration, bundle.manifest):
        raise BundleError(problems[0])
    return bundle


def judging(configuration: Configuration, recipe: Recipe, bundle: Bundle) -> Configuration:
    return replace(configuration, bundles={recipe.name: bundle})


@contextmanager
def ledger_beside_daemon(settings: Settings, writable: bool = True) -> Iterator[Ledger]:
    data_dir = settings.storage.data_dir
    require_purpose(data_dir, Purpose.PRODUCTION)
    if not has_database(data_dir):
        open_store(settings, data_dir, Purpose.PRODUCTION).close()
    with Records.open(data_dir, writable=writable) as records:
        yield Ledger(records)


@contextmanager
def cell_to_ourselves(settings: Settings) -> Iterator[Ledger]:
    configure_logs("warning")
    try:
        store = open_store(settings, settings.storage.data_dir, Purpose.PRODUCTION)
    except StorageError as error:
        in_use = "in use" in error.problem
        remedy = "Stop it first: it holds the devices" if in_use else error.remedy
        raise StorageError(error.problem, remedy) from None
    with store, claim_devices(settings):
        yield Ledger(store.records)


def run_trial(
    configuration: Configuration,
    store: Store,
    trial: Trial,
    serve: Serve | None = None,
    describe: Callable[[Record], str] | None = None,
) -> None:
    """Returns once every part has been run. Otherwise the command ends with status 1."""

    def report(record: Record) -> None:
        outcome = (describe or _verdict)(record)
        tell(printable(f"[{len(trial.records)}/{len(trial.part_ids)}] {record.part_id}: {outcome}"))

    if trial.done:
        return
    with spooled_streams(), open_trial_daemon(configuration, store, trial, report, serve) as daemon:
        try:
            asyncio.run(
                daemon.serve(_attendants(daemon, trial, bool(configuration.bundles)), services=())
            )
        except FaultError as error:
            tell(f"error: {printable(str(error.fault))}")
    if not trial.done:
        tell(f"The {trial.name} is unfinished. Run the same command again.")
        raise typer.Exit(FAILED)


def _verdict(record: Record) -> str:
    why = explanation(replace(record.outcome, verdict=record.judged))
    return "  ".join(
        filter(None, [record.judged, share_text(record.inspected, record.judged), why])
    )


def _attendants(daemon: Daemon, trial: Trial, judged: bool) -> list[Companion]:
    """A simulated operator works a simulated panel only if nothing real can move."""
    cell, devices, feed = daemon.rig.simulation, daemon.rig.devices, daemon.sequencer.status
    loader = loader_of(daemon)
    if cell and loader:
        loader.varies_placement = judged
        for part_id in filter(None, dict.fromkeys(trial.part_ids)):
            known_part(cell, part_id)
    moving_or_pressed = {devices.arm, devices.turntable, devices.panel} - {None}
    if daemon.rig.replay and not moving_or_pressed:
        return [Operator(daemon, None, None, supervised=False).work]
    if cell and loader and moving_or_pressed <= {cell.arm, cell.turntable, cell.panel}:
        return [Operator(daemon, loader, None, supervised=False).work]
    said = ""

    def instruct(status: Status) -> None:
        nonlocal said
        if status.at_rest and (line := status.notice or status.instruction) != said:
            tell(printable(said := line))

    feed.subscribe(instruct)
    if loader:
        feed.subscribe(loader.serve)
    if devices.panel is None and keyboard.has_terminal():
        tell(f"Keys: {keyboard.KEYS}")
        return [partial(keyboard.take_keys, daemon.sequencer)]
    if devices.panel is None:
        return [partial(keyboard.take_lines, daemon.sequencer, last=True)]
    return []
