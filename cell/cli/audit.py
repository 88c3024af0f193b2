"""`cell audit`: who reset the cell, decided on parts, or changed what it inspects with."""

import json
from itertools import islice
from typing import Annotated

import typer

from cell.cli import searching
from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import print_json, printable, refusing, tell
from cell.records.audit import read_audit
from cell.records.errors import StorageError


def audit(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    action: Annotated[
        str | None, typer.Option(help="Such as reset, fault, review or recipe_changed.")
    ] = None,
    actor: Annotated[str | None, typer.Option(help="A person's name, or such as panel.")] = None,
    since: searching.SinceOption = None,
    until: searching.UntilOption = None,
    last: searching.LastOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the audit trail, oldest first. Works while the cell runs."""
    from cell.records.reader import Records

    start, end = searching.parse_span(since, until)
    entry = None
    with refusing(StorageError), Records.open(data_dir) as records:
        entries = read_audit(
            records.database,
            action=action and action.lower(),
            actor=actor,
            since=start,
            until=end,
            newest_first=last is not None,
        )
        for entry in islice(entries, last):
            if as_json:
                print_json(vars(entry) | {"time": entry.time.isoformat(timespec="microseconds")})
                continue
            details = " ".join(
                f"{key}={json.dumps(value, ensure_ascii=False)}"
                for key, value in entry.details.items()
                if value is not None
            )
            when = f"{entry.time:%Y-%m-%d %H:%M:%S}"
            line = f"{entry.id:>6}  {when}  {entry.actor:12}  {entry.action:19}  {details}"
            print(printable(f"{line}  ALTERED" if entry.altered else line))
    if entry is None:
        tell("No audit entry matches.")
