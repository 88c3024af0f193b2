"""A daemon that runs one trial and ends. It has no link to the line, and serves no page."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from cell.configuration.line import MesSettings, MetricsSettings, MqttSettings, PlcSettings
from cell.configuration.settings import Settings
from cell.control.lamp_check import LampHistory
from cell.control.sequencer import Sequencer
from cell.daemon.configuration import Configuration
from cell.daemon.daemon import Daemon
from cell.daemon.device_factory import DeviceSet
from cell.daemon.inference import ChildInference, Serve
from cell.daemon.path_check import clear_paths
from cell.daemon.storage import ThreadedStorage, open_store
from cell.daemon.trial import Trial, TrialStorage
from cell.daemon.upkeep import Sweeper
from cell.line.line import Line
from cell.line.setup import LineSetup
from cell.records.purpose import TRIALS, Purpose
from cell.records.record import Record
from cell.records.store import Store

_NO_LINE = {
    "mes": MesSettings(),
    "mqtt": MqttSettings(),
    "plc": PlcSettings(),
    "metrics": MetricsSettings(),
}


@contextmanager
def open_trials(settings: Settings) -> Iterator[Store]:
    with (
        open_store(settings, settings.storage.data_dir / TRIALS, Purpose.TRIALS) as store,
        Sweeper(store),
    ):
        yield store


@contextmanager
def open_trial_daemon(
    configuration: Configuration,
    store: Store,
    trial: Trial,
    on_run: Callable[[Record], None],
    serve: Serve | None = None,
) -> Iterator[Daemon]:
    """Serve it with no services. The other recipes are there for their ways back."""
    settings = configuration.settings.model_copy(update=_NO_LINE)
    paths = clear_paths(configuration)
    name, calibration = trial.recipe, configuration.calibration
    setup = store.keep(configuration.recipes[name], calibration, configuration.bundles.get(name))
    rig = DeviceSet(settings, calibration)
    inference = ChildInference({name: setup.recipe}, calibration, settings.inference, serve)

    async def after_run(record: Record | None) -> None:
        if record:
            on_run(record)
        sequencer.status.update(wanted_part=trial.wanted)
        if trial.done:
            sequencer.shut_down("the last part has been run")

    with closing(ThreadedStorage(store, {name: setup})) as threaded:
        storage = TrialStorage(threaded, None, after_run)
        storage.trial = trial
        recipes = {name: setup.recipe} | dict(configuration.recipes)
        sequencer = Sequencer(
            rig.devices,
            inference,
            storage,
            recipes,
            configuration.simulated_models,
            paths,
            LampHistory(settings),
        )
        sequencer.start_guards.append(lambda: trial.refusal(sequencer.status.current))
        sequencer.status.update(wanted_part=trial.wanted)
        yield Daemon(rig, store, sequencer, Line(settings, LineSetup(), store.outbox))
