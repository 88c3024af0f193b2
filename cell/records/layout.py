"""Where an inspection's files lie in the data folder. No name comes from a part ID."""

import os
import re
from datetime import datetime
from pathlib import Path

INSPECTIONS = "inspections"
FRAMES = "frames"
LABELS = "labels"
JOBS = "jobs"
"""What the station's jobs work in. Nothing else rests on it."""
BACKUP_MARKER = "backup.json"
_FOLDER_NAME = re.compile(r"(\d{8,18})-[0-9a-f]{8}")


def inspection_folder(inspection_id: int, uid: str, started_at: datetime) -> Path:
    # After a restore from an older backup, IDs repeat; the UID keeps the newer frames apart.
    return Path(INSPECTIONS, f"{started_at:%Y-%m-%d}", f"{inspection_id:08d}-{uid[:8]}")


def is_labelled(inspection: Path) -> bool:
    return (inspection / LABELS).exists()


def is_inspection(path: Path) -> bool:
    """True also of one copied out of its data folder, whose frames are no photographs."""
    stray = _FOLDER_NAME.fullmatch(path.name) and (path / FRAMES).is_dir()
    return bool(stray or locate(path))


def locate(path: Path) -> tuple[Path, int] | None:
    """The data folder and the ID, if `path` lies where an inspection's folder does."""
    path = Path(os.path.realpath(path))
    name = _FOLDER_NAME.fullmatch(path.name)
    if name is None or path.parent.parent.name != INSPECTIONS:
        return None
    return path.parents[2], int(name[1])
