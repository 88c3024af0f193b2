"""Results go to standard output; logs, progress and errors go to standard error."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

import typer

BAD_INPUT = 2


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps(fields, allow_nan=False), flush=True)


def tell(message: str) -> None:
    """Progress or advice for a person, as plain text."""
    print(message, file=sys.stderr, flush=True)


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
