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
from cell.configuration.inspected import EDGE_MARGIN, exclusions_on
from cell.records.capture_files import read_verified
from cell.records.errors import StorageError
from cell.records.reader import Records
from cell.records.record import Record
from cell.records.replay import StoredInspection
from cell.records.reviews import Reviews
from cell.records.standing import standing_of
from cell.records.wording import size_text, tolerated_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"size": size_text, "tolerated": tolerated_text}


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
    return _TEMPLATES.get_template("part_report.html").render(
        latest=attempts[-1],
        standing=standing_of(records, attempts),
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
    gaps = []
    for each in exclusions_on(face):
        name = each.name.removeprefix(f"{face.name}/")
        what = "Edge margin" if name == EDGE_MARGIN else f"Excluded zone {name}"
        gaps.append(Gap(what, each.because, each.area_mm2))
    if uncovered_mm2:
        gaps.append(Gap("Uncovered", "Not seen usably; magenta in the picture", uncovered_mm2))
    return gaps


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
