"""Slides a view's expected picture on to the measured one, where a fillet or an edge starts.

Curvature jumps there, so a twentieth of a millimetre between the two would read as a dent.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.pixels import Floats, Mask, blur, bounding_window, quantile, with_margin

MOST_SHIFT_PX = 8
_ROUNDS = ((4, 3.0, 400), (4, 2.0, 400), (2, 2.0, 80), (2, 1.2, 50), (2, 1.0, 40))
"""Pixels to a block, the smoothing in blocks, and the reach in pixels over which a shift holds.

It is far wider than any small flaw, which therefore cannot be slid away.
"""
_SURROUNDINGS = 3
"""Times the smoothing. What is wider is form, and must not pull."""
_STANDS_OUT = 2.5
"""Times the paint's own ripple."""
_LEAST_JUMP = 0.04
"""Of the rate itself. A bent part changes that by as much, without any shift."""
_NODE_PX = 8
_STIFFNESS = 0.02

Shift = tuple[Floats, Floats]
"""For each pixel, the x and y in the expected picture that it shows."""


def find_shift(measured: Sequence[Floats], expected: Sequence[Floats], mask: Mask) -> Shift | None:
    """None if nothing in the expected planes stands out from the paint."""
    window = with_margin(box := bounding_window(mask), mask[box], 2 * MOST_SHIFT_PX, mask.shape)[0]
    measured, expected = ([plane[window] for plane in each] for each in (measured, expected))
    if not (shift_px := _shift_px(measured, expected, mask[window])).any():
        return None
    inner = cv2.resize(shift_px, mask[window].shape[::-1])
    rims = [(span.start, size - span.stop) for span, size in zip(window, mask.shape, strict=True)]
    return _places(np.pad(inner, [*rims, (0, 0)], "edge"), mask.shape)


def _shift_px(measured: Sequence[Floats], expected: Sequence[Floats], mask: Mask) -> Floats:
    """On nodes that span the picture."""
    nodes = (max(mask.shape[1] // _NODE_PX, 1), max(mask.shape[0] // _NODE_PX, 1))
    levels = {
        block_px: _blocks(measured, expected, mask, block_px) for block_px, _, _ in _ROUNDS[::2]
    }

    def shifted(block_px: int, shift_px: Floats) -> tuple[Floats, Floats, Mask]:
        seen, usual, inside = levels[block_px]
        places = _places(np.divide(shift_px, block_px, dtype=np.float32), inside.shape)
        return seen, slid(usual, places), inside > 0.99

    def misfit(shift_px: Floats) -> float:
        seen, usual, inside = shifted(_ROUNDS[-1][0], shift_px)
        return cv2.norm(seen, usual, cv2.NORM_L1, inside.view(np.uint8))

    least = misfit(shift_px := np.zeros((nodes[1], nodes[0], 2), np.float32))
    for block_px, sigma, reach_px in _ROUNDS:
        if (sums := _normal_equations(*shifted(block_px, shift_px), sigma)) is None:
            continue
        xx, xy, yy, along_x, along_y = (_pooled(each, nodes, reach_px) for each in sums)
        # Along a straight fillet, and far from any, the shift stays as it was.
        ridge = _STIFFNESS * (xx + yy + (xx + yy).max()) + 1e-12
        xx, yy = xx + ridge, yy + ridge
        step = np.dstack([yy * along_x - xy * along_y, xx * along_y - xy * along_x])
        tried_px = shift_px + block_px * step / (xx * yy - xy * xy)[..., None]
        tried_px = tried_px.clip(-MOST_SHIFT_PX, MOST_SHIFT_PX)
        # Coarse blocks hardly hold a narrow strip of a fillet, and may lead astray.
        if (left := misfit(tried_px)) < least:
            shift_px, least = tried_px, left
    return shift_px


def slid(image: Floats, shift: Shift | None) -> Floats:
    if shift is None:
        return image
    return np.asarray(cv2.remap(image, *shift, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))


def undone(shift: Shift | None) -> Shift | None:
    """The other way round, which is exact enough since it varies so slowly."""
    if shift is None:
        return None
    y, x = np.indices(shift[0].shape, np.float32)
    return 2 * x - shift[0], 2 * y - shift[1]


def _blocks(
    measured: Sequence[Floats], expected: Sequence[Floats], mask: Mask, block_px: int
) -> tuple[Floats, Floats, Floats]:
    rows, columns = (size // block_px for size in mask.shape)
    whole = (slice(0, rows * block_px), slice(0, columns * block_px))

    def means(planes: Sequence[Floats]) -> Floats:
        small = [cv2.resize(p[whole], (columns, rows), None, 0, 0, cv2.INTER_AREA) for p in planes]
        return np.asarray(cv2.merge(small), np.float32)

    return means(measured), means(expected), means([mask.astype(np.float32)])


def _places(shift_px: Floats, shape: tuple[int, ...]) -> Shift:
    across, down = (cv2.resize(each, (shape[1], shape[0])) for each in cv2.split(shift_px))
    y, x = np.indices(shape, np.float32, sparse=True)
    return np.asarray(across + x, np.float32), np.asarray(down + y, np.float32)


def _normal_equations(
    seen: Floats, usual: Floats, inside: Mask, sigma: float
) -> list[Floats] | None:
    """Of Lucas and Kanade's least squares, for each block."""
    weight = inside.astype(np.float32)

    def mean(image: Floats, spread: float) -> Floats:
        share = np.maximum(blur(weight, spread), 1e-3)[..., None]
        return np.asarray(blur(image * weight[..., None], spread) / share, np.float32)

    core = cv2.erode(weight, np.ones((3, 3), np.uint8), borderValue=(0,)) > 0
    if not core.any():
        return None
    smooth, misfit = mean(usual, sigma), mean(seen - usual, sigma)
    slopes = [
        mean(np.asarray(cv2.Sobel(usual, cv2.CV_32F, *way, scale=1 / 8), np.float32), sigma)
        for way in ((1, 0), (0, 1))
    ]
    misfit -= mean(misfit, _SURROUNDINGS * sigma)
    across, down = (each - mean(np.asarray(each), _SURROUNDINGS * sigma) for each in slopes)
    squares = np.vecdot(misfit, misfit)
    ripple2 = quantile(squares[core], 0.5)
    xx, xy, yy = np.vecdot(across, across), np.vecdot(across, down), np.vecdot(down, down)
    steepness2 = (xx + yy) * sigma**2
    counts = core & (steepness2 > _STANDS_OUT**2 * ripple2)
    counts &= steepness2 > _LEAST_JUMP**2 * np.vecdot(smooth, smooth)
    if counts.sum() < 20:
        return None
    # A flaw leaves more misfit than any shift could.
    votes = counts / (1 + squares / (4 * steepness2 + 1e-12)) ** 2
    terms = (xx, xy, yy, np.vecdot(across, misfit), np.vecdot(down, misfit))
    return [np.asarray(each * votes, np.float32) for each in terms]


def _pooled(image: Floats, nodes: tuple[int, int], reach_px: float) -> Floats:
    small = np.asarray(cv2.resize(image, nodes, interpolation=cv2.INTER_AREA), np.float32)
    if reach_px >= _NODE_PX * max(nodes) / 2:
        return np.full_like(small, small.mean())
    return blur(small, reach_px / _NODE_PX)
