"""`cell users`: who may sign in to the operator station."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption, JsonOption
from cell.cli.output import print_json, refusing, tell
from cell.records.accounts import AccountRefused, Accounts, Role
from cell.records.audit import system_account
from cell.records.database import has_database, local_time
from cell.records.errors import StorageError, storage_errors
from cell.records.layout import INSPECTIONS

users = typer.Typer(
    name="users",
    help="Manage who may sign in to the operator station. Works while the cell runs.",
    no_args_is_help=True,
)

_Name = Annotated[str, typer.Argument(metavar="NAME")]


@users.command("list")
def list_users(data_dir: DataDirOption = DEFAULT_DATA_DIR, as_json: JsonOption = False) -> None:
    """List the users and their roles."""
    with _accounts(data_dir, writable=False) as accounts:
        found = accounts.all()
    for account in found:
        if as_json:
            print_json({"name": account.name, "role": account.role})
        else:
            print(f"{account.role:9} {account.name}")
    if not found:
        tell("There are no users. Add one with `cell users add NAME --role admin`")


@users.command()
def add(
    name: _Name,
    role: Annotated[Role, typer.Option(case_sensitive=False)] = Role.OPERATOR,
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
) -> None:
    """Add a user. The password is asked for, or is the first line of standard input."""
    with _accounts(data_dir, create=True) as accounts:
        accounts.require_free(name)
        accounts.add(name, role, _read_password(), system_account())
        tell(f"Added {accounts.require(name).name} as {role} to the cell in {data_dir}")
    # A mistyped or forgotten --data-dir makes a new folder, whose users no station knows.
    if not any(data_dir.glob(f"{INSPECTIONS}/*")):
        tell(
            f"warning: no part has been inspected in {data_dir.absolute()}. "
            "If the cell keeps its records elsewhere, name that folder with --data-dir"
        )


@users.command()
def password(name: _Name, data_dir: DataDirOption = DEFAULT_DATA_DIR) -> None:
    """Set a user's password, which signs them out everywhere."""
    with _accounts(data_dir) as accounts:
        name = accounts.require(name).name
        accounts.set_password(name, _read_password(), system_account())
    tell(f"Changed the password of {name}")


@users.command()
def role(
    name: _Name,
    role: Annotated[Role, typer.Argument(case_sensitive=False)],
    data_dir: DataDirOption = DEFAULT_DATA_DIR,
) -> None:
    """Set a user's role."""
    with _accounts(data_dir) as accounts:
        accounts.set_role(name, role, system_account())
        tell(f"{accounts.require(name).name} is now {role}")


@users.command()
def remove(name: _Name, data_dir: DataDirOption = DEFAULT_DATA_DIR) -> None:
    """Remove a user. The records keep the name."""
    with _accounts(data_dir) as accounts:
        name = accounts.require(name).name
        accounts.remove(name, system_account())
    tell(f"Removed {name}")


@contextmanager
def _accounts(data_dir: Path, writable: bool = True, create: bool = False) -> Iterator[Accounts]:
    from cell.records.reader import Records
    from cell.records.store import Store

    with refusing(StorageError, AccountRefused):
        with storage_errors(f"open {data_dir}"):
            if create and not has_database(data_dir):
                Store(data_dir, local_time).close()
        with Records.open(data_dir, writable=writable) as records:
            yield Accounts(records.database)


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n").removeprefix("\ufeff")
