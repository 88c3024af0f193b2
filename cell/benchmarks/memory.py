"""The memory of a process and of everything that it started."""

import re
from collections.abc import Iterator
from pathlib import Path


def peaks_mb(pid: int) -> Iterator[float]:
    """Each one's peak resident set. Their sum counts shared libraries many times, so errs high."""
    process = Path("/proc", str(pid))
    if peak := re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text()):
        yield int(peak[1]) * 1024 / 1e6
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from peaks_mb(int(child))
