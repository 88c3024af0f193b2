"""A capture on disk: one lossless PNG per frame, and a JSON file of poses and hashes."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cell.inspection.capture import Capture
from cell.records import durable
from cell.records.errors import RESTORE, StorageError, storage_errors
from cell.records.png import encode_png
from drivers.camera.interface import Frame, PixelFormat

FORMAT_VERSION = 1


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
    return encode_png(pixels)


def read_verified(path: Path, sha256: str) -> bytes:
    with storage_errors(f"read {path}"):
        if not path.exists():
            raise StorageError(f"{path} is missing", RESTORE)
        content = path.read_bytes()
    if durable.sha256(content) != sha256:
        raise StorageError(f"{path} is damaged: it has changed since it was stored", RESTORE)
    return content
