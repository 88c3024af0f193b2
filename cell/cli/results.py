"""`cell results`: stored inspections."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import exclusions_text, print_json, printable, refusing, tell
from cell.records.errors import StorageError

if TYPE_CHECKING:
    from cell.configuration.inspected import InspectedSurface
    from cell.records.record import Record

# Fixed widths, since measuring the columns would mean holding every row.
_ROW = "{:>7}  {:19}  {:7}  {:34}  {:16}  {:>7}  {:>9}  {}"


def results(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    part: searching.PartOption = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    verdict: searching.VerdictOption = None,
    kind: searching.KindOption = None,
    recipe: searching.RecipeOption = None,
    last: searching.LastOption = None,
    as_json: JsonOption = False,
) -> None:
    """List stored inspections, oldest first. Works while the cell runs."""
    from cell.records.reader import Records

    with refusing(StorageError), Records.open(data_dir) as records:
        search = searching.parse_search(records, part, since, until, verdict, kind, recipe)
        print_records(records.search(search, newest_first=last is not None, limit=last), as_json)
        for id_ in records.unfinished():
            tell(
                f"Inspection {id_} has no verdict yet. If the daemon has died, "
                "it becomes ERROR at the next start."
            )


def print_records(records: Iterable["Record"], as_json: bool) -> None:
    from cell.records.record import record_to_json

    if as_json:
        for record in records:
            print_json(record_to_json(record))
    else:
        _print_table(records)


def _print_table(records: Iterable["Record"]) -> None:
    from cell.records.wording import decided_by, explanation

    totals: Counter[str] = Counter()
    recipes: dict[tuple[str, InspectedSurface], None] = {}
    for record in records:
        if not totals:
            print(
                _ROW.format(
                    "ID", "Time", "Verdict", "Part", "Recipe", "Cycle", "Inspected", "Notes"
                )
            )
        totals[record.verdict] += 1
        recipes[record.recipe, record.inspected] = None
        notes = [
            "ALTERED" if record.altered else None,
            record.provenance if record.simulated else None,
            record.source,
            f"attempt {record.attempt}" if record.attempt > 1 else None,
            explanation(record.outcome),
            decided_by(record),
        ]
        row = _ROW.format(
            record.id,
            f"{record.started_at.astimezone():%Y-%m-%d %H:%M:%S}",
            record.verdict,
            printable(record.part_id),
            record.recipe,
            "-" if record.cycle_s is None else f"{record.cycle_s:.1f} s",
            "-" if record.verdict == "ERROR" else record.inspected.percent,
            printable("; ".join(filter(None, notes))),
        )
        print(row.rstrip(), flush=True)
    for name, inspected in recipes:
        tell(exclusions_text(name, inspected))
    counts = ", ".join(f"{count} {verdict}" for verdict, count in totals.most_common())
    tell(f"{totals.total()} in all: {counts}" if totals else "No stored inspection matches.")
