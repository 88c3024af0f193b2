"""The keys of limits, `<kind>_<measure>`, and what they together say of one kind of flaw."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails

Dimension = Literal["width", "length", "relief"]

HOLLOWS, HUMPS = ("dent", "crater"), ("bump", "inclusion", "run")
PATCH_KINDS = ("scratch", "lack_of_paint", "gloss", "colour")
GAUGE_KINDS = (*HOLLOWS, *HUMPS, *PATCH_KINDS)
MOST_KEYS = 200
MOST_COUNT = 40
"""The gauge measures no more reliefs on one face."""

_DIMENSIONS: Mapping[str, Dimension] = {
    "width_mm": "width",
    "length_mm": "length",
    "depth_um": "relief",
    "height_um": "relief",
}
_SIZE = Annotated[float, Field(ge=0, le=1000)]
_VALUES: Mapping[str, Any] = {
    **dict.fromkeys([*_DIMENSIONS, "ignore_below_mm"], _SIZE),
    "count": Annotated[int, Field(ge=0, le=MOST_COUNT)],
    "count_area_cm2": Annotated[float, Field(ge=1, le=100_000)],
    "spacing_mm": Annotated[float, Field(ge=0, le=5000)],
}
_WITHOUT_LIMITS = {
    "form": "form has no limits. Use floors.form_mm",
    "unknown": "a flaw of unknown kind takes no limit",
}


def kind_and_measure(key: str) -> tuple[str, str]:
    """Raises ValueError, with the remedy."""
    measure = next((each for each in _VALUES if key.endswith(f"_{each}")), "")
    kind = key.removesuffix(f"_{measure}")
    if not (measure and kind):
        raise ValueError(f"unknown key. {_advice(key)}")
    if kind in _WITHOUT_LIMITS:
        raise ValueError(_WITHOUT_LIMITS[kind])
    if measure not in measures_of(kind):
        if kind in PATCH_KINDS:
            raise ValueError(f"only a {kind}'s width_mm and length_mm can be measured")
        wanted = "depth_um" if kind in HOLLOWS else "height_um"
        raise ValueError(f"unknown key. Did you mean {kind}_{wanted}?")
    return kind, measure


def measures_of(kind: str) -> list[str]:
    lacking = {"depth_um": (*HUMPS, *PATCH_KINDS), "height_um": (*HOLLOWS, *PATCH_KINDS)}
    return [measure for measure in _VALUES if kind not in lacking.get(measure, ())]


def _advice(key: str) -> str:
    """A trained kind is not known here, so any first words of the key may name one."""
    words = key.lower()[:100].split("_")
    for kinds, cutoff in (
        (GAUGE_KINDS, 0.8),
        (["_".join(words[:count]) for count in range(1, len(words))], 0.85),
    ):
        keys = [f"{kind}_{measure}" for kind in kinds for measure in measures_of(kind)]
        if close := get_close_matches("_".join(words), keys, 1, cutoff):
            return f"Did you mean {close[0]}?"
    return f"Write a kind of flaw, then _ and one of: {', '.join(_VALUES)}"


def checked_limits(given: Mapping[Any, object]) -> dict[str, float]:
    """Sorted, so that their order does not change a hash. Raises a ValidationError by key."""
    if len(given) > MOST_KEYS:
        raise ValueError(f"takes at most {MOST_KEYS} keys")
    limits: dict[str, float] = {}
    errors: list[InitErrorDetails] = []
    for key, value in ((str(key), value) for key, value in given.items()):
        try:
            _, measure = kind_and_measure(key)
            if value is not None:
                adapter = TypeAdapter(_VALUES[measure], config={"allow_inf_nan": False})
                limits[key] = adapter.validate_python(value)
        except ValidationError as error:
            (found,) = error.errors()
            context = found.get("ctx", {})
            errors.append({"type": found["type"], "loc": (key,), "input": value, "ctx": context})
        except ValueError as error:
            context = {"error": error}
            errors.append({"type": "value_error", "loc": (key,), "input": value, "ctx": context})
    if errors:
        raise ValidationError.from_exception_data("Limits", errors)
    return dict(sorted(limits.items()))


@dataclass(frozen=True)
class SizeLimit:
    key: str
    dimension: Dimension
    value: float


@dataclass(frozen=True)
class Standard:
    """What one face or zone accepts of one kind."""

    kind: str
    sizes: tuple[SizeLimit, ...] = ()
    """Each must hold. Without any, no flaw is tolerated unless it is ignored."""
    ignore_below_mm: float = 0
    count: int | None = None
    count_area_cm2: float | None = None
    spacing_mm: float = 0

    @classmethod
    def among(cls, limits: Mapping[str, float], kind: str) -> Self:
        """Relief with no size limit of its own takes the dent's depth."""
        own = {m: limits[key] for m in _VALUES if (key := f"{kind}_{m}") in limits}
        sizes = [
            SizeLimit(f"{kind}_{measure}", dimension, own[measure])
            for measure, dimension in _DIMENSIONS.items()
            if measure in own
        ]
        if not sizes and kind in (*HOLLOWS, *HUMPS) and "dent_depth_um" in limits:
            sizes = [SizeLimit("dent_depth_um", "relief", limits["dent_depth_um"])]
        return cls(
            kind,
            tuple(sizes),
            own.get("ignore_below_mm", 0),
            int(own["count"]) if "count" in own else None,
            own.get("count_area_cm2"),
            own.get("spacing_mm", 0),
        )

    @property
    def is_counted(self) -> bool:
        """Whether flaws that are within their size limits may still fail together."""
        return self.count is not None or self.spacing_mm > 0

    @property
    def tolerates_any(self) -> bool:
        return bool(self.sizes) and all(size.value for size in self.sizes)

    @property
    def has_own_size(self) -> bool:
        return any(size.key.startswith(self.kind) for size in self.sizes)

    def limit_of(self, dimension: Dimension) -> float:
        """Zero if there is none."""
        return min((size.value for size in self.sizes if size.dimension == dimension), default=0)

    def sizes_to_resolve_mm(self) -> dict[str, float]:
        """By key. Without a size limit, the size that is ignored is one."""
        sizes = {size.key: size.value for size in self.sizes if size.dimension != "relief"}
        if not self.sizes:
            sizes[f"{self.kind}_ignore_below_mm"] = self.ignore_below_mm
        return {key: size_mm for key, size_mm in sizes.items() if size_mm}

    def require_consistent(self) -> None:
        """A key that could have no effect is a mistake."""
        kind = self.kind
        if self.count_area_cm2 and self.count is None:
            raise ValueError(f"{kind}_count_area_cm2 needs {kind}_count")
        if (self.count or self.spacing_mm) and not self.sizes:
            measure = "length_mm" if kind == "scratch" else "width_mm"
            raise ValueError(
                f"no {kind} is tolerated without a size limit, so none would be counted or"
                f" spaced. Add one, such as {kind}_{measure}"
            )
        for size in self.sizes:
            if size.dimension != "relief" and 0 < size.value < self.ignore_below_mm:
                raise ValueError(f"{kind}_ignore_below_mm is above {size.key}. Lower it")
