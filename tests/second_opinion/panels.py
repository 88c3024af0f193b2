"""Seeded painted panels and their flaws, as heights and finishes. Nothing is the simulator's.

Lengths are in millimetres in the part's frame, and widths are full widths at half height.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
import shapely.affinity
import yaml

RELIEF_LIMIT_UM = 25
FLOOR_UM_PER_MM = 3.0
SCRATCH_LIMIT_MM = 5
BARE_LIMIT_MM = 1
WIDTHS_MM = (1.5, 60)
DEEPEST_UM = 2000

PAINTS = {"white": (0.8, 0.8, 0.77), "red": (0.55, 0.03, 0.025), "black": (0.015, 0.015, 0.018)}
TEXTURE_PITCH_MM = 0.25

_PROFILES = {
    "gaussian": (lambda r: 0.5 ** (r**2), 3.6),
    "cosine": (lambda r: (1 + np.cos(np.pi / 2 * np.minimum(r, 2))) / 2, 2.1),
    "flat-bottomed": (lambda r: 0.5 ** (r**4), 2),
    "long-tailed": (lambda r: (1 + (0.5**-0.25 - 1) * r**2) ** -4, 7),
}
"""Each is 1 in the middle and ½ at r = 1, and comes with the r beyond which it has died away."""


@dataclass(frozen=True)
class Sheet:
    material: shapely.Polygon
    inspected: shapely.Geometry

    @classmethod
    def of_recipe(cls, path):
        face = yaml.safe_load(path.read_text())["sides"][0]["faces"][0]
        material = shapely.Polygon(face["outline"]["corners_mm"])
        for hole in face["holes"]:
            material -= shapely.Point(hole["centre_mm"]).buffer(hole["diameter_mm"] / 2, 32)
        return cls(material, material.buffer(-face["edge_margin_mm"]))


def _nothing(along, across):
    return np.zeros(np.broadcast(along, across).shape)


@dataclass(frozen=True)
class Flaw:
    """In a frame of its own, whose axes run along it and across it."""

    truth: dict
    reach_mm: tuple[float, float]
    detail_mm: float
    """The size of its finest feature."""
    core: shapely.Geometry
    """What must lie on the inspected area for the truth to hold."""
    height_mm: Callable = _nothing
    matt: Callable = _nothing
    """The share of the surface that has lost its coat."""
    matt_albedo: float = 0


@dataclass(frozen=True)
class Panel:
    seed: int
    sheet: Sheet
    truth: dict
    flaw: Flaw
    centre_mm: np.ndarray
    bearing_rad: float
    waves: np.ndarray
    """A row for each: the wave vector, the amplitude and the phase."""

    @property
    def flaw_from_part(self):
        cos, sin = np.cos(self.bearing_rad), np.sin(self.bearing_rad)
        return np.array([[cos, sin], [-sin, cos]])

    def height_mm(self, points_mm):
        """Without the orange peel, which is under a micrometre high."""
        along, across = ((points_mm - self.centre_mm) @ self.flaw_from_part.T).T
        waviness = np.sin(points_mm @ self.waves[:, :2].T + self.waves[:, 3]) @ self.waves[:, 2]
        return waviness + self.flaw.height_mm(along, across)

    def texture(self):
        """Where its first cell lies, and the good paint's slopes in x and y, and its dust."""
        rng = np.random.default_rng([self.seed, 1])
        left, bottom, right, top = self.sheet.material.buffer(1).bounds
        x, y = np.arange(left, right, TEXTURE_PITCH_MM), np.arange(bottom, top, TEXTURE_PITCH_MM)
        noise = rng.standard_normal((len(y), len(x)), np.float32)
        fine = rng.uniform(0.3, 0.7) / TEXTURE_PITCH_MM
        peel = cv2.GaussianBlur(noise, (0, 0), fine) - cv2.GaussianBlur(noise, (0, 0), 3 * fine)
        slopes = np.dstack(np.gradient(peel)[::-1])
        slopes *= self.truth["orange_peel_mrad"] / 1000 / slopes.std()
        along_x = np.exp(1j * (np.outer(self.waves[:, 0], x) + self.waves[:, 3:]))
        along_y = np.exp(1j * np.outer(y, self.waves[:, 1])) * self.waves[:, 2]
        for axis in (0, 1):
            slopes[..., axis] += ((along_y * self.waves[:, axis]) @ along_x).real
        dust = np.zeros_like(noise)
        for _ in range(self.truth["dust_specks"]):
            area_mm2 = np.pi / 4 * _log_uniform(rng, 0.05, 0.25) ** 2
            dust[rng.integers(len(y)), rng.integers(len(x))] = area_mm2 / TEXTURE_PITCH_MM**2
        return np.array([left, bottom]), np.dstack([slopes, dust])


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _size(rng, limit, largest, grade):
    """At least 25% to one side of the limit."""
    if grade == "tolerable":
        return limit * rng.uniform(0.4, 0.75)
    if grade == "marginal":
        return limit * rng.uniform(1.25, 1.5)
    return _log_uniform(rng, 1.5 * limit, largest)


