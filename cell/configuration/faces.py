"""The faces of a part, and what is acceptable on each."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal, Self

import shapely
from pydantic import ConfigDict, Field, model_validator

from cell.configuration.paint import PaintLimits
from cell.configuration.schema import Millimetres, Name, Pose, Section
from cell.configuration.standard import HOLLOWS, HUMPS, Standard, checked_limits, kind_and_measure

MAX_FACE_M2 = 2.5
"""Of its bounding box: 40 megapixels on the usual grid."""
MOST_CORNERS, MOST_REGIONS = 2000, 500
_FLOOR_UM_PER_MM = 3.0
_LEAST_FLOOR_UM = 5.0
"""In paint that waves by 1 mrad."""

Point = tuple[Millimetres, Millimetres]
Corners = Annotated[tuple[Point, ...], Field(min_length=3, max_length=MOST_CORNERS)]
Height = Annotated[
    Annotated[float, Field(ge=0, le=1000)] | None, Field(exclude_if=lambda um: um is None)
]
"""Left out unless given, so that a recipe without it keeps its hash."""


class FaceRegion(Section):
    """A polygon or a circle, in the face's frame."""

    corners_mm: Corners | None = None
    """A polygon's corners, in order."""
    centre_mm: Point | None = None
    """Or a circle's centre."""
    diameter_mm: float | None = Field(default=None, gt=0, le=5000)
    """The circle's diameter."""

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        given = (self.corners_mm is not None, self.centre_mm is not None, bool(self.diameter_mm))
        if given not in {(True, False, False), (False, True, True)}:
            raise ValueError("give either corners_mm, or centre_mm and diameter_mm")
        if not FaceRegion.polygon(self).is_valid:
            raise ValueError("the edges cross: list corners_mm in order around the shape")
        return self

    def polygon(self) -> shapely.Polygon:
        if self.diameter_mm is None:
            return shapely.Polygon(self.corners_mm)
        return shapely.Point(self.centre_mm).buffer(self.diameter_mm / 2)


def union_of(regions: Iterable[FaceRegion]) -> shapely.Geometry:
    return shapely.union_all([each.polygon() for each in regions])


class Limits(Section):
    """Also takes any other `<kind>_<measure>`. Only the bundle tells which kinds there are."""

    model_config = ConfigDict(extra="allow")

    dent_depth_um: float = Field(default=0, ge=0, le=1000)
    """Needs a `phase_shift` light, like all relief."""
    scratch_length_mm: float = Field(default=0, ge=0, le=1000)
    """A scratch's length."""
    lack_of_paint_width_mm: float = Field(default=0, ge=0, le=100)
    """A bare patch's width."""
    bump_height_um: Height = None
    """Without a size limit of its own, the dent's."""
    inclusion_height_um: Height = None
    """Without a size limit of its own, the dent's."""
    crater_depth_um: Height = None
    """Without a size limit of its own, the dent's."""
    run_height_um: Height = None
    """Without a size limit of its own, the dent's."""

    @model_validator(mode="before")
    @classmethod
    def _further_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        named = {key: value for key, value in given.items() if key in cls.model_fields}
        return named | checked_limits({key: given[key] for key in given if key not in named})

    @model_validator(mode="after")
    def _every_key_has_effect(self) -> Self:
        for standard in self.standards():
            standard.require_consistent()
        return self

    def stated(self) -> dict[str, float]:
        """Without the keys whose default is zero, while they are: a stored recipe lists them."""
        defaults = {key: field.default for key, field in type(self).model_fields.items()}
        return {key: value for key, value in self if value != defaults.get(key)}

    def standard(self, kind: str) -> Standard:
        return Standard.among(self.stated(), kind)

    def standards(self) -> list[Standard]:
        """Of each kind that a key names."""
        kinds = dict.fromkeys(kind_and_measure(key)[0] for key in self.stated())
        return [self.standard(kind) for kind in kinds]

    def of(self, kind: str) -> float:
        """Relief's depth or height, a scratch's length, or any other kind's width; or zero."""
        if kind in (*HOLLOWS, *HUMPS):
            return self.standard(kind).limit_of("relief")
        return self.standard(kind).limit_of("length" if kind == "scratch" else "width")

    def least_relief_um(self) -> float:
        """From which relief matters. All of it does, if it is counted or has a greatest width."""
        return min(
            0 if each.is_counted or len(each.sizes) > 1 else each.limit_of("relief")
            for each in map(self.standard, (*HOLLOWS, *HUMPS))
        )


