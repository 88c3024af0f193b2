"""Image and mask files."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_MEGAPIXELS = 64
MAX_KINDS = 32
"""Of flaw on one image, each of which takes a mask of its size."""
# HEIC is listed though it cannot be decoded, so that a phone's photographs are not skipped unseen.
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .jfif .jp2 .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000", "AVIF")
_MOST_CLASS_NUMBERS = 16

# Pillow warns of some sizes that are refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class DataError(ValueError):
    """Input that cannot be used. The message names the file and the cause."""


def refuse_all(problems: Sequence[str], total: int) -> None:
    """Raises one error that names every problem, so that they can be mended at one go."""
    if problems:
        heading = f"{len(problems)} of {total} entries cannot be used:"
        raise DataError("\n  ".join([heading, *problems]))


def read_limited(path: Path, limit_mb: float) -> bytes:
    """Raises DataError, before reading a file that is too large."""
    limit_bytes = round(limit_mb * 1e6)
    try:
        with path.open("rb") as file:
            # A pipe or a device states no size, and may never end.
            fits = path.stat().st_size <= limit_bytes
            if fits and len(content := file.read(limit_bytes + 1)) <= limit_bytes:
                return content
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    raise DataError(f"{path}: larger than the limit, {limit_mb:g} MB")


def size_text(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"


def read_rgb(path: Path, content: bytes | None = None) -> NDArray[np.uint8]:
    """Any common format, 8 or 16 bit, grey or colour, turned upright as a viewer shows it.

    `content` stands in for the file's own, for an image that another file embeds.
    """
    image, deep = _open(path, content)
    if deep is None:
        return _rgba(image)[..., :3].copy() if image.mode == "P" else np.array(image.convert("RGB"))
    eight_bit = np.rint(np.arange(65536) * (255 / _white_level(deep))).clip(0, 255)
    levels = eight_bit.astype(np.uint8)[deep]
    return levels if levels.ndim == 3 else np.repeat(levels[..., None], 3, axis=2)


def read_mask(path: Path, content: bytes | None = None) -> NDArray[np.bool_]:
    """Class numbers, white or colours on black or on nothing, with hard or soft edges."""
    image, deep = _open(path, content)
    if deep is not None:
        return _marked(deep.max(axis=2) if deep.ndim == 3 else deep, 32768)
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return _marked(np.asarray(image.convert("L")), 128)
    rgba = _rgba(image)
    levels, opaque = rgba[..., :3].max(axis=2), rgba[..., 3] >= 128
    if not opaque.all():
        # Strokes on a clear layer may be of any colour, black too.
        return _marked(levels * opaque, 128) if levels[opaque].any() else opaque
    if image.mode == "P" and (levels != rgba[..., :3].min(axis=2)).any():
        return np.asarray(levels > 0 if levels.min() == 0 else np.asarray(image) > 0)
    return _marked(levels, 128)


def encode_jpeg(rgb: NDArray[np.uint8], quality: int = 85, full_colour: bool = False) -> bytes:
    """JPEG halves the resolution of colour, unless `full_colour` is set."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    if full_colour:
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", rgb[..., ::-1], options)[1].tobytes()


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Of RGB or grey pixels."""
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def _marked(levels: NDArray[np.integer], half: int) -> NDArray[np.bool_]:
    peak = int(levels.max())
    if peak >= half:
        return levels >= half
    if peak > _MOST_CLASS_NUMBERS and len(np.unique(levels)) > _MOST_CLASS_NUMBERS:
        return levels > peak // 2
    return levels > 0


def _white_level(levels: NDArray[np.uint16]) -> int:
    """No format says that 16 bits hold only 12. Data widened from fewer bits leaves gaps."""
    if levels.max() > 4095 or not (levels % 4).any() or not (levels % 257).any():
        return 65535
    return 4095


def _rgba(image: Image.Image) -> NDArray[np.uint8]:
    return np.array(image.convert("RGBA"))


def _open(path: Path, content: bytes | None) -> tuple[Image.Image, NDArray[np.uint16] | None]:
    """The image, and its levels if they have more than 8 bits."""
    try:
        with Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS) as file:
            if file.width * file.height > MAX_MEGAPIXELS * 1e6:
                raise Image.DecompressionBombError
            if file.mode == "F":
                raise ValueError("its pixels are floating point; save it with 8 or 16 bits")
            is_deep = file.format in ("PNG", "TIFF") and ";16" in str(file.tile[:1])
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):
            grey = np.asarray(image)
            if grey.min() < 0 or grey.max() > 65535:
                raise ValueError("its levels do not fit 16 bits")
            return image, grey.astype(np.uint16)
        return image, _deep_colour(content or path.read_bytes()) if is_deep else None
    except FileNotFoundError:
        raise DataError(f"{path}: no such file") from None
    except UnidentifiedImageError:
        raise DataError(f"{path}: not a usable image: save it as PNG, JPEG, BMP or TIFF") from None
    except Image.DecompressionBombError:
        problem = f"it has more than {MAX_MEGAPIXELS} megapixels"
        raise DataError(f"{path}: not a usable image: {problem}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise DataError(f"{path}: not a usable image: {error}") from error


def _deep_colour(content: bytes) -> NDArray[np.uint16]:
    """Pillow keeps only the high byte of colour, which leaves 12-bit data 16 levels."""
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr is None or bgr.dtype != np.uint16:
        raise ValueError("its 16-bit colour cannot be decoded")
    return np.ascontiguousarray(bgr[..., ::-1], np.uint16)
