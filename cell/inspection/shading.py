"""How light varies slowly over a view, apart from whatever lies on the face."""

import cv2
import numpy as np

from cell.inspection.pixels import Floats, Mask, Matrix, quantile

_STEP_PX = 7
"""Odd, so that every colour of a mosaic is met."""
_OUTLIER_SHARES = (0.6, 0.3, 0.15)
"""In successive fits, how far off a sample may be before it is taken for a flaw."""


class ShadingLattice:
    """A sparse lattice of a view's masked pixels, on which quadratics are fitted."""

    def __init__(self, mask: Mask) -> None:
        self._shape = rows, columns = mask.shape
        y, x = (_STEP_PX * index for index in np.nonzero(mask[::_STEP_PX, ::_STEP_PX]))
        self.at = (y, x)
        self.terms = _quadratic((x + 0.5) / columns, (y + 0.5) / rows)

    def image(self, coefficients: Matrix) -> Floats:
        """The quadratic at every pixel."""
        across, down = ((np.arange(n, dtype=np.float32) + 0.5) / n for n in self._shape[::-1])
        one, x, y, xx, xy, yy = coefficients.tolist()
        u, v = np.ix_(2 * down - 1, 2 * across - 1)[::-1]
        return np.asarray((one + x * u + xx * u * u) + (y * v + yy * v * v) + xy * v * u)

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
