"""How fast the cell fills its disk while it works, measured on the latest parts."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from cell.inspection.judgement import Verdict
from cell.records.errors import storage_errors
from cell.records.reader import Records, Search

_PARTS_MEASURED = 20


@dataclass(frozen=True)
class DiskUsage:
    bytes_per_part: float
    seconds_per_part: float


def measure_disk_usage(records: Records) -> DiskUsage | None:
    """None until a part has been judged whose frames are still here."""
    latest = records.search(Search(), newest_first=True, limit=_PARTS_MEASURED)
    whole = [r for r in latest if r.verdict is not Verdict.ERROR and not r.frames_removed_at]
    with storage_errors(f"measure the latest parts in {records.data_dir}"):
        sizes = [sum(file.stat().st_size for file in r.path.rglob("*.*")) for r in whole]
    if not any(sizes):
        return None
    # The median ignores breaks, and the cycle time stands in where the clock stepped back.
    gaps_s = [(b.started_at - a.started_at).total_seconds() for b, a in pairwise(whole)]
    cycle_s = median(record.cycle_s or 0 for record in whole)
    return DiskUsage(fmean(sizes), max(cycle_s, median(gaps_s or [0])))
