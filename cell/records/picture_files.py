"""An inspection's pictures on the disk: each face's, with and without marks, and close-ups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cell.inspection.judgement import Edges, Judgement
from cell.records import durable
from cell.records.capture_files import read_verified
from cell.records.watermark import commented, marked
from drivers.device import Provenance


@dataclass(frozen=True)
class PictureFile:
    path: Path
    sha256: str
    edges: Edges | None = None
    """None for a face's picture from 0.1.0, which spans the face's outline."""
    light: str | None = None
    at: tuple[float, float] | None = None
    """Of a close-up: its finding's x and y."""

    @classmethod
    def listed(cls, folder: Path, entry: Mapping[str, Any]) -> Self:
        edges, at = entry.get("edges"), entry.get("at")
        path, sha256 = folder / entry["file"], entry["sha256"]
        return cls(path, sha256, edges and tuple(edges), entry.get("light"), at and tuple(at))

    def read(self) -> bytes:
        """Raises StorageError if it is missing or damaged."""
        return read_verified(self.path, self.sha256)


@dataclass(frozen=True)
class FaceFiles:
    marked: PictureFile
    unmarked: PictureFile
    """The same file if nothing was drawn on it, or if 0.1.0 stored it."""
    close_ups: tuple[PictureFile, ...]

    @classmethod
    def listed(cls, folder: Path, entry: Mapping[str, Any]) -> Self:
        return cls(
            PictureFile.listed(folder, entry),
            PictureFile.listed(folder, {**entry, **entry.get("unmarked", {})}),
            tuple(PictureFile.listed(folder, each) for each in entry.get("close_ups", ())),
        )

    def __iter__(self) -> Iterator[PictureFile]:
        return iter(dict.fromkeys([self.marked, self.unmarked, *self.close_ups]))


def write_pictures(
    folder: Path, judgement: Judgement | None, provenance: Provenance
) -> dict[str, dict[str, Any]]:
    """Returns the entries, by face, that `FaceFiles.listed` reads."""
    if judgement is None or not judgement.pictures:
        return {}

    def write(name: str, jpeg: bytes) -> dict[str, Any]:
        return {"file": name, "sha256": durable.write(folder / name, jpeg)}

    entries = {}
    for face, drawn in judgement.pictures.items():
        jpeg = marked(drawn, provenance)
        entries[face] = entry = write(f"{face}.jpg", jpeg)
        if unmarked := judgement.unmarked.get(face):
            entry["edges"] = unmarked.edges
            if unmarked.jpeg != jpeg:
                entry["unmarked"] = write(
                    f"{face}.unmarked.jpg", commented(unmarked.jpeg, provenance)
                )
            entry["close_ups"] = [
                write(f"{face}.close-up-{number}.jpg", commented(each.jpeg, provenance))
                | {"at": each.at, "light": each.light, "edges": each.edges}
                for number, each in enumerate(unmarked.close_ups, 1)
            ]
    durable.sync(folder)
    return entries
