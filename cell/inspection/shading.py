"""How light varies slowly over a view, apart from whatever lies on the face."""

from collections.abc import Sequence

import cv2
import numpy as np

from cell.inspection.pixels import Floats, Mask, Matrix, quantile

_STEP_PX, _FINE_STEP_PX = 7, 3
"""Odd, so that every colour of a mosaic is met."""
_SMALL_VIEW_PX = 40_000
_OUTLIER_SHARES = (0.6, 0.3, 0.15)
"""In successive fits, how far off a sample may be before it is taken for a flaw."""


class ShadingLattice:
    """A sparse lattice of a view's masked pixels, on which quadratics are fitted."""

    def __init__(self, mask: Mask, further: Sequence[Floats] = ()) -> None:
        """`further` are images to fit as well, each of a size near 1."""
        self._further = further
        self._shape = rows, columns = mask.shape
        step_px = _STEP_PX if np.count_nonzero(mask) > _SMALL_VIEW_PX else _FINE_STEP_PX
        y, x = (step_px * index for index in np.nonzero(mask[::step_px, ::step_px]))
        self.at = (y, x)
        quadratic = _quadratic((x + 0.5) / columns, (y + 0.5) / rows)
        self.terms = np.vstack([quadratic, *(image[self.at] for image in further)])

    def image(self, coefficients: Matrix) -> Floats:
        """The fit at every pixel."""
        across, down = ((np.arange(n, dtype=np.float32) + 0.5) / n for n in self._shape[::-1])
        one, x, y, xx, xy, yy, *others = coefficients.tolist()
        u, v = np.ix_(2 * down - 1, 2 * across - 1)[::-1]
        fitted = (one + x * u + xx * u * u) + (y * v + yy * v * v) + xy * v * u
        for coefficient, image in zip(others, self._further, strict=True):
            fitted += coefficient * image
        return np.asarray(fitted)

    def shading(self, image: Floats) -> Floats:
        """What the image would be without flaws; at least 1."""
        values = image[self.at].astype(float)
        usual = max(quantile(values, 0.5), 1)
        fitted = np.full_like(values, usual)
        coefficients: Matrix = np.zeros(len(self.terms))
        for share in _OUTLIER_SHARES:
            weights = np.maximum(1 - ((values / fitted - 1) / share) ** 2, 0) ** 2
            coefficients = solve(self.terms, values - usual, weights)
            fitted = np.maximum(usual + coefficients @ self.terms, 1)
        coefficients[0] += usual
        return np.asarray(cv2.max(self.image(coefficients), 1.0), np.float32)


def solve(terms: Matrix, values: Matrix, weights: Matrix) -> Matrix:
    """Weighted least squares, leaving at zero what the samples do not settle."""
    weighted = terms * weights
    ridge = (1e-4 * weights.sum() + 1e-9) * np.eye(len(terms))
    return np.asarray(np.linalg.solve(weighted @ terms.T + ridge, weighted @ values))


def _quadratic(across: Matrix, down: Matrix) -> Matrix:
    x, y = 2 * across - 1, 2 * down - 1
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y])
