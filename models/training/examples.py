"""Reads and checks every file once, and keeps the pixels on disk in a form quick to crop."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock

import cv2
import numpy as np
from numpy.typing import NDArray

from models.data.entries import DataEntry, load
from models.data.fingerprints import fingerprint
from models.data.images import DataError, refuse_all
from models.data.stored import LabelledSample
from models.runtime.photographs import PhotographQuality, measure_quality
from models.sample import PHOTOGRAPH_LIGHT, Sample
from models.windows import facing_forward

MAX_CACHE_BYTES = 7_500_000_000
# Each reader holds a whole sample in memory.
_MAX_READERS = 12
_PLACES_PER_FACE = 1024
_PLACES_PER_FLAW = 32
_CLEAR_GRAIN = 0.15


@dataclass(frozen=True)
class FlawPixels:
    kind: str
    places: NDArray[np.int64]
    """Some of its pixels, as (x, y) on the grid."""


@dataclass(frozen=True, eq=False)
class Example:
    entry: DataEntry
    folder: Path | None
    """Where its pixels are kept, unless the cache was full and they must be read again."""
    lights: dict[str, str]
    mm_per_px: float | None
    simulated: bool
    view_from_grid: list[NDArray[np.float64]]
    grid_shape: tuple[int, int]
    pixels: int
    """Over all views and lights."""
    kinds: list[str]
    """Those that its labels mark."""
    flaws: list[FlawPixels]
    places: NDArray[np.int64]
    """Some grid pixels that a view sees."""
    quality: PhotographQuality | None
    sha256: bytes
    fingerprint: str
    grain: float
    """How much more a photograph varies along its rows than down its columns, as a logarithm."""
    upright: bool = False
    """The whole set's grain runs one way, so a direction is evidence, and crops must keep it."""

    @property
    def located(self) -> bool:
        """False for a defective photograph without a mask."""
        return bool(self.flaws) or self.entry.defect is None

    @property
    def is_photograph(self) -> bool:
        return self.mm_per_px is None and np.array_equal(self.view_from_grid, [np.eye(3)])

    def view(self, index: int) -> NDArray[np.uint8]:
        """Rows × columns × (three channels per light, then validity)."""
        return self._array(1 + index)

    def labels(self) -> NDArray[np.uint8]:
        """On the grid: 0 for a sound pixel, else 1 + the index into `kinds`."""
        return self._array(0)

    def _array(self, number: int) -> NDArray[np.uint8]:
        if self.folder is None:
            return _read_again(self)[number]
        return np.asarray(np.load(self.folder / f"{number}.npy", mmap_mode="r"))


class _Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._room_bytes = min(MAX_CACHE_BYTES, shutil.disk_usage(folder).free // 2)
        self._lock = Lock()

    def keep(self, arrays: Sequence[NDArray[np.uint8]]) -> Path | None:
        with self._lock:
            self._room_bytes -= sum(array.nbytes for array in arrays)
            if self._room_bytes < 0:
                return None
        folder = Path(mkdtemp(dir=self._folder))
        for number, array in enumerate(arrays):
            np.save(folder / f"{number}.npy", array)
        return folder


def prepare(
    entries: Sequence[DataEntry],
    cache: Path,
    on_progress: Callable[[float], None],
    lights: Sequence[str] = (),
) -> list[Example]:
    """Keeps the lights named, or all. Raises one error that names every unusable file."""

    kept = _Cache(cache)

    def attempt(entry: DataEntry) -> Example | str:
        try:
            return _prepare(entry, kept, lights)
        except DataError as error:
            return str(error)

    results = []
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_READERS)) as pool:
        for result in pool.map(attempt, entries):
            results.append(result)
            on_progress(len(results) / len(entries))
    examples = [result for result in results if isinstance(result, Example)]
    problems = [result for result in results if isinstance(result, str)]
    problems += [
        f"{example.entry.image}: its lights or pitch differ from {examples[0].entry.image}'s"
        for example in examples
        if list(example.lights.items()) != list(examples[0].lights.items())
        or not math.isclose(example.mm_per_px or 0, examples[0].mm_per_px or 0, rel_tol=0.01)
    ]
    refuse_all(problems, len(entries))
    low, high = np.quantile([example.grain for example in examples], (0.2, 0.8))
    upright = bool(low > _CLEAR_GRAIN or high < -_CLEAR_GRAIN)
    return [replace(example, upright=upright) for example in examples]


