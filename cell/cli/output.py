"""Results go to standard output; logs, progress and errors go to standard error."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from cell.configuration.inspected import InspectedSurface

BAD_INPUT = 2


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps(fields, allow_nan=False), flush=True)


def tell(message: str) -> None:
    """Progress or advice for a person, as plain text."""
    print(message, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Control characters as escapes, so that a barcode or file name cannot redraw the screen."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tell_printable(message: str) -> None:
    """For one line that quotes a name from outside."""
    tell(printable(message))


def exclusions_text(recipe: str, inspected: "InspectedSurface") -> str:
    listed = ". Not inspected:" if inspected.exclusions else ""
    heading = f"{recipe}: {inspected.statement}{listed}"
    return "\n  ".join([heading, *(printable(str(each)) for each in inspected.exclusions)])


def refuse(message: str) -> NoReturn:
    """End the command because of bad input or configuration."""
    tell(f"error: {message}")
    raise typer.Exit(BAD_INPUT)


@contextmanager
def refusing(*errors: type[Exception]) -> Iterator[None]:
    """Treat these errors as bad input: their message and exit status 2, with no traceback."""
    try:
        yield
    except errors as error:
        refuse(str(error))


def refusing_bad_input(*others: type[Exception]) -> AbstractContextManager[None]:
    """Refuses unusable settings, records, devices, bundles and data, and these `others`."""
    from cell.configuration.documents import ConfigError
    from cell.records.errors import StorageError
    from drivers.device import DeviceError
    from models.data.images import DataError
    from models.runtime.bundle import BundleError

    return refusing(ConfigError, StorageError, DeviceError, BundleError, DataError, *others)


@contextmanager
def refusing_bad_files(*others: type[Exception]) -> Iterator[None]:
    """As `refusing_bad_input`, and names a file that cannot be read or written."""
    with refusing_bad_input():
        try:
            yield
        except others as error:
            refuse(printable(str(error)))
        except OSError as error:
            refuse(printable(f"{error.filename}: {error.strerror}"))


def require_extra(extra: str, *modules: str) -> None:
    """By path: on a package index, the product's name is nobody's or a stranger's."""
    if not all(map(find_spec, modules)):
        refuse(
            f"this needs the `{extra}` extra. In the checkout, run: "
            f"{sys.executable} -m pip install --constraint constraints.txt '.[{extra}]'"
        )
