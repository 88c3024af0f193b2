"""Image and mask files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MAX_MEGAPIXELS = 64


class DataError(ValueError):
    """Input that cannot be used. The message names the file and the cause."""


def refuse_all(problems: Sequence[str], total: int) -> None:
    """Raises one error that names every problem, so that they can be mended at one go."""
    if problems:
        raise DataError(
            "\n  ".join([f"{len(problems)} of {total} rows cannot be used:", *problems])
        )


def read_rgb(path: Path) -> NDArray[np.uint8]:
    """Any common format, 8 or 16 bit, grey or colour, turned upright as a viewer shows it."""
    image = _open(path)
    if image.mode.startswith("I"):
        grey = np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    return _rgb(image)


def read_mask(path: Path) -> NDArray[np.bool_]:
    """A mask saved as 0/1, as 0/255 with hard or soft edges, or as colours on black."""
    image = _open(path)
    if image.mode.startswith("I"):
        levels, half = np.asarray(image), 32768
    else:
        levels, half = _rgb(image).max(axis=2), 128
    peak = int(levels.max())
    if peak < half:
        return np.asarray(levels > 0)
    return np.asarray(levels >= half)


def _rgb(image: Image.Image) -> NDArray[np.uint8]:
    # Pillow warns when it drops a palette's transparency in one step.
    return np.array((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                raise ValueError(f"it has more than {MAX_MEGAPIXELS} megapixels")
            if image.mode == "F":
                raise ValueError("its pixels are floating point; save it with 8 or 16 bits")
            return ImageOps.exif_transpose(image)
    except FileNotFoundError:
        raise DataError(f"{path}: no such file") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path}: not a usable image: {error}") from error
