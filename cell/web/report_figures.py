"""The pictures of a part's report: stills of the part with their marks, and close-ups."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cell.inspection.callouts import Capsule, Tag, place_tags
from cell.inspection.judgement import Verdict
from cell.records.errors import StorageError
from cell.reports.still import Still, stills_showing
from cell.web.result import Mark, Result
from models.data.images import encode_jpeg

GAP_PX, LEAST_RADIUS_PX, RING_PX = 10, 18, 17
_TAG_HEIGHT_PX, _LETTER_PX = 42, 16
_MOST_CLOSE_UPS = 8
_MOST_TOLERATED_CLOSE_UPS = 2


@dataclass(frozen=True)
class Callout:
    """In a still's pixels."""

    verdict: Verdict
    capsule: Capsule
    area: str
    """An SVG path, of what was not seen."""
    text: str
    tag: Tag | None


@dataclass(frozen=True)
class Figure:
    jpeg: bytes
    size_px: tuple[int, int]
    caption: str
    callouts: list[Callout]


def figures_of(result: Result) -> Iterator[Figure]:
    """None of a part of which nothing was seen."""
    if not result.edges and not result.marks:
        return
    pictures = {
        face: ((rgb * result.brightness.get(face, 1.0)).clip(0, 255).astype(np.uint8), edges)
        for face, edges in result.edges.items()
        if (rgb := result.picture(face)) is not None
    }
    for side in result.sides:
        marks = [mark for mark in result.marks if side.inspects(mark.face)]
        places = [side.locate(mark.face, mark.point) for mark in marks]
        worst = [at for mark, at in zip(marks, places, strict=True) if mark.verdict != Verdict.OK]
        for still in stills_showing(side, worst):
            shown = [mark for mark, at in zip(marks, places, strict=True) if still.shows(at)]
            words = [
                f"Side “{side.name}”" if len(result.sides) > 1 else "",
                "" if side.is_flat else still.direction,
            ]
            jpeg = encode_jpeg(still.draw(pictures), full_colour=True)
            yield Figure(
                jpeg, still.size_px, ". ".join(filter(None, words)), _callouts(still, shown)
            )


def close_ups_of(result: Result) -> Iterator[tuple[Mark, bytes]]:
    defects = [mark for mark in result.marks if mark.verdict is not Verdict.OK]
    for mark in defects[:_MOST_CLOSE_UPS] or result.marks[:_MOST_TOLERATED_CLOSE_UPS]:
        with suppress(StorageError):
            if jpeg := result.close_up(mark):
                yield mark, jpeg


def _callouts(still: Still, marks: Sequence[Mark]) -> list[Callout]:
    def pixel(mark: Mark, point: Sequence[float]) -> tuple[float, float]:
        return still.pixel(still.side.locate(mark.face, (point[0], point[1]))[0])

    capsules = []
    for mark in marks:
        on_face = mark.capsule or Capsule(mark.point, mark.point, 0)
        radius_px = max(on_face.radius * still.px_per_mm + GAP_PX, LEAST_RADIUS_PX)
        capsules.append(Capsule(pixel(mark, on_face.start), pixel(mark, on_face.end), radius_px))
    wordings = [(f"{m.number} {m.name}", str(m.number)) for m in marks if m.verdict != Verdict.OK]
    tags = place_tags(
        [Capsule(each.start, each.end, each.radius + RING_PX) for each in capsules],
        [[(_LETTER_PX * (len(text) + 1.5), _TAG_HEIGHT_PX) for text in each] for each in wordings],
        still.size_px,
    )
    callouts = []
    for number, (mark, capsule) in enumerate(zip(marks, capsules, strict=True)):
        tag = tags[number] if number < len(tags) else None
        rings = ([pixel(mark, point) for point in ring] for ring in mark.rings)
        area = "".join(f"M{' '.join(f'{x},{y}' for x, y in ring)}Z" for ring in rings)
        text = wordings[number][tag.wording] if tag else ""
        callouts.append(Callout(mark.verdict, capsule, area, text, tag))
    return callouts
