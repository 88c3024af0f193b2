"""`cell migrate`: the one step of an upgrade that changes the records."""

from cell.cli.options import DEFAULT_DATA_DIR, DataDirOption
from cell.cli.output import refusing, tell


def migrate(data_dir: DataDirOption = DEFAULT_DATA_DIR) -> None:
    """Bring a data folder to this release's format. Back it up first: there is no way back."""
    from datetime import datetime

    from cell.records.database import MIGRATIONS, has_database
    from cell.records.errors import StorageError
    from cell.records.purpose import TRIALS
    from cell.records.reader import Records
    from cell.records.store import Store

    with refusing(StorageError):
        for folder in (data_dir, *filter(has_database, [data_dir / TRIALS])):
            with Records.open(folder) as records:
                before = records.database.format_on_disk
            if before < len(MIGRATIONS):
                with Store(folder, lambda: datetime.now().astimezone()) as store:
                    store.audit(
                        "cell migrate", "migrated", **{"from": before, "to": len(MIGRATIONS)}
                    )
            was = f"was {before}" if before < len(MIGRATIONS) else "unchanged"
            tell(f"{folder} has format {len(MIGRATIONS)} ({was})")
