"""One part's history as an HTML page that needs no other file and runs no script."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cell.configuration.faces import Face
from cell.configuration.inspected import EDGE_MARGIN, exclusions_on
from cell.records.errors import StorageError
from cell.records.outbox import Outbox, OutboxMessage
from cell.records.reader import Records
from cell.records.record import Record, Review
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews, release_status
from cell.records.wording import size_text, tolerated_text
from cell.reports.html import templates
from cell.web.report_figures import RING_PX, Figure, close_ups_of, figures_of
from cell.web.result import Mark, Result

_TEMPLATES = templates(Path(__file__).parent, size=size_text, tolerated=tolerated_text)


@dataclass(frozen=True)
class CoverageGap:
    """Surface that the verdict says nothing about."""

    what: str
    why: str
    area_mm2: float | None
    """None on a photograph, which has no scale."""


@dataclass(frozen=True)
class _FaceSection:
    name: str
    surface_mm2: float | None
    gaps: list[CoverageGap]
    picture_problem: str | None


@dataclass(frozen=True)
class _Attempt:
    record: Record
    reviews: Sequence[Review]
    messages: Sequence[OutboxMessage]
    marks: Mapping[int | None, Mark]
    """By the places of their findings."""
    figures: Sequence[Figure]
    close_ups: Sequence[tuple[Mark, bytes]]
    faces: Sequence[_FaceSection]


def part_report(records: Records, attempts: Sequence[Record], now: datetime) -> str:
    """`attempts` are all of one part's, oldest first."""
    return _TEMPLATES.get_template("part_report.html").render(
        latest=attempts[-1],
        standing=release_status(records, attempts),
        simulated=any(record.simulated for record in attempts),
        attempts=[_attempt(records, record) for record in reversed(attempts)],
        ring_px=RING_PX,
        now=now,
    )


def report_file_name(attempts: Sequence[Record]) -> str:
    """The UID keeps apart the part IDs that differ only in what a file name cannot hold."""
    first = attempts[0]
    return f"part-{re.sub(r'[^A-Za-z0-9_-]+', '_', first.part_id)[:64]}-{first.uid[:8]}.html"


def gaps_of(face: Face, uncovered_mm2: float | None) -> list[CoverageGap]:
    """No area is counted twice. `uncovered_mm2` is None for a face that was not judged."""
    if uncovered_mm2 is None:
        area_mm2 = face.surface().area if face.outline else None
        return [
            CoverageGap("The whole face", "The inspection ended before it was judged", area_mm2)
        ]
    if face.outline is None:
        return [
            CoverageGap(
                "Anything outside the photograph", "The recipe has no outline to check", None
            )
        ]
    gaps = []
    for each in exclusions_on(face):
        name = each.name.removeprefix(f"{face.name}/")
        what = "Edge margin" if name == EDGE_MARGIN else f"Excluded zone {name}"
        gaps.append(CoverageGap(what, each.because, each.area_mm2))
    if uncovered_mm2:
        gaps.append(
            CoverageGap("Uncovered", "Not seen usably; magenta in the picture", uncovered_mm2)
        )
    return gaps


def _attempt(records: Records, record: Record) -> _Attempt:
    result = Result(StoredInspection.load(records, record), records.picture_files(record))
    return _Attempt(
        record,
        Reviews(records).history(record.id),
        Outbox(records.database).of_inspection(record.id),
        {mark.finding: mark for mark in result.marks},
        list(figures_of(result)),
        list(close_ups_of(result)),
        list(_face_sections(result)),
    )


def _face_sections(result: Result) -> Iterator[_FaceSection]:
    uncovered_mm2 = result.stored.record.outcome.uncovered_mm2
    for face in result.stored.setup.recipe.faces():
        problem = None
        try:
            for file in result.files.get(face.name, ()):
                file.read()
        except StorageError:
            problem = "A stored picture is missing or damaged."
        area_mm2 = face.surface().area if face.outline else None
        yield _FaceSection(
            face.name, area_mm2, gaps_of(face, uncovered_mm2.get(face.name)), problem
        )
