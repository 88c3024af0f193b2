"""For a view graph that takes one size only: overlapping windows, of which the worst counts."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from models.runtime.windows import Window


def overlapping_windows(shape: tuple[int, ...], window_px: tuple[int, int]) -> list[Window]:
    """The fewest that cover the shape, evenly spread: four of 450×450 for an 808×608 frame."""
    tops, lefts = (
        np.linspace(0, max(length - side, 0), math.ceil(length / side)).round().astype(int).tolist()
        for length, side in zip(shape, window_px, strict=True)
    )
    return [Window(top, left, *window_px) for top in tops for left in lefts]


def worst_of_windows(
    run: Callable[[Window], Sequence[NDArray[np.float32]]],
    windows: Sequence[Window],
    shape: tuple[int, int],
) -> NDArray[np.float32]:
    """The graph gives one map, at full size and never negative. A NaN in it is kept."""
    whole = None
    for window in windows:
        ((piece,),) = run(window)
        if whole is None:
            whole = np.zeros((len(piece), *shape), np.float32)
        covered = whole[:, *window.slices()]
        np.maximum(covered, piece[:, : covered.shape[1], : covered.shape[2]], out=covered)
    assert whole is not None
    return whole
