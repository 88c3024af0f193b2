"""One part's history as an HTML page that needs no other file and runs no script."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import jinja2
import shapely

from cell.configuration.faces import Face
from cell.judging.judgement import Verdict
from cell.records.errors import StorageError
from cell.records.frames import read_verified
from cell.records.reader import Records
from cell.records.record import Decision, Record, Review
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Gap:
    """Surface that the verdict says nothing about."""

    what: str
    why: str
    area_mm2: float | None
    """None on a photograph, which has no scale."""


@dataclass(frozen=True)
class _FaceSheet:
    name: str
    surface_mm2: float | None
    gaps: list[Gap]
    jpeg_base64: str | None
    picture_problem: str | None
    bounds_mm: tuple[float, float, float, float] | None
    """Left, bottom, right and top, which are the picture's edges too."""
    excluded_path: str
    """SVG, in mm with y downwards."""


def part_report(records: Records, attempts: Sequence[Record], now: datetime) -> str:
    """`attempts` are all of one part's, oldest first."""
    reviews = Reviews(records)
    released, standing = _standing(attempts)
    return _TEMPLATES.get_template("report.html").render(
        latest=attempts[-1],
        released=released,
        standing=standing,
        simulated=any(record.simulated for record in attempts),
        attempts=[
            (record, list(_sheets(records, record)), reviews.history(record.id))
            for record in reversed(attempts)
        ],
        now=now,
        version=version("inspection-cell"),
    )


def report_file_name(attempts: Sequence[Record]) -> str:
    """The UID keeps apart the part IDs that differ only in what a file name cannot hold."""
    first = attempts[0]
    return f"part-{re.sub(r'[^A-Za-z0-9_-]+', '_', first.part_id)[:64]}-{first.uid[:8]}.html"


def gaps_of(face: Face, uncovered_mm2: float | None) -> list[Gap]:
    """No area is counted twice. `uncovered_mm2` is None for a face that was not judged."""
    if uncovered_mm2 is None:
        area_mm2 = face.surface().area if face.outline else None
        return [Gap("The whole face", "The inspection ended before it was judged", area_mm2)]
    if face.outline is None:
        return [Gap("Anything outside the photograph", "The recipe has no outline to check", None)]
    rest = face.surface().buffer(-face.edge_margin_mm)
    margin = f"{face.edge_margin_mm:g} mm along the outline and any holes"
    gaps = [Gap("Edge margin", margin, face.surface().area - rest.area)]
    gaps = gaps if face.edge_margin_mm else []
    for zone in face.zones:
        if zone.excluded_because:
            area_mm2 = rest.intersection(zone.polygon()).area
            gaps.append(Gap(f"Excluded zone {zone.name}", zone.excluded_because, area_mm2))
            rest = rest.difference(zone.polygon())
    if uncovered_mm2:
        gaps.append(Gap("Uncovered", "Not seen usably; magenta in the picture", uncovered_mm2))
    return gaps


def _standing(attempts: Sequence[Record]) -> tuple[bool, str]:
    """The latest word on the part: a person's, if it is newer than the latest attempt."""
    latest = attempts[-1]
    decisions = [record.review for record in attempts if record.review]
    last_word: Review | None
    if latest.review:
        # Of the decisions since, only a rejection can overturn this one.
        since = [d for d in decisions if d.id > latest.review.id and d.decision is Decision.REJECT]
        last_word = (*since, latest.review)[0]
    else:
        # An OK stands only if no earlier attempt was rejected, so any rejection came after it.
        rejections = [d for d in decisions if d.decision is Decision.REJECT]
        last_word = rejections[0] if rejections and latest.verdict is Verdict.OK else None
    if last_word:
        accepted = last_word.decision is Decision.ACCEPT
        return accepted, f"{last_word.decision.capitalize()}ed by {last_word.reviewer}"
    return latest.verdict is Verdict.OK, {
        Verdict.OK: "Passed by the cell",
        Verdict.REVIEW: "Awaiting a person's decision",
        Verdict.NOK: "Rejected by the cell",
        Verdict.ERROR: "The inspection did not complete",
    }[latest.verdict]


def _sheets(records: Records, record: Record) -> Iterator[_FaceSheet]:
    hashes = records.picture_hashes(record)
    for face in StoredInspection.load(records, record).setup.recipe.faces():
        jpeg, problem = None, None
        try:
            if face.name in hashes:
                jpeg = read_verified(record.pictures[face.name], hashes[face.name])
        except StorageError:
            problem = "The stored picture is missing or damaged."
        surface = face.surface() if face.outline else None
        yield _FaceSheet(
            face.name,
            surface and surface.area,
            gaps_of(face, record.outcome.uncovered_mm2.get(face.name)),
            base64.b64encode(jpeg).decode() if jpeg else None,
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