class Floors(Section):
    waviness_mrad: float = Field(default=1, ge=0.05, le=20)
    """The RMS slope of good paint."""
    form_mm: float = Field(default=2, gt=0, le=50)
    """From the face's lowest point to its highest."""
    gloss_lost: float = Field(default=0.6, ge=0.1, le=1)
    """Share of its gloss that a patch has lost."""
    colour_change: float = Field(default=0.25, ge=0.02, le=100)
    """Change of any one channel, as a share of the grey."""

    def relief_um(self, width_mm: float) -> float:
        """The least relief, this wide at half height, that stands out from good paint."""
        return self.waviness_mrad * max(_FLOOR_UM_PER_MM * width_mm, _LEAST_FLOOR_UM)

    def by_width(self) -> str:
        return ", ".join(f"{self.relief_um(mm):.3g} µm at {mm} mm" for mm in (2, 10, 30, 60))


class Zone(FaceRegion):
    """Part of a face with limits of its own, or left uninspected for a stated reason."""

    name: Name
    """Unique on the face. Zones of one name on several faces are counted as one."""
    islands: tuple[FaceRegion, ...] = Field(
        default=(), max_length=MOST_REGIONS, exclude_if=lambda islands: not islands
    )
    """Further areas of the same zone."""
    limits: Limits | None = None
    """Replace the face's: a kind that is left out is not tolerated."""
    paint_limits: PaintLimits | None = Field(default=None, exclude_if=lambda limits: not limits)
    """Replace the face's, which hold here too unless these are given."""
    excluded_because: str | None = Field(default=None, min_length=1, max_length=200)
    """Or why the zone is not inspected."""

    @model_validator(mode="after")
    def _limited_or_excluded(self) -> Self:
        if (self.limits is None) == (self.excluded_because is None):
            raise ValueError("give either limits or excluded_because")
        if self.paint_limits and self.excluded_because:
            raise ValueError("an excluded zone takes no paint_limits")
        return self

    def polygon(self) -> shapely.Geometry:
        first = super().polygon()
        return first | union_of(self.islands) if self.islands else first


class CurvedSurface(Section):
    """The face is the mesh's surface under its outline, which overlaps its neighbours'."""

    top_mm: Millimetres
    """The height over the face's plane from which the mesh is looked down on."""
    own: tuple[FaceRegion, ...] = Field(min_length=1, max_length=2000)
    """The area that this face answers for."""
    own_mm2: float = Field(gt=0)
    """Its size on the surface."""


class CoarseArea(FaceRegion):
    """Seen from fewer directions than `min_views`, so that a thin scratch may go unnoticed."""

    area_mm2: float = Field(ge=0)
    """Its size on the surface."""


