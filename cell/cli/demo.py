"""`cell demo`: the daemon, with a simulated operator."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.extras import require_extra
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption, SetOption
from cell.cli.output import refuse, refusing, tell

if TYPE_CHECKING:
    from cell.configuration.recipe import Recipe
    from cell.daemon.daemon import Daemon
    from cell.daemon.services import Service

EXAMPLES = Path(__file__).parents[1] / "examples"
DELIVERY_WAIT_S = 10
_WITHOUT_WAITS = ("simulation.time_scale=0", "arm.settle_s=0", "turntable.settle_s=0")


def demo(
    parts: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Exit after N parts.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="S", min=0, max=2**59, help="The same seed gives the same parts.")
    ] = 0,
    fast: Annotated[bool, typer.Option("--fast", help="Skip the devices' waits.")] = False,
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    photographs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Inspect these instead of simulated parts."),
    ] = None,
    models: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Use these instead of the demo's models.")
    ] = None,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Another recipe, with its models and CAD part."),
    ] = None,
    trunk_weights: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The ImageNet weights, if the hub is out of reach."),
    ] = None,
    overrides: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the daemon on the simulated cell, or on a folder of photographs."""
    from cell.cli.serving import opened
    from cell.cli.verdict_text import printable
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.recipe import Recipe
    from cell.configuration.settings import Settings
    from cell.daemon.services import SERVICES
    from cell.simulation.demo.mes import LoopbackMes

    config = EXAMPLES / ("photographs.yaml" if photographs else "simulated-cell.yaml")
    chosen = [f"storage.data_dir={data_dir.absolute()}", "log.level=warning"]
    # Not in the example settings, where a real cell copied from them would inherit it.
    chosen.append("web.allow_start=true")
    if photographs:
        chosen.append(f"camera.photographs={photographs.absolute()}")
    else:
        chosen += [
            f"simulation.seed={seed}",
            "first_run.speed_fraction=1",
            *(_WITHOUT_WAITS if fast else ()),
        ]
    own_models = None
    if recipe:
        with refusing(ConfigError):
            served = load_document(recipe, Recipe)
            chosen += _running(served, recipe)
        own_models = served.models
    if models:
        chosen.append(f"inference.models={models.absolute()}")
    if parts or photographs:
        chosen.append(f"outbox.drain_s={DELIVERY_WAIT_S}")
    # The demo's settings name no endpoint, so any address was given on purpose.
    chosen += [f"{link}.send_simulated=true" for link in ("mes", "mqtt", "plc")]
    chosen += overrides or ()
    with refusing(ConfigError):
        settings = load_document(config, Settings, chosen)
    if settings.plc.in_control:
        refuse(f"the demo's operator holds control. For a PLC, use `cell run --config {config}`")
    has_models = settings.inference.models or (own_models and own_models.exists())
    if photographs and not has_models:
        refuse("--photographs needs --models BUNDLE, trained on such photographs by `cell train`")
    if not has_models:
        if own_models:
            tell(f"The recipe's models, {own_models}, are missing, so the demo's stand in")
        chosen.append(f"inference.models={demo_models(trunk_weights)}")
    with ExitStack() as stack:
        services = list(SERVICES)
        if settings.mes.address is None:
            mes = stack.enter_context(closing(LoopbackMes(lambda line: tell(printable(line)))))
            chosen += mes.overrides
            services.insert(0, mes.serve)
        _operate(stack.enter_context(opened(config, chosen)), services, parts, as_json)


def _running(recipe: "Recipe", recipe_file: Path) -> list[str]:
    """The overrides that give the simulated cell this recipe's part and load pose."""
    import json

    from cell.simulation.meshes import mesh_of

    chosen = [f"recipes={json.dumps([str(recipe_file.absolute())], ensure_ascii=False)}"]
    if recipe.load_pose.joints_deg:
        chosen.append(f"simulation.joints_deg={list(recipe.load_pose.joints_deg)}")
    if recipe.faces()[0].finish == "matt":
        chosen.append("simulation.part_type=brushed_plate")
    if mesh := mesh_of(recipe, recipe_file):
        chosen.append(f"simulation.mesh={mesh.model_dump_json()}")
    return chosen


def demo_models(trunk_weights: Path | None) -> Path:
    import asyncio

    from cell.simulation.demo import models
    from drivers.device import DeviceError
    from models.runtime.bundle import BundleError

    with refusing(BundleError, DeviceError):
        folder = models.cache_folder(models.HEADS)
        if not models.is_bundle(folder):
            require_extra("train", "torch", "timm", "onnx", "safetensors")
            tell(f"First start: assembling the demo's models in {folder}")
            asyncio.run(models.assemble(models.HEADS, folder, trunk_weights))
    return folder


def _operate(daemon: "Daemon", services: list["Service"], parts: int | None, as_json: bool) -> None:
    import asyncio
    from functools import partial

    from cell.cli.live_view import LiveView
    from cell.cli.reports import report_outcomes, tell_exclusions
    from cell.cli.serving import loader_of
    from cell.daemon import keyboard
    from cell.daemon.daemon import Companion
    from cell.simulation.demo.director import demo_station
    from cell.simulation.demo.operator import Operator

    sequencer, loader = daemon.sequencer, loader_of(daemon)
    truth = (lambda: loader.truth) if loader else None
    on_terminal = sys.stderr.isatty()
    with_keys = on_terminal and parts is None and keyboard.has_terminal()
    at_station = daemon.settings.web.enabled and parts is None and loader is not None
    operator = Operator(daemon, loader, parts, supervised=with_keys or at_station)
    companions: list[Companion] = [operator.work]
    services = [*services, demo_station(daemon, loader, operator, tell)]
    report_outcomes(sequencer, as_json, truth, tell_exclusions)
    if on_terminal:
        view = LiveView(sequencer.status, truth, keyboard.KEYS if with_keys else None)
        companions.append(view.show)
    else:
        tell(f"Starting the cell. Inspections are stored in {daemon.store.data_dir}")
    if with_keys:
        companions.append(partial(keyboard.take_keys, sequencer))
    asyncio.run(daemon.serve(companions, services))
    if not on_terminal:
        totals = sequencer.status.current.totals
        tell(", ".join(f"{count} {verdict}" for verdict, count in totals.items()))
