"""`cell backup`, `cell restore`, `cell verify` and `cell migrate`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import BAD_INPUT, print_json, refuse, refusing, tell

if TYPE_CHECKING:
    from cell.records.reader import Records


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
    kept_heads: Annotated[
        list[str] | None,
        typer.Option("--head", metavar="HASH", help="An earlier head, which must be in the chain."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a data folder or backup: every row and every file against its hash."""
    from cell.records import verification
    from cell.records.database import FIRST_CHAINED_FORMAT
    from cell.records.errors import StorageError
    from cell.records.reader import Records

    if not all(re.fullmatch("[0-9a-fA-F]{64}", head) for head in kept_heads or ()):
        refuse("--head takes the 64 characters that an earlier `cell verify` printed")
    count, checks, heads, lost = 0, [], {}, kept_heads or []
    with refusing(StorageError), ExitStack() as stack:
        for folder in _with_trials(data_dir):
            records = stack.enter_context(Records.open(folder))
            ids = verification.finished_ids(records)[::-1][:last]
            count += len(ids)
            checks.append(_problems(records, ids, archived))
            if records.database.format_on_disk < FIRST_CHAINED_FORMAT:
                tell(f"{folder} has no chain of hashes until `cell migrate` begins one")
                continue
            key = "head" if folder == data_dir else "trials_head"
            heads[key] = verification.chain_head(records)
            tell(f"Head of the chain in {folder}: {heads[key]}")
            lost = [head for head in lost if not verification.reaches(records, head)]
        checks.append(
            f"The chain lacks the head {head}: it was cut off or rewritten since" for head in lost
        )
        summary = f"Checked the database, the kept bundles and {count} inspections"
        _conclude(chain(*checks), summary, {"inspections": count, **heads}, as_json)


def migrate(data_dir: DataDirOption = DEFAULT_DATA_DIR) -> None:
    """Bring a data folder to this release's format. Back it up first: there is no way back."""
    from cell.records.database import MIGRATIONS
    from cell.records.errors import StorageError
    from cell.records.reader import Records
    from cell.records.store import Store

    latest = len(MIGRATIONS)
    with refusing(StorageError):
        for folder in _with_trials(data_dir):
            with Records.open(folder) as records:
                before = records.database.format_on_disk
            if before < latest:
                with Store(folder, _now) as store:
                    store.audit("cell migrate", "migrated", **{"from": before, "to": latest})
            was = f"was {before}" if before < latest else "unchanged"
            tell(f"{folder} has format {latest} ({was})")


def _with_trials(data_dir: Path) -> list[Path]:
    from cell.records.database import has_database
    from cell.records.purpose import TRIALS

    return [data_dir, *filter(has_database, [data_dir / TRIALS])]


def _problems(records: "Records", ids: list[int], archived: bool) -> Iterator[str]:
    from cell.records import verification

    yield from verification.database_problems(records)
    yield from verification.setup_problems(records)
    for id_ in ids:
        yield from verification.inspection_problems(records, id_, archived=archived)


def _conclude(
    problems: Iterable[str], summary: str, counts: Mapping[str, object], as_json: bool
) -> None:
    from cell.cli.verdict_text import printable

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


def _now() -> datetime:
    return datetime.now().astimezone()
