"""`cell simulate-parts` and `simulate-labels`: what people supply on a real cell."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import ConfigOption, SetOption
from cell.cli.output import refuse, tell

if TYPE_CHECKING:
    from drivers.sim.cell import SimulatedCell


def simulate_parts(
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="CSV")],
    good: Annotated[int, typer.Option(min=0, max=5000)] = 10,
    defective: Annotated[int, typer.Option(min=0, max=5000)] = 10,
    first: Annotated[
        int, typer.Option(min=0, max=10**12, help="Parts of other numbers are other parts.")
    ] = 1,
    overrides: SetOption = None,
) -> None:
    """List known parts of the simulated cell, for `cell collect` and `cell qualify`."""
    from cell.cli.trials import refusing_bad_input
    from cell.simulation.known_parts import write_part_list

    with refusing_bad_input():
        write_part_list(_simulated_cell(config, overrides), out, good, defective, first)
    tell(f"Listed {good + defective} parts in {out}")


def simulate_labels(
    collection: Annotated[Path, typer.Argument(metavar="COLLECTION")],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Masks go in DIR/masks/<kind>/.")],
    overrides: SetOption = None,
) -> None:
    """Draw each flaw of simulated known parts on one view, as a person would."""
    from cell.cli.trials import refusing_bad_input
    from cell.records.reader import Records
    from cell.simulation.drawings import draw_collection

    with refusing_bad_input(), Records.open(collection) as records:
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
