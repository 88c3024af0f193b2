"""Each version of a face's label files, kept in the database, where the chain covers it."""

import base64
import json
import sqlite3
from contextlib import suppress
from pathlib import Path

from cell.records import chain, durable
from cell.records.layout import INSPECTIONS, LABELS

_LATEST = (
    "SELECT files_json FROM labels WHERE inspection_id = ? AND face = ? ORDER BY id DESC LIMIT 1"
)


def record_labels(sql: sqlite3.Connection, id_: int, inspection: Path, face: str) -> None:
    """Runs in the transaction during which the face's files were changed."""
    chain.link(sql, chain.LABELLING, _insert(sql, id_, inspection, face))


def adopt_labels(sql: sqlite3.Connection, data_dir: Path) -> None:
    """Those of a folder whose database has kept none so far."""
    labelled = {path.parent for path in data_dir.glob(f"{INSPECTIONS}/*/*/{LABELS}")}
    for id_, folder in sql.execute("SELECT inspection_id, folder FROM starts") if labelled else ():
        if (inspection := data_dir / folder) in labelled:
            for face in sorted(_faces_on_disk(inspection)):
                _insert(sql, id_, inspection, face)


def labelled_faces(sql: sqlite3.Connection, id_: int, inspection: Path) -> list[str]:
    """Those that have labels, or once had."""
    rows = sql.execute("SELECT face FROM labels WHERE inspection_id = ?", [id_])
    return sorted({face for (face,) in rows} | _faces_on_disk(inspection))


def are_as_saved(sql: sqlite3.Connection, id_: int, inspection: Path, face: str) -> bool:
    return _on_disk(inspection, face) == _saved(sql, id_, face)


def put_back_labels(sql: sqlite3.Connection, id_: int, inspection: Path, face: str) -> None:
    """Makes the face's files those of its latest version."""
    folder, found, saved = inspection / LABELS, _on_disk(inspection, face), _saved(sql, id_, face)
    if found == saved:
        return
    durable.make_folder(folder)
    for name, content in saved.items():
        durable.write(folder / Path(name).name, base64.b64decode(content))
    for name in found.keys() - saved.keys():
        (folder / name).unlink()
    durable.sync(folder)
    if not any(folder.iterdir()):
        folder.rmdir()


def _insert(sql: sqlite3.Connection, id_: int, inspection: Path, face: str) -> int:
    row_id, files = chain.next_id(sql, chain.LABELLING), json.dumps(_on_disk(inspection, face))
    sql.execute("INSERT INTO labels VALUES (?, ?, ?, ?)", [row_id, id_, face, files])
    return row_id


def _saved(sql: sqlite3.Connection, id_: int, face: str) -> dict[str, str]:
    row = sql.execute(_LATEST, [id_, face]).fetchone()
    return dict(json.loads(row[0])) if row else {}


def _faces_on_disk(inspection: Path) -> set[str]:
    return {description.stem for description in (inspection / LABELS).glob("*.json")}


def _on_disk(inspection: Path, face: str) -> dict[str, str]:
    """The description and the masks that it names, as far as a damaged one tells."""
    files = [inspection / LABELS / f"{face}.json"]
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        files += map(files[0].with_name, json.loads(files[0].read_bytes())["masks"].values())
    return {
        file.name: base64.b64encode(file.read_bytes()).decode() for file in files if file.is_file()
    }