def _prepare(entry: DataEntry, cache: _Cache, lights: Sequence[str]) -> Example:
    labelled = load(entry)
    if missing := [light for light in lights if light not in labelled.lights]:
        raise DataError(
            f"{entry.image}: no light {missing[0]}; it has {', '.join(labelled.lights)}"
        )
    if lights:
        labelled = replace(labelled, lights={light: labelled.lights[light] for light in lights})
    sample = labelled.sample
    seen = _seen(sample)
    if not seen.any():
        raise DataError(f"{entry.image}: no view sees any of the face")
    masks = _seen_masks(labelled, seen)
    if entry.defect in labelled.masks and entry.defect not in masks:
        raise DataError(f"{entry.image}: no view sees its {entry.defect}")
    arrays = _arrays(sample, masks, labelled.lights)
    digest = hashlib.sha256(repr((entry.defect, entry.part, entry.split)).encode())
    for array in (*arrays, *(view.view_from_grid for view in sample.views)):
        digest.update(np.ascontiguousarray(array).data)
    is_photograph = sample.mm_per_px is None and list(labelled.lights) == [PHOTOGRAPH_LIGHT]
    return Example(
        entry=entry,
        folder=cache.keep(arrays),
        lights=dict(labelled.lights),
        mm_per_px=sample.mm_per_px,
        simulated=labelled.simulated,
        view_from_grid=[facing_forward(v.view_from_grid, v.valid.shape) for v in sample.views],
        grid_shape=sample.grid_shape,
        pixels=len(labelled.lights) * sum(view.valid.size for view in sample.views),
        kinds=list(masks),
        flaws=[flaw for kind, mask in masks.items() for flaw in _flaws(kind, mask)],
        places=_some_places(seen, _PLACES_PER_FACE),
        quality=measure_quality(sample.views[0].images[PHOTOGRAPH_LIGHT])
        if is_photograph
        else None,
        sha256=digest.digest(),
        grain=_grain(sample.views[0].images[PHOTOGRAPH_LIGHT]) if is_photograph else 0,
        fingerprint=fingerprint(sample.views[0]),
    )


def _seen_masks(labelled: LabelledSample, seen: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    return {kind: mask & seen for kind, mask in labelled.masks.items() if (mask & seen).any()}


def _arrays(
    sample: Sample, masks: dict[str, NDArray[np.bool_]], lights: Iterable[str]
) -> list[NDArray[np.uint8]]:
    """The labels, then each view."""
    labels = np.zeros(sample.grid_shape, np.uint8)
    for number, mask in enumerate(masks.values(), 1):
        labels[mask] = number
    views = [[*(view.images[light] for light in lights), view.valid] for view in sample.views]
    return [labels, *(np.asarray(np.dstack(planes), np.uint8) for planes in views)]


@lru_cache(maxsize=1)
def _read_again(example: Example) -> list[NDArray[np.uint8]]:
    labelled = load(example.entry)
    return _arrays(labelled.sample, _seen_masks(labelled, _seen(labelled.sample)), example.lights)


def _grain(rgb: NDArray[np.uint8]) -> float:
    green = rgb[..., 1].astype(np.int16)
    down, along = (np.abs(np.diff(green, axis=axis)).sum() / green.size for axis in (0, 1))
    return math.log((along + 0.1) / (down + 0.1))


def _seen(sample: Sample) -> NDArray[np.bool_]:
    seen = np.zeros(sample.grid_shape, bool)
    for view in sample.views:
        seen |= cv2.warpPerspective(
            view.valid.astype(np.uint8),
            view.view_from_grid,
            sample.grid_shape[::-1],
            flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        ).astype(bool)
    return seen


def _flaws(kind: str, mask: NDArray[np.bool_]) -> list[FlawPixels]:
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    flaws = []
    for number, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), 1):
        inside = numbers[top : top + height, left : left + width] == number
        flaws.append(
            FlawPixels(kind, _some_places(inside, _PLACES_PER_FLAW) + np.array([left, top]))
        )
    return flaws


def _some_places(mask: NDArray[np.bool_], most: int) -> NDArray[np.int64]:
    flat = np.flatnonzero(mask)
    chosen = np.random.default_rng(0).choice(flat, min(most, flat.size), replace=False)
    return np.column_stack(np.unravel_index(chosen, mask.shape)[::-1])
