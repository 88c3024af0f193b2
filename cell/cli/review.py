"""`cell review`: the parts that await a person, and that person's decision."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import print_json, refuse, refusing, tell
from cell.records.audit import system_account

if TYPE_CHECKING:
    from cell.records.reader import Records

__all__ = ["review", "system_account"]


def review(
    inspection: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="An inspection. Without one, list those that wait."),
    ] = None,
    accept: Annotated[str | None, typer.Option(metavar="REASON", help="Release the part.")] = None,
    reject: Annotated[str | None, typer.Option(metavar="REASON", help="Hold the part.")] = None,
    part: Annotated[
        str | None, typer.Option(metavar="PART_ID", help="Refuse an inspection of any other part.")
    ] = None,
    overrule: Annotated[
        bool, typer.Option("--overrule", help="Replace an earlier decision.")
    ] = False,
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    as_json: JsonOption = False,
) -> None:
    """Accept or reject a part, in the name of this account. Works while the cell runs."""
    from cell.cli.results import print_records
    from cell.cli.verdict_text import printable
    from cell.records.errors import StorageError
    from cell.records.reader import Records
    from cell.records.record import Decision, record_to_json
    from cell.records.reviews import ReviewRefused, Reviews

    if sum(reason is not None for reason in (accept, reject)) != (inspection is not None):
        refuse("give an inspection's ID with either --accept REASON or --reject REASON")
    with (
        refusing(StorageError, ReviewRefused),
        Records.open(data_dir, writable=inspection is not None) as records,
    ):
        reviews = Reviews(records)
        if inspection is None:
            if waiting := reviews.waiting(limit=reviews.count_waiting()):
                print_records(waiting, as_json)
            else:
                tell("No part awaits review.")
            return
        decision = Decision.REJECT if accept is None else Decision.ACCEPT
        number, reviewer = _inspection_meant(records, inspection.strip(), part), system_account()
        record = reviews.add(number, decision, reviewer, accept or reject or "", overrule=overrule)
    if as_json:
        print_json(record_to_json(record))
    tell(
        f"{reviewer} {decision}ed inspection {record.id}, of part {printable(record.part_id)}. "
        f"Its verdict stays {record.verdict}. {record.inspected.statement}"
    )


def _inspection_meant(records: "Records", typed: str, part: str | None) -> int:
    """A part's serial number, taken for an inspection's, would release some other part."""
    from cell.records.reader import Search

    number = int(typed) if re.fullmatch(r"[0-9]{1,18}", typed) else None
    record = None if number is None else records.get(number)
    if record and part is not None and record.part_id != part.strip():
        refuse(f"inspection {number} is of part {record.part_id!r}, not of {part!r}")
    confirmed = record and (part is not None or record.part_id == typed)
    if not confirmed and (attempts := [str(each.id) for each in records.search(Search(typed))]):
        advice = f". If you do mean inspection {number}, name its part with --part" * bool(record)
        refuse(f"{typed!r} is a part's ID. Give its inspection: {' or '.join(attempts)}{advice}")
    if number is None:
        refuse(f"{typed!r} is not an inspection's ID. `cell results` lists them")
    return number
