"""A folder of trained models, verified against its manifest."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from models.runtime.manifest import Manifest

MANIFEST = "manifest.json"
VIEW_GRAPH = "view.onnx"
FACE_GRAPH = "face.onnx"
KNOWN_ANSWER = "known-answer.npz"
HEAD_WEIGHTS = "heads.safetensors"
TRUNK_WEIGHTS = "trunk.safetensors"
REFERENCE = "reference.npz"
FILES = (VIEW_GRAPH, FACE_GRAPH, KNOWN_ANSWER, HEAD_WEIGHTS, TRUNK_WEIGHTS, REFERENCE)


class BundleError(ValueError):
    """A bundle that cannot be trusted, made or written."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    sha256: str
    """Of the manifest, which holds the hash of every other file."""
    manifest: Manifest

    @classmethod
    def open(
        cls, folder: Path, required: Sequence[str] = (VIEW_GRAPH, FACE_GRAPH, KNOWN_ANSWER)
    ) -> Self:
        try:
            text = (folder / MANIFEST).read_bytes()
        except OSError as error:
            raise BundleError(
                f"{folder} is not a model bundle ({MANIFEST}: {error.strerror}). "
                "Make one with `cell train`."
            ) from error
        try:
            manifest = Manifest.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(step) for step in first["loc"])
            raise BundleError(f"{folder / MANIFEST}: {key}: {first['msg']}") from error
        for name in dict.fromkeys([*required, *manifest.files]):
            if name not in FILES or not (folder / name).is_file():
                raise BundleError(f"{folder} lacks {name}. Copy the whole bundle again.")
            if _sha256(folder / name) != manifest.files.get(name):
                raise BundleError(
                    f"{folder / name} has changed since training. Copy the bundle again."
                )
        return cls(folder, hashlib.sha256(text).hexdigest(), manifest)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Seals the files that are in the folder now."""
    files = {name: _sha256(folder / name) for name in FILES if (folder / name).exists()}
    text = manifest.model_copy(update={"files": files}).model_dump_json(indent=2)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def require_replaceable(folder: Path) -> None:
    """Refuses a place that holds anything but an earlier bundle."""
    if not folder.exists():
        return
    if folder.is_dir():
        names = {path.name for path in folder.iterdir()}
        if not names or (names > {MANIFEST} and names <= {MANIFEST, *FILES}):
            return
    raise BundleError(f"{folder} holds something other than a model bundle. Name a new folder.")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes this one's place only if the block succeeds."""
    folder = folder.resolve()
    require_replaceable(folder)
    staging = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
    staging.mkdir(parents=True)
    try:
        yield staging
        require_replaceable(folder)
        for path in (*staging.iterdir(), staging):
            _sync(path)
        previous = staging.with_name(staging.name + ".previous")
        if folder.exists():
            folder.rename(previous)
        staging.rename(folder)
        _sync(folder.parent)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