def _height_um(rng, width_mm, highest_um, grade):
    floor_um = 0 if grade == "tolerable" else FLOOR_UM_PER_MM * width_mm
    return _size(rng, max(RELIEF_LIMIT_UM, floor_um), highest_um, grade)


def _mound(profile, height_um, width_mm, length_mm):
    shape, reach = _PROFILES[profile]
    return Flaw(
        {"profile": profile, "height_um": height_um, "width_mm": width_mm, "length_mm": length_mm},
        (reach * length_mm / 2, reach * width_mm / 2),
        width_mm,
        shapely.Point(0, 0).buffer(min(width_mm / 2, 3)),
        lambda u, v: height_um / 1000 * shape(2 * np.hypot(u / length_mm, v / width_mm)),
    )


def _dent(rng, grade, sign=-1):
    width_mm = _log_uniform(rng, *WIDTHS_MM)
    length_mm = min(width_mm * rng.choice([1, rng.uniform(1.2, 2.5)]), WIDTHS_MM[1])
    profile = str(rng.choice(list(_PROFILES), p=[0.4, 0.2, 0.2, 0.2]))
    return _mound(profile, sign * _height_um(rng, width_mm, DEEPEST_UM, grade), width_mm, length_mm)


def _bump(rng, grade):
    return _dent(rng, grade, sign=1)


def _inclusion(rng, grade):
    width_mm = _log_uniform(rng, 0.3, 1)
    return _mound("gaussian", _height_um(rng, width_mm, 100, grade), width_mm, width_mm)


def _crater(rng, grade):
    width_mm, rim = _log_uniform(rng, 1, 4), rng.uniform(0.15, 0.35)
    depth_um = _height_um(rng, width_mm, 100, grade)

    def height_mm(u, v):
        r = 2 * np.hypot(u, v) / width_mm
        return depth_um / 1000 * (rim * np.exp(-(((r - 2.1) / 0.55) ** 2)) - 0.5 ** (r**2))

    truth = {"height_um": -depth_um, "width_mm": width_mm, "length_mm": width_mm}
    core = shapely.Point(0, 0).buffer(width_mm / 2)
    return Flaw(truth, (2 * width_mm,) * 2, width_mm / 2, core, height_mm)


def _run(rng, grade):
    """A ridge that swells to a drop, whose top is the origin."""
    width_mm, length_mm = _log_uniform(rng, 2, 8), rng.uniform(20, 60)
    height_um = _height_um(rng, width_mm, 400, grade)

    def height_mm(u, v):
        drop = 0.5 ** ((2 * np.hypot(u / 1.3, v) / width_mm) ** 2)
        swelling = np.sin(np.pi / 2 * np.clip(1 + u / length_mm, 0, 1)) ** 2
        ridge = 0.5 ** ((2 * np.hypot(np.maximum(u, 0), v) / (0.75 * width_mm)) ** 2)
        return height_um / 1000 * (drop + 0.6 * swelling * ridge * (1 - drop))

    truth = {"height_um": height_um, "width_mm": width_mm, "length_mm": length_mm}
    core = shapely.LineString([(-length_mm / 2, 0), (0, 0)]).buffer(width_mm / 2)
    return Flaw(truth, (length_mm, 2 * width_mm), 0.75 * width_mm, core, height_mm)


def _scratch(rng, grade):
    """A shallow groove with a torn, pale floor."""
    length_mm, width_mm = _size(rng, SCRATCH_LIMIT_MM, 60, grade), _log_uniform(rng, 0.08, 0.3)
    bow_mm, depth_mm = length_mm * rng.uniform(-0.04, 0.04), rng.uniform(0.002, 0.008)
    torn = rng.uniform(0.7, 1)

    def groove(u, v):
        aside = v - bow_mm * (2 * u / length_mm) ** 2
        past_end = np.maximum(np.abs(u) - (length_mm - width_mm) / 2, 0)
        return 0.5 ** ((2 * np.hypot(past_end, aside) / width_mm) ** 4)

    ends = [(-length_mm / 2, bow_mm), (0, 0), (length_mm / 2, bow_mm)]
    return Flaw(
        {"width_mm": width_mm, "length_mm": length_mm},
        (length_mm / 2 + width_mm, abs(bow_mm) + 2 * width_mm),
        width_mm,
        shapely.LineString(ends).buffer(width_mm),
        lambda u, v: -depth_mm * groove(u, v),
        lambda u, v: torn * groove(u, v),
        rng.uniform(0.3, 0.6),
    )


