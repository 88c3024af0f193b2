"""A recipe's limits and zones as a form holds them, with numbers as they were typed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictFloat, ValidationError

from cell.commissioning.zoning.marking import is_planners
from cell.configuration.documents import Model, explain
from cell.configuration.faces import MOST_REGIONS, Face, FaceRegion, Limits, Zone
from cell.configuration.paint import PaintLimits
from cell.configuration.recipe import Recipe
from cell.configuration.schema import Section
from cell.configuration.standard import GAUGE_KINDS, MOST_KEYS, measures_of
from cell.daemon.configuration import RequestError

_NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3}|\.000)")
_WITHOUT_FRINGES = ("scratch", "lack_of_paint")
_SHAPE_OF_FACE = ("name", "pose", "outline", "curved")

_Text = Annotated[str, Field(max_length=200)]
Typed = Annotated[dict[_Text, StrictFloat | _Text], Field(max_length=MOST_KEYS)]


class Rules(Section):
    limits: Typed = Field(default={})
    """By key. Text may have a decimal comma, and an empty one is left out."""
    paint_limits: Typed = Field(default={})


class ZoneSheet(Rules):
    name: _Text
    regions: tuple[FaceRegion, ...] = Field(min_length=1, max_length=MOST_REGIONS + 1)
    excluded_because: _Text | None = None
    """With it, the limits are ignored."""


class FaceSheet(Rules):
    zones: tuple[ZoneSheet, ...] = Field(default=(), max_length=200)


Sheet = Mapping[str, FaceSheet]
"""By face."""


class Mistake(BaseModel):
    face: str | None = None
    zone: str | None = None
    key: str | None = None
    message: str

    def __str__(self) -> str:
        place = f"zone {self.zone}" if self.zone else self.face and f"face {self.face}"
        return ": ".join(filter(None, (place, self.key, self.message)))


class SheetError(RequestError):
    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__(*mistakes)
        self.mistakes = mistakes

    def __str__(self) -> str:
        return str(self.mistakes[0])


def sheet_of(recipe: Recipe) -> dict[str, FaceSheet]:
    """Plain photographs have no limits, and are left out."""
    return {face.name: _face_sheet(face) for face in recipe.faces() if face.outline}


def keys_by_kind(recipe: Recipe, trained: Sequence[str]) -> dict[str, list[str]]:
    """Each kind that this recipe could limit, with its measures."""
    limits = (each for face in recipe.faces() for each in face.all_limits())
    stated = [standard.kind for each in limits for standard in each.standards()]
    kinds = [*(GAUGE_KINDS if recipe.measures_relief else _WITHOUT_FRINGES), *trained, *stated]
    return {
        kind: [each for each in measures_of(kind) if recipe.measures_relief or "_um" not in each]
        for kind in kinds
        if kind not in ("form", "unknown")
    }


def number_in(typed: float | str) -> float:
    """Raises ValueError."""
    if not isinstance(typed, str):
        return typed
    if _MAY_BE_THOUSANDS.fullmatch(text := typed.strip()):
        small, large = float(text.replace(",", ".")), re.sub("[.,]", "", text)
        raise ValueError(f"{text} could be {small:g} or {large}. Write one of those")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r} is not a number. Write one such as 0.5 or 0,5, with no unit")
    return float(text.replace(",", "."))


def with_sheet(recipe: Recipe, sheet: Sheet) -> Recipe:
    """Copied, so that what is unchanged stays as the file has it. Raises SheetError."""
    if sheet.keys() != sheet_of(recipe).keys():
        raise SheetError(Mistake(message="The recipe has other faces now. Discard these changes"))
    reader = _Reader()
    sides = []
    for side in recipe.sides:
        faces = tuple(reader.face(f, sheet[f.name]) if f.outline else f for f in side.faces)
        sides.append(side.model_copy(update={"faces": faces}))
    changed = recipe.model_copy(update={"sides": tuple(sides)})
    if not reader.mistakes:
        reader.valid(Recipe, dict(changed))
    if reader.mistakes:
        raise SheetError(*reader.mistakes)
    return changed


def has_same_faces(one: Recipe, other: Recipe) -> bool:
    """So that a zone lies in the same place on both."""
    shapes = [
        [[getattr(face, key) for key in _SHAPE_OF_FACE] for face in each.faces()]
        for each in (one, other)
    ]
    return shapes[0] == shapes[1]


def with_limits_of(recipe: Recipe, other: Recipe) -> Recipe:
    """`other` is another version of it. Raises SheetError."""
    if not has_same_faces(recipe, other):
        message = "The recipe's faces have changed since that version, so its zones would not fit"
        raise SheetError(Mistake(message=message))
    sheet, now = sheet_of(other), sheet_of(recipe)
    for name, face in sheet.items():
        if _planned(face) != _planned(now[name]):
            own = [zone for zone in face.zones if not is_planners(zone.name)]
            sheet[name] = face.model_copy(update={"zones": (*own, *_planned(now[name]))})
    return with_sheet(recipe, sheet)


def _planned(face: FaceSheet) -> list[ZoneSheet]:
    return [zone for zone in face.zones if is_planners(zone.name)]


def _rules_of(place: Face | Zone) -> dict[str, Any]:
    given = {"limits": place.limits, "paint_limits": place.paint_limits}
    return {key: limits.stated() for key, limits in given.items() if limits is not None}


def _face_sheet(face: Face) -> FaceSheet:
    return FaceSheet(**_rules_of(face), zones=tuple(map(_zone_sheet, face.zones)))


def _zone_sheet(zone: Zone) -> ZoneSheet:
    shape = zone.model_dump(include=set(FaceRegion.model_fields))
    regions = (FaceRegion.model_construct(**shape), *zone.islands)
    return ZoneSheet(
        **_rules_of(zone), name=zone.name, regions=regions, excluded_because=zone.excluded_because
    )


class _Reader:
    """Notes every mistake, so that all can be shown at once."""

    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []
        self._face: str | None = None
        self._zone: str | None = None

    def face(self, face: Face, wanted: FaceSheet) -> Face:
        before, earlier = _face_sheet(face), len(self.mistakes)
        if wanted == before:
            return face
        self._face = face.name
        if _planned(wanted) != _planned(before):
            self._note(None, "what no view reaches is the planner's to say. Plan again")
        kept = dict(zip((zone.name for zone in face.zones), face.zones, strict=True))
        zones = [
            kept[each.name] if each in before.zones else self._read_zone(each)
            for each in wanted.zones
        ]
        self._zone = None
        changes = {**self._rules(wanted), "zones": tuple(zones)}
        if changes["limits"] and changes["limits"].stated() == face.limits.stated():
            del changes["limits"]
        changed = face.model_copy(update=changes)
        if len(self.mistakes) == earlier:
            self.valid(Face, dict(changed))
        self._face = None
        return changed

    def valid(self, model: type[Model], given: Mapping[str, object]) -> Model | None:
        try:
            return model.model_validate(given)
        except ValidationError as error:
            for key, message in (explain(model, each) for each in error.errors()):
                self._note(str(key[0]) if key else None, message)
            return None

    def _read_zone(self, wanted: ZoneSheet) -> Zone | None:
        self._zone, earlier = wanted.name, len(self.mistakes)
        first, *islands = wanted.regions
        given = {"name": wanted.name, **first.model_dump(exclude_none=True), "islands": islands}
        if wanted.excluded_because is None:
            given |= self._rules(wanted)
        elif because := wanted.excluded_because.strip():
            given["excluded_because"] = because
        else:
            self._note("excluded_because", "say why it is not inspected")
        return self.valid(Zone, given) if len(self.mistakes) == earlier else None

    def _rules(self, wanted: Rules) -> dict[str, Any]:
        earlier = len(self.mistakes)
        limits, paint = dict(self._numbers(wanted.limits)), dict(self._numbers(wanted.paint_limits))
        if len(self.mistakes) > earlier:
            return {"limits": None}
        paint_limits = self.valid(PaintLimits, paint) if paint else None
        return {"limits": self.valid(Limits, limits), "paint_limits": paint_limits}

    def _numbers(self, typed: Typed) -> Iterator[tuple[str, float]]:
        for key, value in typed.items():
            try:
                if str(value).strip():
                    yield key, number_in(value)
            except ValueError as error:
                self._note(key, str(error))

    def _note(self, key: str | None, message: str) -> None:
        self.mistakes.append(Mistake(face=self._face, zone=self._zone, key=key, message=message))
