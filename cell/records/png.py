"""Writes PNG with ISA-L's deflate, which takes a third of zlib's time over a noisy frame."""

import struct

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2
_MINUS_ROW_ABOVE = 2
_LEVEL = 2


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Of rows × columns, or × 3 in RGB order.

    ISA-L's deflate takes a third of zlib's time over a noisy frame.
    """
    rows, columns = pixels.shape[:2]
    levels = pixels.reshape(rows, -1)
    lines = np.empty((rows, 1 + levels.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _MINUS_ROW_ABOVE, levels[0]
    np.subtract(levels[1:], levels[:-1], out=lines[1:, 1:])
    header = struct.pack("!IIBB3x", columns, rows, 8, _RGB if pixels.ndim == 3 else _GREY)
    chunks = {b"IHDR": header, b"IDAT": isal_zlib.compress(lines.data, _LEVEL), b"IEND": b""}
    pieces = [_SIGNATURE]
    for name, body in chunks.items():
        checksum = isal_zlib.crc32(body, isal_zlib.crc32(name))
        pieces += [struct.pack("!I", len(body)), name, body, struct.pack("!I", checksum)]
    return b"".join(pieces)