def _bare_patch(rng, grade):
    """Grey primer with a ragged edge. However it is measured, it is on one side of the limit."""
    size_mm, stretch, ragged = _size(rng, BARE_LIMIT_MM, 20, grade), rng.uniform(1, 1.6), 0.15
    width_mm = size_mm / stretch / (1 + ragged) if grade == "tolerable" else size_mm
    lobes, phase_rad = rng.integers(3, 7), rng.uniform(0, 2 * np.pi)
    reach_mm = (1 + ragged) * width_mm / 2

    def matt(u, v):
        edge = 1 + ragged * (1 + np.cos(lobes * np.arctan2(v, u) + phase_rad)) / 2
        return 1.0 * (2 * np.hypot(u / stretch, v) / width_mm < edge)

    return Flaw(
        {"width_mm": width_mm, "length_mm": stretch * width_mm},
        (1.1 * stretch * reach_mm, 1.1 * reach_mm),
        min(width_mm / 2, 1),
        shapely.Point(0, 0).buffer(stretch * reach_mm),
        matt=matt,
        matt_albedo=rng.uniform(0.25, 0.55),
    )


def _everywhere(**layers):
    return Flaw({}, (400, 400), 12, shapely.Point(0, 0).buffer(45), **layers)


def _crease(distance_mm):
    """The size of the distance, rounded as sheet metal bends."""
    return np.hypot(distance_mm, 3)


def _crushed(rng, _grade):
    bearings_rad, offsets_mm = rng.uniform(0, np.pi, 14), rng.uniform(-110, 110, 14)
    slopes = rng.uniform(0.02, 0.06, 14) * np.resize([1, -1], 14)

    def height_mm(u, v):
        return sum(
            slope * (_crease(u * np.cos(rad) + v * np.sin(rad) - mm) - _crease(mm))
            for rad, mm, slope in zip(bearings_rad, offsets_mm, slopes, strict=True)
        ) * np.exp(-((np.hypot(u, v) / 110) ** 2))

    return _everywhere(height_mm=height_mm)


def _folded(rng, _grade):
    slope = np.tan(np.radians(rng.uniform(3, 12)))
    return _everywhere(height_mm=lambda u, v: slope * (v + _crease(v)) / 2)


def _wholly_bare(rng, _grade):
    return _everywhere(matt=lambda u, v: 1 + _nothing(u, v), matt_albedo=rng.uniform(0.25, 0.55))


_FLAWS = {
    None: lambda rng, grade: Flaw({}, (1, 1), 1, shapely.Point(0, 0)),
    "dent": _dent,
    "bump": _bump,
    "inclusion": _inclusion,
    "crater": _crater,
    "run": _run,
    "scratch": _scratch,
    "lack_of_paint": _bare_patch,
    "crushed": _crushed,
    "folded": _folded,
    "wholly_bare": _wholly_bare,
}


def _place(rng, sheet, flaw):
    """Anywhere on the inspected area, and one time in four within 3 mm of its border."""
    near_border = rng.random() < 0.25
    low_mm, high_mm = np.reshape(sheet.inspected.bounds, (2, 2))
    while True:
        centre_mm, bearing_rad = rng.uniform(low_mm, high_mm), rng.uniform(0, 2 * np.pi)
        core = shapely.affinity.rotate(flaw.core, bearing_rad, (0, 0), use_radians=True)
        core = shapely.affinity.translate(core, *centre_mm)
        if sheet.inspected.contains(core):
            from_border_mm = sheet.inspected.boundary.distance(core)
            if from_border_mm < 3 or not near_border:
                return centre_mm, bearing_rad


def make_panel(sheet, seed, kind=None, grade=None):
    """`grade` is tolerable, marginal (1.25 to 1.5 times the limit and the floor) or plain."""
    rng = np.random.default_rng([seed, 0])
    flaw = _FLAWS[kind](rng, grade)
    centre_mm, bearing_rad = _place(rng, sheet, flaw)
    truth = {
        "seed": seed,
        "defective": kind is not None and grade != "tolerable",
        "paint": str(rng.choice(list(PAINTS))),
        # RMS slopes: the peel's along any one direction, and the waviness's steepest.
        "orange_peel_mrad": rng.uniform(0.4, 1.5),
        "waviness_mrad": rng.uniform(0.2, 1),
        "dust_specks": int(rng.integers(5, 40)),
        "flaw": kind
        and {
            "kind": kind,
            "grade": grade,
            "point_mm": [*centre_mm, 0],
            "bearing_deg": np.degrees(bearing_rad),
            "from_edge_mm": sheet.material.boundary.distance(shapely.Point(centre_mm)),
            **flaw.truth,
        },
    }
    count = 24
    per_mm = 2 * np.pi / np.exp(rng.uniform(np.log(30), np.log(150), count))
    heading_rad, phase_rad = rng.uniform(0, 2 * np.pi, (2, count))
    amplitude_mm = truth["waviness_mrad"] / 1000 * np.sqrt(2 / count) / per_mm
    waves = np.c_[
        per_mm * np.cos(heading_rad), per_mm * np.sin(heading_rad), amplitude_mm, phase_rad
    ]
    return Panel(seed, sheet, truth, flaw, centre_mm, bearing_rad, waves)
