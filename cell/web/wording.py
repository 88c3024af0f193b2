"""Failures in words for the people at the station."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_FOLDERS = re.compile(r"(?<![\w.:/])/(?:[^\s/]+/)+")


def without_folders(text: str, data_dir: Path) -> str:
    """A file is named from the data folder, or else by its name alone."""
    for root in sorted({str(data_dir.absolute()), str(data_dir.resolve())}, key=len, reverse=True):
        text = text.replace(f"{root}/", "").replace(root, "the data folder")
    return _FOLDERS.sub("", text)


def invalid_input(error: Mapping[str, Any]) -> str:
    """From one of pydantic's errors, without what was sent."""
    place = ".".join(map(str, error["loc"][1:]))
    problem = str(error["msg"]).removeprefix("Value error, ")
    return f"{place or error['loc'][0]}: {problem}"
