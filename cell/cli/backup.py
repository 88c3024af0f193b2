"""`cell backup`, `cell restore`, `cell verify` and `cell migrate`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import BAD_INPUT, print_json, printable, refuse, refusing, tell
from cell.records.database import local_time
from cell.records.errors import StorageError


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

    with refusing(StorageError):
        copied = back_up(data_dir, folder, local_time(), frames=not without_frames)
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

    with refusing(StorageError):
        copied = restore_backup(folder, data_dir, local_time)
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
    kept_heads: Annotated[
        list[str] | None,
        typer.Option("--head", metavar="HASH", help="An earlier head, which must be in the chain."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a data folder or backup: every row and every file against its hash."""
    from cell.records.verification import verifying

    if not all(re.fullmatch("[0-9a-fA-F]{64}", head) for head in kept_heads or ()):
        refuse("--head takes the 64 characters that an earlier `cell verify` printed")
    with (
        refusing(StorageError),
        verifying(data_dir, last=last, archived=archived, heads=kept_heads or ()) as found,
    ):
        fields: dict[str, object] = {"inspections": found.inspections}
        for folder, head in found.heads.items():
            if head is None:
                tell(f"{folder} has no chain of hashes until `cell migrate` begins one")
            else:
                of_batches = f"{folder.name.replace('-', '_')}_head"
                fields["head" if folder == data_dir else of_batches] = head
                tell(f"Head of the chain in {folder}: {head}")
        summary = f"Checked the database, the kept bundles and {found.inspections} inspections"
        _conclude(found.problems, summary, fields, as_json)


def migrate(data_dir: DataDirOption = DEFAULT_DATA_DIR) -> None:
    """Bring a data folder to this release's format. Back it up first: there is no way back."""
    from cell.records.backup import migrate as migrate_folders

    with refusing(StorageError):
        for folder, before, after in migrate_folders(data_dir, local_time):
            was = f"was {before}" if before < after else "unchanged"
            tell(f"{folder} has format {after} ({was})")


def _conclude(
    problems: Iterable[str], summary: str, counts: Mapping[str, object], as_json: bool
) -> None:

    found = 0
    for problem in problems:
        found += 1
        if as_json:
            print_json({"problem": problem})
        else:
            print(printable(problem), flush=True)
    if as_json:
        print_json({**counts, "problems": found})
    tell(f"{summary}: {f'{found} damaged, altered or missing' if found else 'all sound'}")
    if found:
        raise typer.Exit(BAD_INPUT)
