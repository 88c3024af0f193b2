"""A capture on disk: one lossless PNG per frame, and a JSON file of poses and hashes."""

import json
import struct
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from cell.inspection.capture import Capture
from cell.records import durable
from cell.records.errors import RESTORE, StorageError, storage_errors
from drivers.camera.interface import Frame, PixelFormat

FORMAT_VERSION = 1
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2
_MINUS_ROW_ABOVE = 2
_LEVEL = 2


def write_capture(folder: Path, position: int, capture: Capture) -> tuple[str, str]:
    """Returns the JSON file's name and hash, once all the files are on the disk."""
    stem = f"{position:03d}-{capture.view or 'placement'}"
    frames = {}
    for shot, frame in capture.frames.items():
        file = f"{stem}.{shot}.png"
        frames[shot] = {
            "file": file,
            "sha256": durable.write(folder / file, _encode(frame)),
            "pixel_format": frame.pixel_format,
            "frame_id": int(frame.frame_id),
        }
    flange = capture.base_from_flange
    description = {
        "format_version": FORMAT_VERSION,
        "side": capture.side,
        "view": capture.view,
        "base_from_flange": None if flange is None else flange.tolist(),
        "table_deg": None if capture.table_deg is None else float(capture.table_deg),
        "frames": frames,
    }
    sha256 = durable.write(folder / f"{stem}.json", json.dumps(description, indent=1).encode())
    durable.sync(folder)
    return f"{stem}.json", sha256


def frame_hashes(path: Path, sha256: str) -> dict[Path, str]:
    """The frame files that a capture's JSON file names."""
    frames = _read_description(path, sha256)["frames"].values()
    return {path.with_name(frame["file"]): frame["sha256"] for frame in frames}


def shot_names(path: Path, sha256: str) -> list[str]:
    return list(_read_description(path, sha256)["frames"])


def read_capture(path: Path, sha256: str, only_shot: str | None = None) -> Capture:
    description = _read_description(path, sha256)
    frames = {}
    for shot, frame in description["frames"].items():
        if only_shot not in (None, shot):
            continue
        png = np.frombuffer(read_verified(path.with_name(frame["file"]), frame["sha256"]), np.uint8)
        pixel_format = PixelFormat(frame["pixel_format"])
        flags = cv2.IMREAD_COLOR_RGB if pixel_format is PixelFormat.RGB8 else cv2.IMREAD_UNCHANGED
        pixels = np.asarray(cv2.imdecode(png, flags), np.uint8)
        frames[shot] = Frame(pixels, pixel_format, frame["frame_id"])
    flange = description["base_from_flange"]
    return Capture(
        description["side"],
        description["view"],
        frames,
        None if flange is None else np.array(flange, np.float64),
        description["table_deg"],
    )


def _read_description(path: Path, sha256: str) -> dict[str, Any]:
    description = dict(json.loads(read_verified(path, sha256)))
    if description["format_version"] > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {description['format_version']}",
            "Use the newer version of inspection-cell that wrote it",
        )
    return description


def _encode(frame: Frame) -> bytes:
    pixels = frame.pixels
    channels = (3,) if frame.pixel_format is PixelFormat.RGB8 else ()
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] != channels
        or not pixels.size
    ):
        raise StorageError(
            f"A {frame.pixel_format} frame of {pixels.dtype} {pixels.shape} cannot be stored",
            "Check the camera's pixel format",
        )
    return encode_png_fast(pixels)


def read_verified(path: Path, sha256: str) -> bytes:
    with storage_errors(f"read {path}"):
        if not path.exists():
            raise StorageError(f"{path} is missing", RESTORE)
        content = path.read_bytes()
    if durable.sha256(content) != sha256:
        raise StorageError(f"{path} is damaged: it has changed since it was stored", RESTORE)
    return content


def encode_png_fast(pixels: NDArray[np.uint8]) -> bytes:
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
