"""Random relief of every kind, from a pixel to 60 mm wide, clearly on one side of its limit."""

import numpy as np

from drivers.sim.arrays import log_uniform
from drivers.sim.surface.flaws import LIMIT_GAP, Bump, Crater, Dent, Inclusion, Profile, Relief, Run

FLOOR_UM_PER_MM = 3.0
"""Good paint is wavy, so a defect must be this deep for each millimetre of its width."""
_WIDTHS_MM = (1.5, 60.0)
_DEEPEST_UM = 2000.0
_STEEPEST_UM_PER_MM = 100.0


def defective_relief(rng: np.random.Generator) -> Relief:
    kind = (Dent, Bump, Inclusion, Crater, Run)[rng.integers(5)]
    if kind is Inclusion or kind is Crater:
        width_mm = log_uniform(rng, *((0.3, 1) if kind is Inclusion else (1, 3)))
        return kind.sized(_defective_um(rng, width_mm, 100), width_mm)
    if kind is Run:
        width_mm = log_uniform(rng, 2, 5)
        return Run.sized(_defective_um(rng, width_mm, 200), width_mm, rng.uniform(20, 50))
    width_mm = log_uniform(rng, *_WIDTHS_MM)
    deepest_um = min(_STEEPEST_UM_PER_MM * width_mm, _DEEPEST_UM)
    return _round_or_oval(rng, kind, _defective_um(rng, width_mm, deepest_um), width_mm)


def tolerable_relief(rng: np.random.Generator) -> Relief:
    depth_um = log_uniform(rng, Relief.span[0], (1 - LIMIT_GAP) * Relief.limit)
    kind = (Dent, Bump)[rng.integers(2)]
    return _round_or_oval(rng, kind, depth_um, log_uniform(rng, *_WIDTHS_MM))


def _defective_um(rng: np.random.Generator, width_mm: float, deepest_um: float) -> float:
    least_um = (1 + LIMIT_GAP) * max(Relief.limit, FLOOR_UM_PER_MM * width_mm)
    return log_uniform(rng, least_um, deepest_um)


def _round_or_oval(
    rng: np.random.Generator, kind: type[Relief], depth_um: float, width_mm: float
) -> Relief:
    length_mm = min(width_mm * rng.uniform(1, 1.8), _WIDTHS_MM[1])
    profile: Profile = "gaussian" if rng.random() < 0.5 else "bowl"
    return kind.sized(depth_um, width_mm, length_mm, profile=profile)
