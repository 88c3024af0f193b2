"""The cell at a glance, on a terminal."""

import asyncio
import os
import sys
from collections import deque
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from rich import box
from rich.color import Color
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.style import Style
from rich.table import Table
from rich.text import Text

from cell.cli.output import printable
from cell.cli.serving import Truth
from cell.control.state_machine import FAULTED
from cell.control.status import Status, StatusFeed
from cell.inspection.judgement import Finding, Verdict
from cell.records.record import Record
from cell.records.wording import size_text, tolerated_text
from drivers.device import Provenance

_COLOURS = {
    Verdict.OK: "green",
    Verdict.REVIEW: "yellow",
    Verdict.NOK: "red",
    Verdict.ERROR: "magenta",
}
_MARKS = {Verdict.OK: "✓", Verdict.REVIEW: "?", Verdict.NOK: "✗", Verdict.ERROR: "!"}
_FRAME_PERIOD_S = 0.1
_MAX_COLUMNS = 110
_DEFECTS_SHOWN = 4
_HISTORY = 24
_THUMBNAIL_PX = (30, 18)
_COLUMNS_FOR_THUMBNAIL = 100


class LiveView:
    def __init__(self, feed: StatusFeed, truth: Truth | None, keys: str | None) -> None:
        self._feed, self._truth, self._keys = feed, truth, keys
        self._planted: list[str] | None = None
        self._history: deque[Verdict] = deque(maxlen=_HISTORY)
        feed.subscribe_to_records(self._remember)

    async def show(self) -> None:
        console = Console(stderr=True)
        # Results that are piped elsewhere must not be drawn on the terminal instead.
        with Live(console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as live:
            try:
                while True:
                    live.update(self.render(console.width), refresh=True)
                    await self._next_change()
            finally:
                live.update(self.render(console.width))

    def render(self, columns: int) -> RenderableType:
        status = self._feed.current
        title = Text.assemble((" Inspection cell ", "bold"), f"· {status.recipe} ")
        if status.provenance not in (None, Provenance.REAL):
            title.append(f" {status.provenance} ".upper(), "bold black on cyan")
            title.append(" ")
        parts = [_state(status), Text(), self._last_part(status, columns), Text(), self._totals()]
        return Panel(
            Group(*parts),
            title=title,
            title_align="left",
            subtitle=Text(f" {self._keys} ", "dim") if self._keys else None,
            box=box.ROUNDED,
            border_style="red" if status.machine.state in FAULTED else "bright_black",
            width=min(columns, _MAX_COLUMNS),
            padding=(1, 2),
        )

    async def _next_change(self) -> None:
        shown = self._feed.current
        await asyncio.sleep(_FRAME_PERIOD_S)
        await self._feed.wait_for(lambda status: status is not shown)

    def _remember(self, record: Record) -> None:
        self._history.append(record.verdict)
        self._planted = self._truth() if self._truth else None

    def _last_part(self, status: Status, columns: int) -> RenderableType:
        record = status.last
        if record is None:
            return Text("No verdict yet", "dim")
        badge = f" {_MARKS[record.verdict]} {record.verdict} "
        heading = Text.assemble(
            (badge, f"bold reverse {_COLOURS[record.verdict]}"),
            f"  Part {record.id}  ",
            (printable(record.source or record.part_id), "dim"),
            (f"  {record.cycle_s or 0:.1f} s", "dim"),
        )
        lines: list[RenderableType] = [heading]
        defects = record.outcome.defects
        if record.verdict is Verdict.ERROR or not defects:
            lines.append(Text(printable(record.outcome.reason)))
        if defects:
            lines.append(_defect_table(defects))
        if tolerated := tolerated_text(record.outcome):
            lines.append(Text(printable(tolerated)))
        lines.append(Text(record.inspected.statement))
        if self._planted is not None:
            planted = ", ".join(self._planted) or "nothing beyond the limits"
            lines.append(Text.assemble(("Planted  ", "dim"), planted))
        links = [_link(path) for path in record.pictures.values()]
        if not record.pictures or columns < _COLUMNS_FOR_THUMBNAIL:
            return Group(*lines, *links)
        beside = Table.grid(padding=(0, 2), expand=True)
        beside.add_column(ratio=1)
        beside.add_column(width=_THUMBNAIL_PX[0], no_wrap=True)
        worst = record.pictures.get(defects[0].face) if defects else None
        beside.add_row(Group(*lines), _thumbnail(worst or next(iter(record.pictures.values()))))
        return Group(beside, *links)

    def _totals(self) -> Text:
        line = Text()
        for verdict, count in self._feed.current.totals.items():
            line.append(f"{verdict} {count}   ", f"bold {_COLOURS[verdict]}" if count else "dim")
        for verdict in self._history:
            line.append(_MARKS[verdict], _COLOURS[verdict])
        return line


def _state(status: Status) -> RenderableType:
    outputs, machine, part = status.outputs, status.machine, status.part
    lamps = [(outputs.green, "green"), (outputs.amber, "yellow"), (outputs.red, "red")]
    headline = Text.assemble(
        *(("● ", colour) if lit else ("○ ", "bright_black") for lit, colour in lamps),
        (f" {machine.state.name.capitalize():11}", "bold red" if machine.fault else "bold"),
        ("safe to load  ", "green") if outputs.safe_to_load else "",
        ("door open", "yellow") if not machine.interlocks.door_closed else "",
    )
    advice = Text(printable(status.instruction), "red" if machine.fault else "")
    if status.notice:
        advice.append(f"\n{printable(status.notice)}", "yellow")
    bars = Table.grid(padding=(0, 2))
    views, captured, inspected = (part.views, part.captured, part.inspected) if part else (1, 0, 0)
    for name, done in (("Captured", captured), ("Inspected", inspected)):
        bar = ProgressBar(views, done, width=40, complete_style="cyan", finished_style="cyan")
        bars.add_row(Text(name, "dim"), bar, Text(f"view {done} of {views}" if part else ""))
    return Group(headline, advice, bars)


def _link(picture: Path) -> Text:
    shown = printable(min(str(picture), os.path.relpath(picture), key=len))
    link = Text(shown, Style(link=picture.as_uri()))
    return Text.assemble(("Picture  ", "dim"), link, overflow="fold")


def _defect_table(defects: tuple[Finding, ...]) -> Table:
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("Defect")
    for heading in ("Size", f"At ({defects[0].unit})", "Sure"):
        table.add_column(heading, justify="right")
    for defect in defects[:_DEFECTS_SHOWN]:
        table.add_row(
            Text(printable(defect.kind), _COLOURS[defect.verdict]),
            size_text(defect),
            f"{defect.x:.0f}, {defect.y:.0f}",
            f"{defect.confidence:.0%}",
        )
    if len(defects) > _DEFECTS_SHOWN:
        table.add_row(Text(f"and {len(defects) - _DEFECTS_SHOWN} more", "dim"))
    return table


@lru_cache(maxsize=1)
def _thumbnail(path: Path) -> Text:
    """Each character is two pixels, one above the other."""
    try:
        with Image.open(path) as picture:
            picture.draft("RGB", _THUMBNAIL_PX)
            pixels = np.asarray(ImageOps.contain(picture.convert("RGB"), _THUMBNAIL_PX))
    except (OSError, ValueError):
        return Text()
    rows = [
        Text.assemble(
            *(
                ("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
                for top, bottom in zip(upper, lower, strict=True)
            )
        )
        for upper, lower in zip(pixels[::2], pixels[1::2], strict=False)
    ]
    return Text("\n").join(rows)
