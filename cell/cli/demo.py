"""`cell demo`: the daemon, with a simulated operator."""

import sys
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell import EXAMPLES
from cell.cli.options import (
    DEFAULT_DATA_DIR,
    DataDirOption,
    DemoModelsOption,
    JsonOption,
    SeedOption,
    SetOption,
)
from cell.cli.output import (
    refuse,
    refusing_bad_files,
    refusing_bad_input,
    tell,
    tell_printable,
)

if TYPE_CHECKING:
    from cell.daemon.daemon import Daemon
    from cell.simulation.demo.mes import LoopbackMes


def demo(
    parts: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Exit after N parts.")
    ] = None,
    seed: SeedOption = 0,
    fast: Annotated[bool, typer.Option("--fast", help="Skip the devices' waits.")] = False,
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    photographs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Inspect these instead of simulated parts."),
    ] = None,
    models: DemoModelsOption = None,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Another recipe, with its models and CAD part."),
    ] = None,
    cover: Annotated[
        bool, typer.Option("--cover", help="Inspect a crowned, rounded cover, not the flat panel.")
    ] = False,
    trunk_weights: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The ImageNet weights, if the hub is out of reach."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the daemon on the simulated cell, or on a folder of photographs."""
    import asyncio

    from cell.cli.serving import opened
    from cell.configuration.documents import load_document
    from cell.configuration.settings import Settings
    from cell.simulation.demo.mes import LoopbackMes
    from cell.simulation.demo.settings import DemoError, demo_settings, own_recipes

    config = EXAMPLES / ("photographs.yaml" if photographs else "simulated-cell.yaml")
    if cover and (recipe or photographs):
        refuse("--cover brings its own recipe. Leave out --recipe and --photographs")
    if cover:
        recipe = _cover_recipe(config)
    with refusing_bad_input(DemoError):
        asked = demo_settings(
            config,
            data_dir=data_dir,
            seed=seed,
            fast=fast,
            parts=parts,
            photographs=photographs,
            models=models,
            recipe_file=recipe,
            overrides=overrides or (),
        )
    chosen = list(asked.overrides)
    if asked.needs_models:
        if asked.recipe_models and not cover:
            tell(f"The recipe's models, {asked.recipe_models}, are missing, so the demo's stand in")
        chosen.append(f"inference.models={demo_models(trunk_weights)}")
    if asked.needs_reference:
        chosen += _with_a_reference(config, chosen)
    with refusing_bad_input():
        chosen += own_recipes(load_document(config, Settings, chosen))
    with ExitStack() as stack:
        mes = None
        if asked.needs_mes:
            mes = stack.enter_context(closing(LoopbackMes(tell_printable)))
            chosen += mes.overrides
        asyncio.run(_operate(stack.enter_context(opened(config, chosen)), mes, parts, as_json))


def _cover_recipe(config: Path) -> Path:
    from cell.control.paths import PlanError
    from cell.simulation.demo.cover import cover_recipe

    with refusing_bad_input(PlanError, OSError):
        return cover_recipe(config, tell)


def _with_a_reference(config: Path, overrides: list[str]) -> list[str]:
    """The override for a copy of the bundle that has one, unless the bundle has its own."""
    from cell.daemon.configuration import RequestError, load_configuration
    from cell.inspection.capture import CannotInspect
    from cell.simulation.demo.models import is_bundle
    from cell.simulation.demo.reference import learn_simulated, learned_folder
    from cell.simulation.demo.settings import DemoError
    from drivers.device import DeviceError
    from models.runtime.bundle import REFERENCE

    with refusing_bad_files(DemoError, RequestError, CannotInspect, DeviceError):
        configuration = load_configuration(config, overrides)
        networks = configuration.open_bundle(configuration.recipe_named(None))
        if REFERENCE in networks.manifest.files:
            return []
        if not is_bundle(folder := learned_folder(configuration, networks)):
            tell(f"First start: learning a reference from simulated good parts, in {folder}")
            learned = learn_simulated(configuration, networks, folder, tell_printable)
            for warning in learned.warnings():
                tell_printable(f"warning: {warning}")
    return [f"inference.models={folder}"]


def demo_models(trunk_weights: Path | None) -> Path:
    import asyncio

    from cell.simulation.demo import models

    with refusing_bad_input():
        folder = models.cache_folder(models.HEADS)
        if not models.is_bundle(folder):
            tell(f"First start: assembling the demo's models in {folder}")
            asyncio.run(models.assemble(models.HEADS, folder, trunk_weights))
    return folder


async def _operate(
    daemon: "Daemon", mes: "LoopbackMes | None", parts: int | None, as_json: bool
) -> None:
    from functools import partial

    from cell.cli.live_view import LiveView
    from cell.cli.serving import report_outcomes, tell_exclusions
    from cell.configuration.documents import load_document
    from cell.configuration.recipe import Recipe
    from cell.daemon import keyboard
    from cell.simulation.demo.controls import demo_station
    from cell.simulation.operator import ScriptedOperator

    sequencer, operator = daemon.sequencer, ScriptedOperator(daemon, parts)
    loader = operator.loader
    recipes = {
        each.name: each for each in (load_document(f, Recipe) for f in daemon.settings.recipes)
    }
    truth = (lambda: loader.truth) if loader else None
    on_terminal = sys.stderr.isatty()
    with_keys = on_terminal and parts is None and keyboard.has_terminal()
    at_station = daemon.settings.web.enabled and parts is None and loader is not None
    operator.supervised = with_keys or at_station
    services = [demo_station(daemon, operator, tell), daemon.running(operator.work)]
    report_outcomes(
        sequencer,
        as_json,
        truth,
        tell_exclusions,
        lambda record: loader.uninspected(recipes[record.recipe]) if loader else [],
    )
    if on_terminal:
        view = LiveView(sequencer.status, truth, keyboard.KEYS if with_keys else None)
        services.append(daemon.running(view.show))
    else:
        tell(f"Starting the cell. Inspections are stored in {daemon.store.data_dir}")
    if with_keys:
        services.append(daemon.running(partial(keyboard.take_keys, sequencer)))
    # The MES outlasts the daemon, which delivers its last telegrams as it ends.
    async with mes.serve(daemon) if mes else nullcontext():
        await daemon.serve(*services)
    if not on_terminal:
        totals = sequencer.status.current.totals
        tell(", ".join(f"{count} {verdict}" for verdict, count in totals.items()))
