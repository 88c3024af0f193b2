"""A collection is a data folder of its own, with a copy of the part's mesh."""

from collections.abc import Iterator
from pathlib import Path

from cell.configuration.cad import Cad
from cell.records import durable
from cell.records.reader import Records, Search
from cell.records.record import Record
from models.data.images import DataError


def kept_mesh(data_dir: Path, cad: Cad) -> Path:
    return data_dir / "meshes" / f"{cad.sha256}{Path(cad.file).suffix.lower()}"


def keep_mesh(data_dir: Path, cad: Cad, source: Path) -> None:
    """So that the collection can be annotated on any PC."""
    kept = kept_mesh(data_dir, cad)
    if kept.exists():
        return
    content = source.read_bytes()
    if durable.sha256(content) != cad.sha256:
        raise DataError(f"{source} is not the mesh that the recipe was planned from")
    durable.make_folder(kept.parent)
    durable.replace(kept, content)


def usable_parts(records: Records, recipe: str | None = None) -> Iterator[Record]:
    """Those with all their frames, oldest first."""
    for record in records.search(Search(recipe=recipe)):
        if not record.outcome.error_code and not record.frames_removed_at:
            yield record
