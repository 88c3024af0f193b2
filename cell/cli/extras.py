"""Commands that need more than the base installation."""

import sys
from importlib.util import find_spec

from cell.cli.output import refuse


def require_extra(extra: str, *modules: str) -> None:
    """By path: on a package index, the product's name is nobody's or a stranger's."""
    if not all(map(find_spec, modules)):
        refuse(
            f"this needs the `{extra}` extra. In the checkout, run: "
            f"{sys.executable} -m pip install --constraint constraints.txt '.[{extra}]'"
        )
