"""`cell simulate`, `simulate-parts` and `simulate-labels`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cell import EXAMPLES
from cell.cli.options import ConfigOption, SetOption
from cell.cli.output import refuse, refusing_bad_files, refusing_bad_input, tell

if TYPE_CHECKING:
    from drivers.sim.cell import SimulatedCell


def simulate(
    out: Annotated[Path, typer.Argument(metavar="DIR", help="The data set to create or extend.")],
    parts: Annotated[int, typer.Option(min=1, max=100_000, help="How many parts to render.")] = 100,
    part_type: Annotated[
        Literal["painted-panel", "brushed-plate"], typer.Option("--type")
    ] = "painted-panel",
    seed: Annotated[int, typer.Option(min=0, help="The first part's; the rest count up.")] = 0,
    split: Literal["train", "test"] = "train",
    extra_flaws: Annotated[
        int, typer.Option(min=0, max=100, help="Flaws to add to each defective part.")
    ] = 0,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other views or lights, or a planned part.")
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(
            metavar="BUNDLE", help="Take its reference out of the views, as inspection does."
        ),
    ] = None,
    relief_as_dent: Annotated[
        bool,
        typer.Option("--relief-as-dent", help="Label all relief so, as the demo's heads know it."),
    ] = False,
    overrides: SetOption = None,
) -> None:
    """Render simulated parts as labelled samples, to train or evaluate on."""
    from rich.console import Console
    from rich.progress import track

    from cell.configuration.calibration import Calibration
    from cell.configuration.documents import load_document
    from cell.configuration.recipe import Recipe
    from cell.daemon.device_factory import mesh_file
    from cell.inspection.capture import CannotInspect
    from cell.simulation.dataset import DataSetWriter
    from cell.simulation.meshes import mesh_of
    from models.runtime.bundle import Bundle, BundleError

    with refusing_bad_input(BundleError, CannotInspect, OSError, ValueError):
        recipe = recipe or EXAMPLES / "recipes" / f"{part_type}.yaml"
        views = load_document(recipe, Recipe, overrides or ())
        mesh = mesh_of(views, recipe)
        data = DataSetWriter(
            out,
            "painted_panel" if part_type == "painted-panel" else "brushed_plate",
            views,
            load_document(EXAMPLES / "sim-calibration.yaml", Calibration),
            split,
            extra_flaws,
            mesh_file(mesh) if mesh else None,
            Bundle.open(models) if models else None,
            relief_as_dent,
        )
        written = data.write(
            range(seed, seed + parts), jobs=min(len(os.sched_getaffinity(0)), parts)
        )
        outcomes = track(written, "Rendering", total=parts, console=Console(stderr=True))
        left_out = [problem for problem in outcomes if problem]
    for problem in left_out:
        tell(f"warning: left out, as the cell could not inspect it: {problem}")
    tell(f"Wrote {parts - len(left_out)} simulated parts to {out}")


def simulate_parts(
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="CSV")],
    good: Annotated[int, typer.Option(min=0, max=5000)] = 10,
    defective: Annotated[int, typer.Option(min=0, max=5000)] = 10,
    first: Annotated[
        int, typer.Option(min=0, max=10**12, help="Parts of other numbers are other parts.")
    ] = 1,
    inspected_by: Annotated[
        Path | None,
        typer.Option(
            metavar="RECIPE", help="Skip solids whose defects lie where it does not look."
        ),
    ] = None,
    overrides: SetOption = None,
) -> None:
    """List known parts of the simulated cell, for `cell collect` and `cell qualify`."""
    from cell.configuration.documents import load_document
    from cell.configuration.recipe import Recipe
    from cell.simulation.known_parts import write_part_list

    with refusing_bad_files(), refusing_bad_input(ValueError):
        recipe = load_document(inspected_by, Recipe) if inspected_by else None
        write_part_list(_simulated_cell(config, overrides), out, good, defective, first, recipe)
    tell(f"Listed {good + defective} parts in {out}")


def simulate_labels(
    collection: Annotated[Path, typer.Argument(metavar="COLLECTION")],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Masks go in DIR/masks/<kind>/.")],
    overrides: SetOption = None,
) -> None:
    """Draw each flaw of simulated known parts on one view, as a person would."""
    from cell.records.reader import Records
    from cell.simulation.drawings import draw_collection

    with refusing_bad_files(), Records.open(collection) as records:
        for part_id, views in draw_collection(_simulated_cell(config, overrides), records, out):
            tell(f"{part_id}: drawn on {views} view(s)")


def _simulated_cell(config: Path, overrides: list[str] | None) -> "SimulatedCell":
    from cell.configuration.documents import load_document
    from cell.configuration.settings import Settings
    from cell.daemon.device_factory import DeviceSet

    cell = DeviceSet(load_document(config, Settings, overrides or ())).simulation
    if cell is None:
        refuse(f"{config} describes no simulated cell")
    return cell
