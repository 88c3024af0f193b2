"""`cell simulate`"""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cell import EXAMPLES
from cell.cli.options import SetOption
from cell.cli.output import refusing, tell


class SimulatedPart(StrEnum):
    PANEL = "painted-panel"
    PLATE = "brushed-plate"


class Split(StrEnum):
    TRAIN = "train"
    TEST = "test"


def simulate(
    out: Annotated[Path, typer.Argument(metavar="DIR", help="The data set to create or extend.")],
    parts: Annotated[int, typer.Option(min=1, max=100_000, help="How many parts to render.")] = 100,
    part_type: Annotated[SimulatedPart, typer.Option("--type")] = SimulatedPart.PANEL,
    seed: Annotated[int, typer.Option(min=0, help="The first part's; the rest count up.")] = 0,
    split: Split = Split.TRAIN,
    extra_flaws: Annotated[
        int, typer.Option(min=0, max=100, help="Flaws to add to each defective part.")
    ] = 0,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other views or lights, or a planned part.")
    ] = None,
    overrides: SetOption = None,
) -> None:
    """Render simulated parts as labelled samples, to train or evaluate on."""
    from rich.console import Console
    from rich.progress import track

    from cell.configuration.calibration import Calibration
    from cell.configuration.documents import ConfigError, load_document
    from cell.configuration.recipe import Recipe
    from cell.daemon.device_factory import mesh_file
    from cell.inspection.capture import CannotInspect
    from cell.simulation.dataset import DataSetWriter
    from cell.simulation.meshes import mesh_of
    from drivers.device import DeviceError

    with refusing(ConfigError, CannotInspect, DeviceError, OSError, ValueError):
        recipe = recipe or EXAMPLES / "recipes" / f"{part_type}.yaml"
        views = load_document(recipe, Recipe, overrides or ())
        mesh = mesh_of(views, recipe)
        data = DataSetWriter(
            out,
            "painted_panel" if part_type is SimulatedPart.PANEL else "brushed_plate",
            views,
            load_document(EXAMPLES / "sim-calibration.yaml", Calibration),
            split.value,
            extra_flaws,
            mesh_file(mesh) if mesh else None,
        )
        written = data.write(
            range(seed, seed + parts), jobs=min(len(os.sched_getaffinity(0)), parts)
        )
        outcomes = track(written, "Rendering", total=parts, console=Console(stderr=True))
        left_out = [problem for problem in outcomes if problem]
    for problem in left_out:
        tell(f"warning: left out, as the cell could not inspect it: {problem}")
    tell(f"Wrote {parts - len(left_out)} simulated parts to {out}")
