"""Takes out light that changed between the phase steps but is not the LCD's image.

Daylight flickers, and pale paint scatters the LCD's own light. Either adds a smooth field to the
cosine and another to the sine, which makes the amplitude rise and fall with the phase. Left in, it
would read as waves of 15 µm or more. Both directions' fringes meet the same gloss, so the ratio of
their amplitudes shows this ripple alone, even on a wall too narrow for a whole period.
"""

import math
from collections.abc import Sequence

import numpy as np

from cell.inspection.exposure import FaceRoi
from cell.inspection.pixels import Floats, quantile
from cell.inspection.shading import ShadingLattice

Swing = tuple[Floats, Floats]
"""The fringes' amplitude times the cosine of their phase, and times its sine."""

_EXPECTED_FIELD = (0.2, 0.06, 0.06, 0.03, 0.03, 0.03)
"""Each term of a quadratic, as a share of the amplitude."""
_EXPECTED_GAIN = (0.03, 2)
"""Of one direction over the other, and of the lens's variance beyond 1 px²."""
_TELLING_LOSS = 0.1
"""One direction must lose this much more than the other for the lens's blur to be measured."""
_SCATTER, _INDEPENDENT_SAMPLES = 0.02, 300
_OUTLIERS = (1.2, 0.6, 0.25)
"""In successive fits, by how much the ratio's logarithm may be off before it is a flaw's."""
_MOST_STRAY_LIGHT = 0.6
_FEWEST_SAMPLES = 30


def remove_stray_light(
    swings: Sequence[Swing], crop: FaceRoi, periods: Sequence[float]
) -> float | None:
    """Returns the lens's blur in px (σ), if a curve crowds one direction enough to show it."""
    samples = ShadingLattice(crop.on_face)
    measured = np.array([cosine[samples.at] + 1j * sine[samples.at] for cosine, sine in swings])
    usual = quantile(np.abs(measured), 0.5)
    if measured.shape[1] < _FEWEST_SAMPLES or usual <= 0:
        return None
    # A lens of 1 px leaves exp(−this) of crowded fringes.
    losses = np.zeros(measured.shape)
    if not crop.surface.is_plane:
        rates = np.array([each[samples.at] for each in crop.surface.screen_per_px])
        losses = 2 * np.pi**2 * np.minimum(rates * np.array(periods)[:, None], 0.25) ** 2
    expected = np.array([*_EXPECTED_FIELD * 4, *_EXPECTED_GAIN])
    gain_terms = np.array([np.ones_like(losses[0]), losses[1] - losses[0]])
    unknowns, measured = np.zeros(len(expected)), measured / usual
    for tolerance in _OUTLIERS:
        fields = unknowns[:-2].reshape(2, 2, -1) @ samples.terms
        left = measured - (fields[:, 0] + 1j * fields[:, 1])
        amplitudes = np.maximum(np.abs(left), 0.05)
        logs = np.log(amplitudes) + losses
        misfit = logs[0] - logs[1] - unknowns[-2:] @ gain_terms
        along = left / amplitudes**2 * [[1], [-1]]
        shares = [part for each in along for part in (each.real, each.imag)]
        terms = np.vstack([*(samples.terms * share for share in shares), gain_terms])
        weights = np.maximum(1 - (misfit / tolerance) ** 2, 0) ** 2
        weights *= np.minimum(amplitudes.min(axis=0), 1) ** 2 / (1 + 3 * losses.max(axis=0)) ** 2
        weighted = terms * weights * (_INDEPENDENT_SAMPLES / len(weights) / _SCATTER**2)
        normal = weighted @ terms.T + np.diag(expected**-2)
        unknowns += np.linalg.solve(normal, weighted @ misfit - unknowns / expected**2)
    for swing, field in zip(swings, unknowns[:-2].reshape(2, 2, -1), strict=True):
        if quantile(np.hypot(*(field @ samples.terms)), 0.5) < _MOST_STRAY_LIGHT:
            for plane, coefficients in zip(swing, field, strict=True):
                plane -= samples.image(usual * coefficients)
    if quantile(np.abs(gain_terms[1]), 0.5) < _TELLING_LOSS:
        return None
    return math.sqrt(max(1 + unknowns[-1], 0))
