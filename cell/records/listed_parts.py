"""What the lists that parts were collected by said of them. It is in the audit trail."""

from collections.abc import Mapping

from cell.records.audit import audit_alterations, read_audit, system_account
from cell.records.errors import RESTORE, StorageError
from cell.records.reader import Records
from cell.records.store import Store

_ACTION = "parts_listed"


def note_listed(store: Store, defects: Mapping[str, str | None]) -> None:
    """By part ID, with None for a good part."""
    store.audit(system_account(), _ACTION, defects=dict(defects))


def listed_as_good(records: Records) -> set[str]:
    """Casefolded part IDs. A part's latest listing counts."""
    for problem in audit_alterations(records.database, _ACTION):
        raise StorageError(problem, RESTORE)
    defects = {
        part_id.casefold(): defect
        for entry in read_audit(records.database, action=_ACTION)
        for part_id, defect in entry.details["defects"].items()
    }
    return {part_id for part_id, defect in defects.items() if defect is None}
