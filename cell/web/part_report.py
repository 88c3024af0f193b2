"""One part's history as an HTML page that needs no other file and runs no script."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import shapely

from cell.configuration.faces import Face
from cell.configuration.inspected import EDGE_MARGIN, exclusions_on
from cell.records.capture_files import read_verified
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews, release_status
from cell.records.wording import size_text, tolerated_text
from cell.reports.html import templates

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
    jpeg: bytes | None
    picture_problem: str | None
    bounds_mm: tuple[float, float, float, float] | None
    """Left, bottom, right and top, which are the picture's edges too."""
    excluded_path: str
    """SVG, in mm with y downwards."""


def part_report(records: Records, attempts: Sequence[Record], now: datetime) -> str:
    """`attempts` are all of one part's, oldest first."""
    reviews = Reviews(records)
    return _TEMPLATES.get_template("part_report.html").render(
        latest=attempts[-1],
        standing=release_status(records, attempts),
        simulated=any(record.simulated for record in attempts),
        attempts=[
            (record, list(_face_sections(records, record)), reviews.history(record.id))
            for record in reversed(attempts)
        ],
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


def _face_sections(records: Records, record: Record) -> Iterator[_FaceSection]:
    hashes = records.picture_hashes(record)
    for face in StoredInspection.load(records, record).setup.recipe.faces():
        jpeg, problem = None, None
        try:
            if face.name in hashes:
                jpeg = read_verified(record.pictures[face.name], hashes[face.name])
        except StorageError:
            problem = "The stored picture is missing or damaged."
        surface = face.surface() if face.outline else None
        yield _FaceSection(
            face.name,
            surface and surface.area,
            gaps_of(face, record.outcome.uncovered_mm2.get(face.name)),
            jpeg,
            problem,
            surface and surface.bounds,
            _svg_path(surface.difference(face.inspected())) if surface else "",
        )


def _svg_path(region: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(region))
    return " ".join(
        "M" + " ".join(f"{x:.2f},{-y:.2f}" for x, y in shapely.get_coordinates(ring)) + "Z"
        for ring in rings
    )
