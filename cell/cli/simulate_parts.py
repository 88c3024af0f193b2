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
    import csv

    from cell.cli.trials import refusing_bad_input
    from cell.simulation.known_parts import known_part, known_part_id

    with refusing_bad_input():
        cell, rows = _simulated_cell(config, overrides), []
        for bad, count in ((False, good), (True, defective)):
            for part_id in (known_part_id(first + number, bad) for number in range(count)):
                defects = [flaw for flaw in known_part(cell, part_id).flaws if flaw.out_of_limit]
                worst = max(defects, key=lambda flaw: flaw.size_mm, default=None)
                rows.append(
                    (part_id, worst.kind, f"{worst.size_mm:.1f}")
                    if worst
                    else (part_id, "good", "")
                )
        with out.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("part", "label", "size_mm"), *rows])
    tell(f"Listed {len(rows)} parts in {out}")


def simulate_labels(
    collection: Annotated[Path, typer.Argument(metavar="COLLECTION")],
    config: ConfigOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Masks go in DIR/masks/<kind>/.")],
    overrides: SetOption = None,
) -> None:
    """Draw each flaw of simulated known parts on one view, as a person would."""
    import numpy as np

    from cell.cli.trials import refusing_bad_input
    from cell.commissioning.annotation.names import MASKS, picture_name
    from cell.commissioning.annotation.pictures import write_png
    from cell.commissioning.collection.folder import usable_parts
    from cell.records.reader import Records
    from cell.records.replay import StoredInspection
    from cell.simulation.drawings import drawings_of

    with refusing_bad_input(), Records.open(collection) as records:
        cell = _simulated_cell(config, overrides)
        for record in usable_parts(records):
            stored = StoredInspection.load(records, record)
            drawings = drawings_of(cell, stored)
            for drawing in drawings:
                light = stored.setup.recipe.plainest_light().name
                file = out / MASKS / drawing.kind / picture_name(record, drawing.view, light)
                write_png(file, drawing.mask * np.uint8(255))
            tell(f"{record.part_id}: drawn on {len({each.view for each in drawings})} view(s)")


def _simulated_cell(config: Path, overrides: list[str] | None) -> "SimulatedCell":
    from cell.configuration.documents import load_document
    from cell.configuration.settings import Settings
    from cell.daemon.device_factory import DeviceSet

    cell = DeviceSet(load_document(config, Settings, overrides or ())).simulation
    if cell is None:
        refuse(f"{config} describes no simulated cell")
    return cell
