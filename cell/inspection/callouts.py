"""Rings around flaws, and places for their tags that hide none. static/callouts.js does alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import shapely

from cell.inspection.pixels import Matrix

Point = tuple[float, float]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

MOST_TAGS = 12
_GAPS = (0.4, 1.2, 2.4, 4)
"""Between ring and tag, in tag heights."""
_ANGLES_DEG = (-45, -135, 45, 135, 0, 180, -90, 90, -20, -160, 20, 160)
_ELONGATED = 2


@dataclass(frozen=True)
class Capsule:
    """All within a distance of a line: a circle around a dent, and a loop along a scratch."""

    start: Point
    end: Point
    radius: float

    @classmethod
    def around(cls, points: Matrix) -> "Capsule":
        corners = cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))).astype(float)
        across, along = sorted(np.diff(corners[:3], axis=0), key=lambda side: math.hypot(*side))
        centre, length, width = corners.mean(axis=0), math.hypot(*along), math.hypot(*across)
        half = along / 2 * (1 - width / length) if length > _ELONGATED * width else 0 * along
        start, end = (tuple(each.tolist()) for each in (centre - half, centre + half))
        reach = shapely.distance(cls(start, end, 0).spine(), shapely.points(points)).max()
        return cls(start, end, float(reach))

    def spine(self) -> shapely.Geometry:
        return shapely.MultiPoint([self.start, self.end]).convex_hull


@dataclass(frozen=True)
class Tag:
    box: Box
    leader: tuple[Point, Point]
    """From the ring to the box."""
    wording: int
    """Which of its sizes found room."""


def place_tags(
    rings: Sequence[Capsule], sizes: Sequence[Sequence[Point]], frame: Point
) -> list[Tag | None]:
    """For the first rings, each with the sizes of its wordings, the fullest first."""
    spines = np.array([ring.spine() for ring in rings])
    radii = np.array([ring.radius for ring in rings])
    within, taken = shapely.box(0, 0, *frame), shapely.Polygon()
    tags: list[Tag | None] = []
    for ring, wordings in zip(rings, sizes[:MOST_TAGS], strict=False):
        tags.append(None)
        for tag in _candidates(ring, wordings):
            box = shapely.box(*tag.box)
            is_free = within.covers(box) and not taken.intersects(box)
            if is_free and (shapely.distance(box, spines) >= radii).all():
                tags[-1], taken = tag, taken | box.buffer(2)
                break
    return tags


def _candidates(ring: Capsule, wordings: Sequence[Point]) -> Iterator[Tag]:
    ends = dict.fromkeys([ring.end, ring.start])
    for (wording, (width, height)), gap, (x, y), angle_deg in product(
        enumerate(wordings), _GAPS, ends, _ANGLES_DEG
    ):
        right, down = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
        near, far = (
            (x + right * reach, y + down * reach)
            for reach in (ring.radius, ring.radius + gap * height)
        )
        left = far[0] - width * (1 - min(max(2 * right, -1), 1)) / 2
        top = far[1] - height * (1 - min(max(2 * down, -1), 1)) / 2
        yield Tag((left, top, left + width, top + height), (near, far), wording)
