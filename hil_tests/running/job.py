"""What the technician asked for."""

from dataclasses import dataclass
from pathlib import Path

DEVICES = ("camera", "display", "panel", "scanner", "turntable", "arm", "parts")
"""In the order of testing: the gauge first, and the interlocks before the axes that they guard."""
_TESTED_AT_REST = frozenset({"camera", "panel", "scanner"})


class JobError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    config: Path
    overrides: list[str]
    devices: list[str]
    only: list[str]
    recipe: str | None
    out: Path | None
    emulated: bool
    as_json: bool

    @property
    def may_move(self) -> bool:
        return not _TESTED_AT_REST.issuperset(map(str.lower, self.devices or DEVICES))

    def selects(self, device: str, test: str) -> bool:
        name = f"{device} {test}".lower()
        wanted = [text.lower().replace("_", " ") for text in self.only]
        return device in ([each.lower() for each in self.devices] or DEVICES) and (
            not wanted or any(text in name for text in wanted)
        )
