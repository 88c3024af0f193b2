"""The share of each pixel's area that a shape covers, however thin the shape."""

import numpy as np

from drivers.sim.arrays import Field
from drivers.sim.surface.flaws import Scratch


def share_below(field: Field, *levels: Field | float) -> list[Field]:
    """For each level, the share of each pixel in which a smooth field lies below it.

    Across a pixel the field is linear, so its values are the sum of two uniform distributions.
    """
    per_row, per_column = np.abs(np.gradient(field))
    wide = np.maximum(np.maximum(per_row, per_column), 1e-6)
    narrow = np.maximum(np.minimum(per_row, per_column), wide / 100)
    outer, inner = (wide + narrow) / 2, (wide - narrow) / 2
    shares = []
    for level in levels:
        margin = level - field
        distance = np.abs(margin)
        tail = np.maximum(outer - distance, 0) ** 2 - np.maximum(inner - distance, 0) ** 2
        tail /= 2 * wide * narrow
        shares.append(np.where(margin > 0, 1 - tail, tail))
    return shares


def scratch_share(scratch: Scratch, x_mm: Field, y_mm: Field) -> tuple[Field, Field]:
    """The share of each pixel inside a scratch, and the scratch's direction there."""
    along, across = scratch.along_and_across_mm(x_mm, y_mm)
    half_width_mm, half_length_mm = scratch.half_width_mm(along), scratch.size_mm / 2
    left, right = share_below(across, half_width_mm, -half_width_mm)
    end, start = share_below(along, half_length_mm, -half_length_mm)
    return (left - right) * (end - start), scratch.direction_rad(along)
