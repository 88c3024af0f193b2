"""Picks the pattern LCD among the PC's monitors. It never guesses: one may be the operator's."""

from dataclasses import dataclass

from drivers.device import DeviceError
from drivers.display.settings import PygameSettings


@dataclass(frozen=True)
class Monitor:
    number: int
    name: str
    size_px: tuple[int, int]
    top_left_px: tuple[int, int] = (0, 0)

    def overlaps(self, other: "Monitor") -> bool:
        spans = zip(self.top_left_px, self.size_px, other.top_left_px, other.size_px, strict=True)
        return all(a < b + b_size and b < a + a_size for a, a_size, b, b_size in spans)

    def __str__(self) -> str:
        return f"{self.number}: {self.name}, {self.size_px[0]}×{self.size_px[1]}"


def choose_monitor(monitors: list[Monitor], settings: PygameSettings) -> Monitor:
    matches = [monitor for monitor in monitors if _answers_to(monitor, settings.monitor)]
    if len(matches) != 1:
        found = "; ".join(map(str, monitors)) or "none"
        missing = f"monitor {settings.monitor or 0} is missing"
        problem = "could be more than one monitor" if matches else missing
        remedy = "Check its cable and power, and set `display.monitor` to its number or name"
        raise DeviceError("display", f"{problem} (found {found})", remedy)
    if matches[0].size_px != settings.resolution_px:
        width_px, height_px = settings.resolution_px
        problem = f"should have {width_px}×{height_px} pixels, but is monitor {matches[0]}"
        remedy = "Select its native mode, or correct `display.monitor` or `display.resolution_px`"
        raise DeviceError("display", problem, remedy)
    # SDL places a window by its position, on the first monitor that it falls on.
    if other := next((m for m in monitors[: matches[0].number] if m.overlaps(matches[0])), None):
        remedy = (
            "Extend the desktop instead of mirroring it. If the LCD is an X screen of its own, "
            "name that in `display.x_display` and make the LCD its primary output, monitor 0"
        )
        raise DeviceError("display", f"shares its place with monitor {other}", remedy)
    return matches[0]


def _answers_to(monitor: Monitor, wanted: str | None) -> bool:
    if wanted is None:
        return True
    if wanted.isdecimal():
        return monitor.number == int(wanted)
    return monitor.name.casefold().startswith(wanted.casefold())
