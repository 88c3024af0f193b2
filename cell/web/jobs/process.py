"""The job's side: it gives way to the cell, reports its progress, and stops when it is told to."""

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from cell.daemon.logs import configure_logs
from cell.evaluation.priority import take_only_idle_time

PROGRESS_FILE = "progress.json"
SCRATCH = "scratch"
CANCEL_SIGNAL = signal.SIGINT
_REPORT_PERIOD_S = 0.25

Result = dict[str, Any]
"""Plain JSON."""


class JobFailed(Exception):
    """The message says why, and what to do."""


class JobCancelled(Exception):
    pass


class Progress:
    """Call it with the share that is done, if that is known, and with what is being done."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """For files that a page fetches afterwards. It is kept as long as the job is listed."""
        self.scratch = folder / SCRATCH
        """Removed when the job ends, however it does."""
        self.given = self.scratch / "given"
        self._due_s, self._text = 0.0, ""

    def __call__(self, share: float | None, text: str) -> None:
        if text == self._text and time.monotonic() < self._due_s:
            return
        self._due_s, self._text = time.monotonic() + _REPORT_PERIOD_S, text
        partial = self.folder / f"{PROGRESS_FILE}.partial"
        # Not synced, and no reason to fail: nothing rests on it.
        with suppress(OSError):
            partial.write_text(json.dumps([share, text]))
            partial.replace(self.folder / PROGRESS_FILE)


class Deferred:
    """A function with its first arguments, from a module that only the job's process imports."""

    def __init__(self, module: str, function: str, *args: object) -> None:
        self._module, self._function, self._args = module, function, args

    def __call__(self, progress: Progress) -> Result:
        function = getattr(import_module(self._module), self._function)
        result: Result = function(*self._args, progress)
        return result


class JobProcess:
    def __init__(self, folder: Path, writes_records: bool) -> None:
        self._folder = folder
        self._is_cancelled = self._is_working = False
        signal.signal(CANCEL_SIGNAL, self._cancel)
        configure_logs("warning")
        # When memory runs out, the kernel is to end this process and none of the cell's.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        # Waiting threads would spin on the cores that inspection leaves free for a moment.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        # Nothing leaves the PC but to the endpoints in the settings. The hub's cache still serves.
        os.environ["HF_HUB_OFFLINE"] = "1"
        if not writes_records:
            take_only_idle_time()

    def run(self, work: Callable[[Progress], Result]) -> Result:
        # Imported only now that the process gives way to the cell.
        from cell.records.errors import storage_errors
        from cell.web.jobs.wording import REFUSALS, for_a_page

        try:
            self._is_working = True
            if self._is_cancelled:
                raise KeyboardInterrupt
            with storage_errors("finish the job"):
                return work(Progress(self._folder))
        except KeyboardInterrupt:
            raise JobCancelled from None
        except MemoryError:
            raise JobFailed("The PC ran out of memory") from None
        except REFUSALS as error:
            raise JobFailed(for_a_page(error)) from None
        finally:
            self._is_working = False

    def _cancel(self, *_: object) -> None:
        """As Ctrl-C does to a command, and only once, so that its clean-up is not cut short."""
        is_first, self._is_cancelled = not self._is_cancelled, True
        if is_first and self._is_working:
            raise KeyboardInterrupt
