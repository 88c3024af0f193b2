"""Where the flaws of a stored inspection are: `labels/<face>.json`, and a PNG for each kind."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from cell.records import durable
from cell.records.errors import StorageError, storage_errors
from cell.records.label_history import record_labels
from cell.records.layout import LABELS, locate
from cell.records.reader import Records
from models.data.images import DataError, read_mask

UNKNOWN_KIND = "unknown"
"""The kind of a finding that the cell could not name. It is no label."""


@dataclass(frozen=True)
class FaceLabels:
    defect: str | None
    """The kind that makes the face a reject, or None if it is good."""
    masks: Mapping[str, NDArray[np.bool_]]
    """By kind, on the face's grid: every flaw, also those within limits."""
    mm_per_px: float | None
    """The grid's pitch, or None for a photograph."""
    author: str
    """The person or the program that made them."""


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    defect: Annotated[str, Field(min_length=1)] | None
    masks: dict[str, Annotated[str, Field(pattern=r"^[^/]+$")]] = {}
    mm_per_px: PositiveFloat | None = None
    author: str


def write_labels(inspection: Path, face: str, labels: FaceLabels) -> None:
    """Replaces the face's labels whole, or not at all."""
    masks = {kind: mask for kind, mask in labels.masks.items() if mask.any()}
    if "/" in face or (masks and labels.defect and labels.defect not in masks):
        raise ValueError(f"face {face} is labelled {labels.defect}, but no mask marks one")
    folder, version = inspection / LABELS, secrets.token_hex(4)
    names = {kind: f"{face}.{version}-{number}.png" for number, kind in enumerate(masks)}
    description = _Description(
        defect=labels.defect, masks=names, mm_per_px=labels.mm_per_px, author=labels.author
    )
    with _recorded(inspection, face), storage_errors(f"store the labels of {inspection}"):
        folder.mkdir(exist_ok=True)
        durable.sync(inspection)
        replaced = _mask_files(folder / f"{face}.json")
        for kind, name in names.items():
            png = cv2.imencode(".png", (masks[kind] != 0) * np.uint8(255))[1]
            durable.write(folder / name, png.tobytes())
        partial = folder / f"{face}.{version}.partial"
        durable.write(partial, description.model_dump_json(indent=2).encode())
        durable.sync(folder)
        partial.replace(folder / f"{face}.json")
        durable.sync(folder)
        for name in replaced:
            (folder / name).unlink(missing_ok=True)


def remove_labels(inspection: Path, face: str) -> None:
    """The face is unlabelled again, and with its last face so is the inspection."""
    folder = inspection / LABELS
    description = folder / f"{face}.json"
    with _recorded(inspection, face), storage_errors(f"remove the labels of {inspection}"):
        masks = _mask_files(description)
        description.unlink()
        durable.sync(folder)
        for name in masks:
            (folder / name).unlink(missing_ok=True)
        if not any(folder.glob("*.json")):
            shutil.rmtree(folder)
            durable.sync(inspection)


@contextmanager
def holding_labels(inspection: Path) -> Iterator[None]:
    """No other holder, in any process, changes them between a reading and a writing."""
    with ExitStack() as stack:
        with storage_errors(f"open {inspection}"):
            folder = os.open(inspection, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def revision_of(inspection: Path, face: str) -> str | None:
    """Changes whenever the face's labels do. None if it has none."""
    path = inspection / LABELS / f"{face}.json"
    with storage_errors(f"read {path}"):
        return durable.sha256(path.read_bytes()) if path.exists() else None


def read_labels(inspection: Path, face: str) -> FaceLabels | None:
    """None if the face has none."""
    path = inspection / LABELS / f"{face}.json"
    try:
        stored = _Description.model_validate_json(path.read_bytes())
        masks = {kind: read_mask(path.parent / name) for kind, name in stored.masks.items()}
    except FileNotFoundError:
        return None
    except (OSError, ValidationError, DataError) as error:
        raise StorageError(
            f"The labels in {path} are unusable: {error}", "Label it again"
        ) from error
    return FaceLabels(stored.defect, masks, stored.mm_per_px, stored.author)


@contextmanager
def _recorded(inspection: Path, face: str) -> Iterator[None]:
    """Any change to a face's files goes in this block, which adds their new state to the chain."""
    if (place := locate(inspection)) is None:  # Out of its data folder, it has no database.
        yield
        return
    data_dir, id_ = place
    with (
        Records.open(data_dir, writable=True) as records,
        records.database.transaction("store labels") as sql,
    ):
        yield
        record_labels(sql, id_, inspection, face)


def _mask_files(description: Path) -> list[str]:
    try:
        return list(_Description.model_validate_json(description.read_bytes()).masks.values())
    except (FileNotFoundError, ValidationError):
        return []
