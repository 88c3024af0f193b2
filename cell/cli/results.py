"""`cell results`: stored inspections."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import print_json, refuse, refusing, tell

if TYPE_CHECKING:
    from cell.records.record import Record

# Fixed widths, since measuring the columns would mean holding every row.
_ROW = "{:>7}  {:19}  {:7}  {:34}  {:16}  {:>7}  {}"


def results(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    part: Annotated[str | None, typer.Option(metavar="ID", help="Only this part ID.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="From 2027-01-31 or '2027-01-31 06:00', local time."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Before this time, or to this date's end.")
    ] = None,
    verdict: Annotated[str | None, typer.Option(help="OK, REVIEW, NOK or ERROR.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only parts with this kind of defect.")] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="Only this recipe.")] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the latest N, newest first.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List stored inspections, oldest first. Works while the cell runs."""
    from cell.judging.judgement import Verdict
    from cell.records.errors import StorageError
    from cell.records.reader import Records, Search
    from cell.records.record import record_to_json

    if verdict is not None and verdict.upper() not in Verdict.__members__:
        refuse(f"--verdict {verdict!r} is not one of {', '.join(Verdict)}")
    search = Search(
        part_id=part and part.strip(),
        since=_moment("--since", since, day_end=False),
        until=_moment("--until", until, day_end=True),
        verdict=Verdict(verdict.upper()) if verdict else None,
        kind=kind,
        recipe=recipe,
    )
    if search.since and search.until and search.since >= search.until:
        refuse(f"--since {since} is not before --until {until}")
    with refusing(StorageError), Records.open(data_dir) as records:
        found = records.search(search, newest_first=last is not None, limit=last)
        if as_json:
            for record in found:
                print_json(record_to_json(record))
        else:
            _print_table(found)
        for id_ in records.unfinished():
            tell(
                f"Inspection {id_} has no verdict yet. If the daemon has died, "
                "it becomes ERROR at the next start."
            )


def _moment(option: str, text: str | None, *, day_end: bool) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        if day_end and re.fullmatch(r"\d{4}-?\d\d-?\d\d", text.strip()):
            moment += timedelta(days=1)
        return moment.astimezone()
    except (ValueError, OverflowError):
        refuse(f"{option} {text!r} is not a time such as 2027-01-31 or '2027-01-31 06:00'")


def _print_table(records: Iterable["Record"]) -> None:
    from cell.cli.verdict_text import explanation, printable

    totals: Counter[str] = Counter()
    for record in records:
        if not totals:
            print(_ROW.format("ID", "Time", "Verdict", "Part", "Recipe", "Cycle", "Notes"))
        totals[record.verdict] += 1
        notes = [
            record.provenance if record.simulated else None,
            record.source,
            f"attempt {record.attempt}" if record.attempt > 1 else None,
            explanation(record.outcome),
        ]
        row = _ROW.format(
            record.id,
            f"{record.started_at.astimezone():%Y-%m-%d %H:%M:%S}",
            record.verdict,
            printable(record.part_id),
            record.recipe,
            "-" if record.cycle_s is None else f"{record.cycle_s:.1f} s",
            printable("; ".join(filter(None, notes))),
        )
        print(row.rstrip(), flush=True)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in totals.most_common())
    tell(f"{totals.total()} in all: {counts}" if totals else "No stored inspection matches.")
