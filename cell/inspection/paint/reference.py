"""Good parts' paint, tile by tile, so that zones may be drawn after it was learned."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from cell.configuration.recipe import Recipe
from cell.inspection.paint.tiles import PaintTiles
from cell.inspection.pixels import Floats, Matrix
from cell.inspection.view_reference import Arrays

WHITE = "paint/white"
_FACES = "paint/faces/"
_ONE_COLOUR_WITHIN = 5.0
"""Good parts that all differ by less are of one colour."""
_KEPT_BY_THE_MEAN = np.array([0.4, 0.85, 1.0], np.float32)[:, None, None]
"""For each band: the share of the parts' own waves that the views' smoothed mean keeps."""
_MOST_SAMPLES = 4000


@dataclass(frozen=True)
class FacePaintReference:
    peel_mrad2: Floats
    added_mrad2: Floats
    """By band. The views' mean holds a little of its parts' own peel, which every part gains."""
    gloss: Floats
    rgb: Floats
    """For each learned colour."""


@dataclass(frozen=True)
class PaintReference:
    faces: Mapping[str, FacePaintReference]
    white: float
    """The camera's full scale at the exposure that was learned with, in levels a millisecond."""

    @classmethod
    def kept_in(cls, arrays: Arrays | None, faces: Sequence[str]) -> Self | None:
        """None too for a reference that was learned before paint was measured."""
        if arrays is None or WHITE not in arrays:
            return None
        kept = {
            face: FacePaintReference(*(arrays[_key(face, each)] for each in _PLANES))
            for face in faces
            if _key(face, "gloss") in arrays
        }
        return cls(kept, float(arrays[WHITE]))

    def nearest_colour(self, tiles: Mapping[str, PaintTiles]) -> int:
        """One for the whole part, so that a face in another of the learned colours shows."""
        now = _samples([tiles[name].rgb for name in self.faces])
        learned = zip(*(face.rgb for face in self.faces.values()), strict=True)
        distances = [_distance(now, _samples(colour), self.white) for colour in learned]
        return int(np.argmin(distances))

    def swatch(self, colour: int) -> str:
        samples = _samples([face.rgb[colour] for face in self.faces.values()])
        known = samples[~np.isnan(samples[:, 0])]
        linear = np.clip(known.sum(axis=0) / max(len(known), 1) / self.white, 0, 1)
        return "#" + bytes(round(255 * each ** (1 / 2.2)) for each in linear.tolist()).hex()


_PLANES = tuple(FacePaintReference.__annotations__)


def lab(rgb: Matrix, white: float) -> Floats:
    """CIELAB's formulas, on the camera's own red, green and blue in place of a calibrated three."""
    shares = np.nan_to_num(rgb / white).clip(0, 1).astype(np.float32).reshape(-1, 1, 3)
    converted = cv2.cvtColor(shares, cv2.COLOR_LRGB2Lab).reshape(rgb.shape)
    return np.asarray(np.where(np.isnan(rgb), np.nan, converted), np.float32)


def learn_paint(
    recipe: Recipe, parts: Sequence[Mapping[str, PaintTiles]]
) -> dict[str, NDArray[Any]]:
    """From parts that were measured against the views' mean of those very parts."""
    names = [name for name in parts[0] if all(name in part for part in parts)]
    if not names:
        return {}
    white = 255_000 / recipe.plainest_light().exposure_us
    colours = _by_colour([_samples([part[name].rgb for name in names]) for part in parts], white)
    arrays: dict[str, NDArray[Any]] = {WHITE: np.array(white)}
    kept, count = _KEPT_BY_THE_MEAN, len(parts)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Tiles of only NaN.
        for name in names:
            tiles = [part[name] for part in parts]
            left = np.array([each.peel_mrad2 for each in tiles])
            peel = np.nanmean(left, axis=0) / (1 - kept * (2 - kept) / count)
            usual = np.nan_to_num(np.nanmedian(peel, axis=(1, 2), keepdims=True))
            planes = FacePaintReference(
                peel,
                usual * kept**2 / count,
                np.nanmedian([each.gloss for each in tiles], axis=0),
                np.array([np.nanmedian([tiles[n].rgb for n in one], axis=0) for one in colours]),
            )
            arrays |= {_key(name, plane): getattr(planes, plane) for plane in _PLANES}
    return arrays


def learned_colours(arrays: Arrays) -> int:
    """An off-colour part among the good ones shows as one too many."""
    planes = (key for key in arrays if key.startswith(_FACES) and key.endswith("/rgb"))
    return next((len(arrays[key]) for key in planes), 0)


def _key(face: str, plane: str) -> str:
    return f"{_FACES}{face}/{plane}"


def _samples(faces: Sequence[Floats]) -> Floats:
    every = np.concatenate([rgb.reshape(-1, 3) for rgb in faces])
    return np.asarray(every[:: 1 + len(every) // _MOST_SAMPLES])


def _distance(one: Floats, other: Floats, white: float) -> float:
    apart = np.linalg.norm(lab(one, white) - lab(other, white), axis=1)
    return float(np.median(known)) if len(known := apart[~np.isnan(apart)]) else 1e3


def _by_colour(parts: Sequence[Floats], white: float) -> list[list[int]]:
    """The parts' numbers, in groups."""
    from scipy.cluster.hierarchy import fcluster, linkage

    apart = [_distance(one, other, white) for one, other in combinations(parts, 2)]
    groups = fcluster(linkage(apart, "complete"), _ONE_COLOUR_WITHIN, "distance")
    return [np.flatnonzero(groups == each).tolist() for each in np.unique(groups)]
