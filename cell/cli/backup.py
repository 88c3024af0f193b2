"""`cell backup`, `cell restore` and `cell verify`."""

from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import BAD_INPUT, print_json, refusing, tell


def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="BACKUP", help="A new folder, or this cell's last backup.")
    ],
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    without_frames: Annotated[
        bool,
        typer.Option("--without-frames", help="Only those of labelled and undecided parts."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Copy the records, and check the copy. Works while the cell runs; repeats copy what is new."""
    from cell.records.backup import back_up
    from cell.records.errors import StorageError

    with refusing(StorageError):
        copied = back_up(data_dir, folder, _now(), frames=not without_frames)
    summary = f"{folder} holds {copied.inspections} inspections, {copied.updated} copied now"
    counts = {"inspections": copied.inspections, "copied": copied.updated}
    _conclude(copied.problems, summary, counts, as_json)


def restore(
    folder: Annotated[Path, typer.Argument(metavar="BACKUP", help="Made by `cell backup`.")],
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    as_json: JsonOption = False,
) -> None:
    """Copy a backup into a new or empty data folder, and check the copy."""
    from cell.records.backup import restore as restore_backup
    from cell.records.errors import StorageError

    with refusing(StorageError):
        copied = restore_backup(folder, data_dir, _now)
    summary = f"Restored {copied.inspections} inspections to {data_dir}"
    _conclude(copied.problems, summary, {"inspections": copied.inspections}, as_json)


def verify(
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Read only the latest N parts' files.")
    ] = None,
    archived: Annotated[
        bool, typer.Option("--archived", help="Read the frames in the archive too.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check a data folder or backup: the database, and every file against its hash."""
    from cell.records import verification
    from cell.records.errors import StorageError
    from cell.records.reader import Records

    with refusing(StorageError), Records.open(data_dir) as records:
        ids = verification.finished_ids(records)[::-1][:last]
        problems = chain(
            verification.database_problems(records),
            verification.setup_problems(records),
            chain.from_iterable(
                verification.inspection_problems(records, id_, archived=archived) for id_ in ids
            ),
        )
        summary = f"Checked the database, the kept bundles and {len(ids)} inspections"
        _conclude(problems, summary, {"inspections": len(ids)}, as_json)


def _conclude(problems: Iterable[str], summary: str, counts: dict[str, int], as_json: bool) -> None:
    from cell.cli.verdict_text import printable

    found = 0
    for problem in problems:
        found += 1
        if as_json:
            print_json({"problem": problem})
        else:
            print(printable(problem), flush=True)
    if as_json:
        print_json(counts | {"problems": found})
    tell(f"{summary}: {f'{found} damaged or missing' if found else 'all sound'}")
    if found:
        raise typer.Exit(BAD_INPUT)


def _now() -> datetime:
    return datetime.now().astimezone()
