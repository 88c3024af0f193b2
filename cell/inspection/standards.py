"""The rules that flaws break together, though each is small enough on its own face."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cell.configuration.standard import Standard
from cell.geometry.transforms import Array
from cell.inspection.judgement import Verdict
from cell.inspection.limits import Place
from cell.inspection.part_flaws import PartFlaw, pieces_of_one, span_mm
from cell.inspection.part_surface import PartSurface, unrolled_mm
from cell.inspection.sizes import LINE_KINDS

_PLACE_DOUBT_MM = 1
"""Of the distance between two flaws."""
_TURNS_RAD = np.radians(np.arange(0, 360, 0.5))
_DIRECTIONS = np.column_stack([np.cos(_TURNS_RAD), np.sin(_TURNS_RAD)])
_MOST_NAMED = 6


@dataclass(frozen=True)
class Breach:
    rule: str
    verdict: Verdict
    """REVIEW if the flaws may also be within the rule."""
    flaws: tuple[PartFlaw, ...]
    measured: str

    @property
    def reason(self) -> str:
        doubt = "; too close to call" if self.verdict is Verdict.REVIEW else ""
        return f"{self.measured} ({self.rule}){doubt}"

    def __str__(self) -> str:
        places: dict[str, list[str]] = defaultdict(list)
        for found in (flaw.first.finding for flaw in self.flaws[:_MOST_NAMED]):
            places[found.face].append(f"({round(found.x)}, {round(found.y)})")
        where = " and ".join(f"face {face} at {', '.join(at)}" for face, at in places.items())
        more = f" and {len(self.flaws) - _MOST_NAMED} more" * (len(self.flaws) > _MOST_NAMED)
        return f"{self.flaws[0].first.finding.kind} on {where}{more}: {self.reason}"


def breaches(flaws: Sequence[PartFlaw], surface: PartSurface) -> list[Breach]:
    """The sure ones first. Of each rule, the worst comes first."""
    by_kind: dict[str, list[PartFlaw]] = defaultdict(list)
    for flaw in flaws:
        if flaw.counts_in() and flaw.first.finding.face in surface.grids:
            by_kind[flaw.first.finding.kind].append(flaw)
    found = list(_too_large_across_seams(flaws))
    for alike in by_kind.values():
        standards = {place.standard: None for flaw in alike for place in flaw.counts_in()}
        found += _too_many(alike, surface)
        for standard in standards:
            if standard.count_area_cm2:
                found += _too_dense(alike, standard, surface)
        if any(standard.spacing_mm for standard in standards):
            found += _too_close(alike, surface)
    return sorted(found, key=lambda breach: breach.verdict is not Verdict.NOK)


def _too_large_across_seams(flaws: Sequence[PartFlaw]) -> Iterator[Breach]:
    """Where faces overlap little, each may hold only a piece of a flaw."""
    for pieces in pieces_of_one([f for f in flaws if f.first.finding.verdict is not Verdict.NOK]):
        whole_mm = span_mm(pieces)
        if whole_mm < max(span_mm([each]) for each in pieces) + _PLACE_DOUBT_MM:
            continue
        its = tuple(flaw for flaw in flaws if any(each in pieces for each in flaw.sightings))
        counts_in = [each.assessed.counts_in for each in pieces]
        sure = all(any(each.values()) for each in counts_in)
        for rule in dict.fromkeys(p.standard for each in pieces for p in each.assessed.touches):
            # A width is not known from pieces, but is no more than their span.
            limits = {
                size.key: (size.value, sure and size.dimension == "length")
                for size in rule.sizes
                if size.dimension == "length"
                or (size.dimension == "width" and rule.kind not in LINE_KINDS)
            }
            if rule.ignore_below_mm and not any(counts_in):
                limits[f"{rule.kind}_ignore_below_mm"] = rule.ignore_below_mm, False
            for key, (limit_mm, may_reject) in limits.items():
                if whole_mm + _PLACE_DOUBT_MM >= limit_mm:
                    certain = may_reject and whole_mm - _PLACE_DOUBT_MM >= limit_mm
                    measured = f"{whole_mm:.3g} mm across a seam against a limit of {limit_mm:g}"
                    yield Breach(key, Verdict.NOK if certain else Verdict.REVIEW, its, measured)


def _is_as_strict(place: Place, rule: Standard) -> bool:
    """Flaws where more are allowed, or any number, take nothing from a stricter count."""
    count = place.standard.count
    return count is not None and rule.count is not None and count <= rule.count


def _too_many(flaws: Sequence[PartFlaw], surface: PartSurface) -> Iterator[Breach]:
    """In all that bears a zone's name, and in a whole face with those of its zones as strict."""
    members: dict[tuple[str, str], list[tuple[PartFlaw, Place, bool]]] = defaultdict(list)
    rules: dict[tuple[str, str], dict[Standard, None]] = defaultdict(dict)
    for flaw in flaws:
        face = surface.grids[flaw.first.finding.face].face
        for place, sure in flaw.counts_in().items():
            whole = "face", surface.whole_face(face.name)
            members[whole].append((flaw, place, sure))
            rules[whole][face.limits.standard(place.standard.kind)] = None
            if place.zone:
                whole = "zone", place.zone
                members[whole].append((flaw, place, sure))
            rules[whole][place.standard] = None
    for (what, name), its in members.items():
        for rule in rules[what, name]:
            if rule.count is None or rule.count_area_cm2:
                continue
            within = [(flaw, sure) for flaw, place, sure in its if _is_as_strict(place, rule)]
            possible = tuple(dict.fromkeys(flaw for flaw, _ in within))
            certain = tuple(dict.fromkeys(flaw for flaw, sure in within if sure))
            where = f"in zone {name}" if what == "zone" else "in all"
            if len(certain) > rule.count:
                yield _over_count(rule, Verdict.NOK, certain, where)
            elif len(possible) > rule.count:
                yield _over_count(rule, Verdict.REVIEW, possible, where)


