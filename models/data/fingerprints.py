"""Recognises a picture again, even recompressed, resized, re-exposed, mirrored or turned."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from models.sample import View

Likeness = Literal["exact", "near"]

_SIDE = 32
# On the public sets, different parts agree in up to 69% of their signs, and copies in 77% or more.
_NEAR_AGREEMENT = 0.75
# In grey levels. Below this the signs say nothing about which picture it is.
_LEAST_TEXTURE = 0.02


def fingerprint(view: View) -> str:
    """A hash of the pixels and, for a photograph, the signs of its texture on a 32×32 grid.

    A cell's views of different parts share their outline, so they get the hash alone.
    """
    digest = hashlib.sha256(repr(view.valid.shape).encode())
    for light in sorted(view.images):
        digest.update(np.ascontiguousarray(view.images[light] * view.valid[..., None]).data)
    exact = digest.hexdigest()[:16]
    if not np.array_equal(view.view_from_grid, np.eye(3)):
        return exact
    texture = _texture(view.images[min(view.images)])
    if np.median(np.abs(texture)) < _LEAST_TEXTURE:
        return exact
    return f"{exact} {base64.b64encode(np.packbits(texture > 0).tobytes()).decode()}"


def _texture(rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Finer than the shape and shading, which all parts of a type share."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey, (2 * _SIDE, 2 * _SIDE), interpolation=cv2.INTER_AREA)
    # Straight edges along either axis cancel, as a fixture's mostly are.
    for axis in (0, 1):
        small = small - cv2.blur(small, ((1, 5), (5, 1))[axis])
    return np.asarray(cv2.resize(small, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.float32)


class Fingerprints:
    """A set to look pictures up in."""

    def __init__(self, known: Sequence[str]) -> None:
        split = [each.partition(" ") for each in known]
        self._exact = {exact: number for number, (exact, _, _) in enumerate(split)}
        self._textured = [number for number, (_, _, signs) in enumerate(split) if signs]
        self._signs = np.array([_packed(split[number][2]) for number in self._textured])

    def find(self, wanted: str) -> tuple[int, Likeness] | None:
        """The position of the likest known picture, if any is a duplicate."""
        exact, _, signs = wanted.partition(" ")
        if exact in self._exact:
            return self._exact[exact], "exact"
        if not signs or not self._textured:
            return None
        bits = np.unpackbits(_packed(signs)).reshape(_SIDE, _SIDE)
        poses = [np.rot90(side, turns) for side in (bits, bits.T) for turns in range(4)]
        packed = np.array([np.packbits(pose) for pose in poses])
        differing, nearest = cv2.batchDistance(
            packed, self._signs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1
        )
        if 1 - differing.min() / _SIDE**2 < _NEAR_AGREEMENT:
            return None
        return self._textured[int(nearest.flat[differing.argmin()])], "near"


def copies_across(known: Mapping[str, str], others: Mapping[str, str]) -> list[str]:
    """From fingerprints by name: each of `others` that duplicates a known picture, and which."""
    names, lookup = list(known), Fingerprints(list(known.values()))
    matches = {name: lookup.find(each) for name, each in others.items()}
    return [f"{name} of {names[found[0]]}" for name, found in matches.items() if found]


def _packed(signs: str) -> NDArray[np.uint8]:
    return np.frombuffer(base64.b64decode(signs), np.uint8)
