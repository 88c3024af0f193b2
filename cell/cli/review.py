"""`cell review`: the parts that await a person, and that person's decision."""

from typing import Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import print_json, printable, refuse, refusing, tell
from cell.records.audit import system_account
from cell.records.errors import StorageError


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
    from cell.records.reader import Records
    from cell.records.record import Decision, record_to_json
    from cell.records.reviews import AlreadyDecided, ReviewRefused, Reviews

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
        number, reviewer = reviews.identify(inspection.strip(), part), system_account()
        reason = accept or reject or ""
        try:
            record = reviews.add(number, decision, reviewer, reason, overrule=overrule)
        except AlreadyDecided as error:
            refuse(f"{error}. To change that, add --overrule")
    if as_json:
        print_json(record_to_json(record))
    tell(
        f"{reviewer} {decision}ed inspection {record.id}, of part {printable(record.part_id)}. "
        f"Its verdict stays {record.verdict}. {record.inspected.statement}"
    )
