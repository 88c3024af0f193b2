"""What there is to see of an inspection: marks on its part, their close-ups, and their words."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import cv2
import numpy as np
import shapely
from pydantic import BaseModel, Field

from cell.configuration.lights import PlainLight
from cell.inspection.callouts import Capsule, Point
from cell.inspection.conditions import BRIGHTNESS
from cell.inspection.grid import DEFAULT_MM_PER_PX
from cell.inspection.judgement import Edges, Finding, Outline, Ring, Verdict
from cell.inspection.mosaic import Mosaic
from cell.inspection.paint_figures import PAINT
from cell.inspection.pixels import Bytes
from cell.inspection.verdict_rule import SEVERITY
from cell.records.errors import StorageError
from cell.records.picture_files import FaceFiles, PictureFile
from cell.records.replay import StoredInspection
from cell.records.wording import size_text
from cell.reports.places import place_words
from cell.reports.shape import SideShape, photograph_shape, shape_of
from models.data.images import encode_jpeg

_MOST_MARKS = 200
_BESIDE_OUTLINE = 0.5
_LEAST_CROP = {"mm": 24, "px": 96}
_CROP_OVER_FLAW = 1.8
_CROP_PX = 240
_GREY_SHOWN_AS_STORED = 85
_DIMMEST, _BRIGHTEST = 0.35, 2.0
_BACKGROUND = (28, 30, 34)


class CloseUpInfo(BaseModel):
    light: str = Field(description="In words.")
    edges: Edges = Field(description="Left, top, right and bottom, on the face.")


class Mark(BaseModel):
    number: int = Field(description="From 1, the worst first.")
    finding: int | None = Field(description="Its place among defects and then tolerated, from 0.")
    verdict: Verdict = Field(description="ERROR for an area that was not seen.")
    name: str
    size: str
    place: str
    face: str
    unit: str
    point: Point
    capsule: Capsule | None = Field(description="Around it. None for the paint as a whole.")
    rings: list[Ring] = Field(default=[], description="Of an area that was not seen.")
    close_up: CloseUpInfo | None = None


@dataclass(frozen=True)
class Result:
    stored: StoredInspection
    files: Mapping[str, FaceFiles]

    @cached_property
    def edges(self) -> dict[str, Edges]:
        """Of each face's unmarked picture. One that cannot be placed is left out."""
        edges = {}
        for face in self.stored.setup.recipe.faces():
            if face.name not in self.files:
                continue
            if known := self.files[face.name].unmarked.edges:
                edges[face.name] = known
            elif face.outline:
                left, bottom, right, top = face.surface().bounds
                edges[face.name] = left, top, right, bottom
            elif size := self._photograph_size(face.name):
                edges[face.name] = 0, 0, *size
        return edges

    @cached_property
    def brightness(self) -> dict[str, float]:
        """By face: what gives a levelled picture its paint's lightness back."""
        recipe = self.stored.setup.recipe
        light = recipe.plainest_light()
        grey = self.stored.record.outcome.conditions.get(f"{BRIGHTNESS}:{light.name}")
        if grey is None or not isinstance(light, PlainLight):
            return {}
        # One for the whole part, or its faces would seem to differ in colour.
        gain = round(min(max(grey / _GREY_SHOWN_AS_STORED, _DIMMEST), _BRIGHTEST), 2)
        return {face.name: gain for face in recipe.faces() if face.outline}

    @cached_property
    def photographs(self) -> list[SideShape]:
        names = [face.name for face in self.stored.setup.recipe.faces() if not face.outline]
        return [
            photograph_shape(name, *self.edges[name][2:]) for name in names if name in self.edges
        ]

    @cached_property
    def sides(self) -> list[SideShape]:
        return [*shape_of(self.stored.setup.recipe), *self.photographs]

    def side_of(self, face: str) -> SideShape | None:
        """In which it is inspected."""
        return next((side for side in self.sides if side.inspects(face)), None)

    @cached_property
    def marks(self) -> list[Mark]:
        outcome = self.stored.record.outcome
        findings = (*outcome.defects, *outcome.tolerated)[:_MOST_MARKS]
        unseen = sorted(outcome.explanation.uncovered, key=lambda each: -_region(each).area)
        marks = [
            *map(self._of_finding, range(len(findings)), findings),
            *map(self._of_area, unseen),
        ]
        marks.sort(key=lambda mark: -SEVERITY.index(mark.verdict))
        return [
            mark.model_copy(update={"number": number, "close_up": self._close_up_info(mark)})
            for number, mark in enumerate(marks, 1)
        ]

    def picture(self, face: str) -> Bytes | None:
        """Unmarked. None if it is missing or damaged."""
        with suppress(StorageError):
            jpeg = np.frombuffer(self.files[face].unmarked.read(), np.uint8)
            bgr = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
            return None if bgr is None else np.ascontiguousarray(bgr[..., ::-1], np.uint8)
        return None

    def close_up(self, mark: Mark) -> bytes | None:
        """As it was stored, or else cut from the face's picture. Raises StorageError."""
        if file := self._close_up_file(mark):
            return file.read()
        if mark.close_up is None or (picture := self.picture(mark.face)) is None:
            return None
        whole, wanted = np.reshape([self.edges[mark.face], mark.close_up.edges], (2, 2, 2))
        per_unit = picture.shape[1::-1] / (whole[1] - whole[0])
        step = (wanted[1] - wanted[0]) * per_unit / _CROP_PX
        start = (wanted[0] - whole[0]) * per_unit + step / 2 - 0.5
        cut = cv2.warpAffine(
            picture,
            np.column_stack([np.diag(step), start]),
            (_CROP_PX, _CROP_PX),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderValue=_BACKGROUND,
        )
        return encode_jpeg(np.asarray(cut, np.uint8))

    def _of_finding(self, number: int, finding: Finding) -> Mark:
        point, is_paint = (finding.x, finding.y), finding.model == PAINT
        name = "Flaw" if finding.kind == "unknown" else finding.kind.replace("_", " ").capitalize()
        place = (
            f"Face {finding.face}" if is_paint else self._place(finding.face, point, finding.unit)
        )
        return Mark(
            number=0,
            finding=number,
            verdict=finding.verdict,
            # Or its ring would seem to point at one spot.
            name=f"{name} all over" if is_paint else name,
            size=size_text(finding),
            place=place + (f", in zone {finding.zone}" if finding.zone else ""),
            face=finding.face,
            unit=finding.unit,
            point=point,
            capsule=None if is_paint else self._on_curve(finding.face, self._capsule(finding)),
        )

    def _capsule(self, finding: Finding) -> Capsule:
        """Around its outline, if one was kept: a scratch or a run is far from round."""
        point = (finding.x, finding.y)
        around = Capsule(point, point, finding.size / 2)
        hulls = [
            shapely.MultiPoint(np.vstack(each.rings)).convex_hull
            for each in self.stored.record.outcome.explanation.outlines
            if (each.face, each.kind) == (finding.face, finding.kind)
        ]
        middle = shapely.Point(point)
        if not (hulls := [hull for hull in hulls if hull.distance(middle) <= _BESIDE_OUTLINE]):
            return around
        own = min(hulls, key=lambda hull: hull.centroid.distance(middle))
        capsule = Capsule.around(shapely.get_coordinates(own))
        return replace(capsule, radius=max(capsule.radius, around.radius - capsule.spine().length))

    def _on_curve(self, face: str, capsule: Capsule) -> Capsule:
        """It is drawn straight from end to end, so it widens by what the surface bulges."""
        if (side := self.side_of(face)) is None or capsule.start == capsule.end:
            return capsule
        along = np.linspace(capsule.start, capsule.end, 5)
        points_mm = np.array([side.locate(face, (x, y))[0] for x, y in along])
        chord_mm = np.linspace(points_mm[0], points_mm[-1], len(along))
        bulge_mm = float(np.linalg.norm(points_mm - chord_mm, axis=1).max())
        return replace(capsule, radius=capsule.radius + bulge_mm)

    def _of_area(self, outline: Outline) -> Mark:
        region = _region(outline)
        # Its rings run through the middles of the cells around it.
        area_mm2 = region.buffer(-DEFAULT_MM_PER_PX / 2, join_style="mitre").area
        (point,) = map(tuple, shapely.get_coordinates(region.representative_point()).tolist())
        return Mark(
            number=0,
            finding=None,
            verdict=Verdict.ERROR,
            name="Not seen",
            size=f"about {max(area_mm2, 1):,.0f} mm²",
            place=self._place(outline.face, point, "mm"),
            face=outline.face,
            unit="mm",
            point=point,
            capsule=self._on_curve(outline.face, Capsule.around(np.vstack(outline.rings))),
            rings=list(outline.rings),
        )

    def _place(self, face: str, point: Point, unit: str) -> str:
        if (side := self.side_of(face)) is None:
            return f"Face {face}, at {point[0]:.0f}, {point[1]:.0f} {unit}"
        words = place_words(side, face, point, unit)
        if len(self.sides) == 1:
            return words
        return f"Side “{side.name}”, {words[0].lower()}{words[1:]}"

    def _close_up_file(self, mark: Mark) -> PictureFile | None:
        stored = self.files[mark.face].close_ups if mark.face in self.files else ()
        return next((file for file in stored if file.at == mark.point), None)

    def _close_up_info(self, mark: Mark) -> CloseUpInfo | None:
        if (file := self._close_up_file(mark)) and file.light and file.edges:
            return CloseUpInfo(light=file.light, edges=file.edges)
        if mark.capsule is None or mark.face not in self.edges:
            return None
        spine, (_, top, _, bottom) = mark.capsule.spine(), self.edges[mark.face]
        across = _CROP_OVER_FLAW * (spine.length + 2 * mark.capsule.radius)
        half = np.array([1, np.sign(bottom - top)]) * max(across, _LEAST_CROP[mark.unit]) / 2
        (centre,) = shapely.get_coordinates(spine.centroid)
        edges = np.array([centre - half, centre + half]).round(2).ravel().tolist()
        return CloseUpInfo(light="From the face's picture", edges=edges)

    def _photograph_size(self, face: str) -> tuple[int, int] | None:
        """0.1.0 kept no scale with a reduced picture, so only its frame tells."""
        if (picture := self.picture(face)) is None:
            return None
        rows, columns = picture.shape[:2]
        if Mosaic.scale_for((rows + 1, columns + 1)) < 1:
            rows, columns = next(self._frame_shapes(face), (rows, columns))
        return columns, rows

    def _frame_shapes(self, face: str) -> Iterator[tuple[int, ...]]:
        sides = self.stored.setup.recipe.sides
        views = {view.name for side in sides for view in side.views if view.face == face}
        with suppress(StorageError):
            for capture in self.stored.captures():
                if capture.view in views:
                    yield next(iter(capture.frames.values())).pixels.shape[:2]


def _region(outline: Outline) -> shapely.Geometry:
    """A ring inside another is a hole."""
    rings = (shapely.Polygon(ring).buffer(0) for ring in outline.rings if len(ring) > 2)
    region = reduce(shapely.symmetric_difference, rings, shapely.Polygon())
    return shapely.MultiPoint(np.vstack(outline.rings)) if region.is_empty else region
