"""Array types and seeded randomness, as the whole simulator uses them."""

import zlib
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Field = NDArray[Any]
"""One float32 value for each ray."""
Transform = NDArray[np.float64]
"""A 4×4 rigid transform, in millimetres."""
Window = tuple[Any, ...]
"""Rows and columns of a field, as slices or as arrays of indices."""


def seeded(*key: object) -> np.random.Generator:
    """A stream of its own for each key, so that one draw never shifts another."""
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in key])


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def smooth_noise(
    rng: np.random.Generator, shape: tuple[int, int], sigma_x: float, sigma_y: float
) -> Field:
    """Gaussian noise of unit variance, correlated over so many cells."""
    white = rng.standard_normal(shape, dtype=np.float32)
    noise: Field = cv2.GaussianBlur(white, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)
    noise /= noise.std()
    return noise


def look_up(texture: Field, column: Field, row: Field, border: int = cv2.BORDER_REPLICATE) -> Field:
    return cv2.remap(texture, column, row, cv2.INTER_LINEAR, borderMode=border)


def ramp(value: Field, width: Field | float) -> Field:
    """A step at zero, softened over a width."""
    step: Field = np.clip(0.5 + value / width, 0, 1)
    return step