def _over_count(rule: Standard, verdict: Verdict, flaws: Sequence[PartFlaw], where: str) -> Breach:
    measured = f"{len(flaws)} {where} against a limit of {rule.count}"
    return Breach(f"{rule.kind}_count", verdict, tuple(flaws), measured)


def _too_dense(flaws: Sequence[PartFlaw], rule: Standard, surface: PartSurface) -> list[Breach]:
    """A disc can be moved until one of its flaws lies on its rim, so those discs are tried."""
    assert rule.count is not None
    assert rule.count_area_cm2 is not None
    radius_mm = math.sqrt(100 * rule.count_area_cm2 / math.pi)
    sureness = {
        flaw: [sure for place, sure in flaw.counts_in().items() if _is_as_strict(place, rule)]
        for flaw in flaws
    }
    members = [flaw for flaw in flaws if sureness[flaw]]
    if len(members) <= rule.count:
        return []
    centres = [flaw.first.centre for flaw in members]
    points_mm = np.array([each.point_mm for each in centres])
    normals = np.array([each.normal for each in centres])
    reaches_mm = np.array([flaw.first.reach_mm for flaw in members])
    sure = np.array([any(sureness[flaw]) for flaw in members])
    under_it = np.array([rule in (p.standard for p in flaw.counts_in()) for flaw in members])
    found = []
    for origin, reach_mm in zip(centres, reaches_mm, strict=True):
        near = np.array([surface.are_neighbours(origin, each) for each in centres])
        nearest_mm, farthest_mm = unrolled_mm(origin, points_mm, normals)
        # A flaw is surely in a disc with its middle, and may be with any part of it.
        inner_mm = radius_mm - _PLACE_DOUBT_MM / 2
        outer_mm = radius_mm + _PLACE_DOUBT_MM / 2
        for verdict, inside in (
            (Verdict.NOK, _in_discs(farthest_mm, inner_mm, inner_mm) & sure),
            (Verdict.REVIEW, _in_discs(nearest_mm, outer_mm + reach_mm, outer_mm + reaches_mm)),
        ):
            inside &= near
            counts = inside.sum(axis=1) * (inside & under_it).any(axis=1)
            if counts.max() > rule.count:
                its = [members[number] for number in np.flatnonzero(inside[counts.argmax()])]
                found.append(_over_count(rule, verdict, its, f"in {rule.count_area_cm2:g} cm²"))
                break
    return sorted(found, key=lambda breach: -len(breach.flaws))


def _in_discs(places_mm: Array, away_mm: float, radii_mm: Array | float) -> Array:
    """Discs × places, for discs whose middles lie all round the origin."""
    apart_mm = np.linalg.norm(away_mm * _DIRECTIONS[:, None] - places_mm, axis=-1)
    return np.asarray(apart_mm <= radii_mm + 1e-6)


def _too_close(flaws: Sequence[PartFlaw], surface: PartSurface) -> list[Breach]:
    """From rim to rim. The greater spacing of the two flaws' places holds."""
    found, counts_in = [], {flaw: flaw.counts_in() for flaw in flaws}
    for pair in combinations(flaws, 2):
        one, other = (flaw.first for flaw in pair)
        spacings = [(p.standard.spacing_mm, sure) for f in pair for p, sure in counts_in[f].items()]
        limit_mm = max(mm for mm, _ in spacings)
        within_mm = limit_mm + _PLACE_DOUBT_MM + one.reach_mm + other.reach_mm
        is_near = limit_mm and math.dist(one.centre.point_mm, other.centre.point_mm) < within_mm
        if not (is_near and surface.are_neighbours(one.centre, other.centre)):
            continue
        start_mm, end_mm = one.nearest_mm(other)
        moved_mm = one.centre.point_mm + end_mm - start_mm
        least_mm, most_mm = np.linalg.norm(
            unrolled_mm(one.centre, moved_mm[None], other.centre.normal[None]), axis=-1
        )[:, 0].tolist()
        if least_mm - _PLACE_DOUBT_MM >= limit_mm:
            continue
        certain = all(any(counts_in[flaw].values()) for flaw in pair) and any(
            sure and most_mm + _PLACE_DOUBT_MM < mm for mm, sure in spacings
        )
        measured = f"{least_mm:.1f} mm apart against a least spacing of {limit_mm:g}"
        verdict = Verdict.NOK if certain else Verdict.REVIEW
        found.append((least_mm, Breach(f"{one.finding.kind}_spacing_mm", verdict, pair, measured)))
    return [breach for _, breach in sorted(found, key=lambda each: each[0])]