class Face(Section):
    name: Name
    """Unique in the recipe."""
    finish: Literal["gloss", "matt"] = "matt"
    """Fringes need `gloss`."""
    pose: Pose = Pose()
    """In the table's frame. The face is its own z = 0 plane; z points out of the part."""
    outline: FaceRegion | None = None
    """Without one, the face is a plain photograph, measured in pixels."""
    islands: tuple[FaceRegion, ...] = Field(default=(), max_length=MOST_REGIONS)
    """Further outlines in the same plane, which share its views."""
    holes: tuple[FaceRegion, ...] = Field(default=(), max_length=MOST_REGIONS)
    """Inside the outline."""
    curved: CurvedSurface | None = Field(default=None, exclude_if=lambda curved: curved is None)
    """Written by `cell plan`. Without it, the face is flat."""
    coarse: tuple[CoarseArea, ...] = Field(
        default=(), max_length=2000, exclude_if=lambda areas: not areas
    )
    """Written by `cell plan`: areas that one view is enough for."""
    edge_margin_mm: float = Field(default=1.5, ge=0, le=50)
    """The rim along outline and holes that is not inspected.

    Its pixels mix part and background.
    """
    limits: Limits = Limits()
    """The size from which a flaw is a defect, and [further keys](standards.md) for any kind."""
    paint_limits: PaintLimits | None = Field(default=None, exclude_if=lambda limits: not limits)
    """On [the paint as a whole](paint.md): its orange peel, gloss and colour."""
    floors: Floors = Field(default=Floors(), exclude_if=lambda floors: floors == Floors())
    """How much good parts vary. The gauge takes nothing smaller for a flaw."""
    zones: tuple[Zone, ...] = Field(default=(), max_length=100)
    """Areas with limits of their own, or left out."""
    min_views: int = Field(default=1, ge=1, le=16)
    """How many views must see each point."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.outline is None:
            shaped = self.islands or self.holes or self.zones or self.paint_limits
            if shaped or self.limits != Limits() or self.min_views > 1:
                raise ValueError("islands, holes, zones, limits and min_views need an outline")
            return self
        outline = self._outlines()
        if outline.envelope.area > MAX_FACE_M2 * 1e6:
            raise ValueError(f"it spans over {MAX_FACE_M2:g} m². Divide it into smaller faces")
        for number, hole in enumerate(self.holes, 1):
            if not outline.contains(hole.polygon()):
                raise ValueError(f"hole {number} is not inside the outline")
        if len({zone.name for zone in self.zones}) < len(self.zones):
            raise ValueError("give each zone its own name")
        for zone in self.zones:
            if not outline.intersects(zone.polygon()):
                raise ValueError(f"zone {zone.name} lies outside the outline")
        if self.inspected().is_empty:
            raise ValueError("the edge margin and exclusions leave nothing to inspect")
        return self

    def all_limits(self) -> list[Limits]:
        """Its own, then each zone's."""
        return [self.limits, *(zone.limits for zone in self.zones if zone.limits)]

    def only_counted_below_um(self) -> float:
        """Lesser relief matters for its count or its width alone. Zero unless some does."""
        if all(each.least_relief_um() for each in self.all_limits()):
            return 0
        return self.strictest_relief_um()

    def strictest_relief_um(self) -> float:
        """The least depth or height limit in any zone: zero if some relief is not tolerated."""
        every = [(each, kind) for each in self.all_limits() for kind in (*HOLLOWS, *HUMPS)]
        if not all(each.standard(kind).tolerates_any for each, kind in every):
            return 0
        return min(filter(None, (each.of(kind) for each, kind in every)), default=math.inf)

    def paint_limit_keys(self) -> list[str]:
        """That it or any of its zones states."""
        every = (self.paint_limits, *(zone.paint_limits for zone in self.zones))
        return [key for limits in every if limits for key in limits.stated()]

    def surface(self) -> shapely.Geometry:
        """The material: the outline less the holes."""
        holes = shapely.union_all([hole.polygon() for hole in self.holes])
        return self._outlines().difference(holes)

    def _outlines(self) -> shapely.Geometry:
        if self.outline is None:
            raise ValueError(f"face {self.name} is a photograph, and has no outline")
        if not self.islands:
            return self.outline.polygon()
        return shapely.union_all([each.polygon() for each in (self.outline, *self.islands)])

    def within_margin(self) -> shapely.Geometry:
        """A curved face's margin lies along the mesh's sharp edges, and its own area heeds it."""
        return self.surface() if self.curved else self.surface().buffer(-self.edge_margin_mm)

    def inspected(self) -> shapely.Geometry:
        """The surface less its rim and its excluded zones."""
        excluded = shapely.union_all([z.polygon() for z in self.zones if z.excluded_because])
        return self.within_margin().difference(excluded)

    @property
    def area_scale(self) -> float:
        """Its own area on the surface, over that in its plane."""
        if self.curved is None:
            return 1
        return float(self.curved.own_mm2 / union_of(self.curved.own).area)

    def own(self) -> shapely.Geometry:
        """What this face answers for: the inspected area, less any overlap with its neighbours."""
        if self.curved is None:
            return self.inspected()
        return self.inspected() & union_of(self.curved.own)
