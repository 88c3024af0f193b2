"""Logs go to standard error: JSON for a service, readable on a terminal."""

import io
import os
import select
import sys
import syslog
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partialmethod
from typing import Any, TextIO

import structlog
from structlog.typing import Processor

_MAX_BACKLOG_BYTES = 16_000_000
_LOG_PATIENCE_S = 2.0


def configure_logs(level: str) -> None:
    render: list[Processor]
    if sys.stderr.isatty():
        render = [
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            # Values are quoted, so that a barcode or file name cannot redraw the screen.
            structlog.dev.ConsoleRenderer(
                repr_native_str=True,
                sort_keys=False,
                pad_event_to=16,
                exception_formatter=structlog.dev.plain_traceback,
            ),
        ]
    else:
        render = [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ]
    structlog.configure(
        processors=[structlog.processors.add_log_level, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_StandardError,
    )


def journal_prefix(stream: TextIO | None, priority: int) -> str:
    """What gives a line this priority, if the stream leads straight to systemd's journal."""
    if stream is None or not (journal := os.environ.get("JOURNAL_STREAM")):
        return ""
    try:
        found = os.fstat(stream.fileno())
    except OSError:
        return ""
    return f"<{priority}>" if journal == f"{found.st_dev}:{found.st_ino}" else ""


class _StandardError:
    """A log that nobody reads any more must not keep the cell from stopping."""

    def __init__(self, *_: object) -> None:
        pass

    def _write(self, priority: int, line: str) -> None:
        with suppress(OSError):
            print(journal_prefix(sys.stderr, priority) + line, file=sys.stderr, flush=True)

    debug = partialmethod(_write, syslog.LOG_DEBUG)
    info = partialmethod(_write, syslog.LOG_INFO)
    warning = partialmethod(_write, syslog.LOG_WARNING)
    error = exception = partialmethod(_write, syslog.LOG_ERR)
    critical = partialmethod(_write, syslog.LOG_CRIT)


class Spool(io.RawIOBase):
    """A thread does the writing. Past the backlog's limit, whole writes are dropped and counted."""

    def __init__(self, descriptor: int, max_backlog_bytes: int = _MAX_BACKLOG_BYTES) -> None:
        self.dropped = 0
        self._descriptor, self._room = descriptor, max_backlog_bytes
        self._backlog: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._finishing = False
        self._writer = threading.Thread(target=self._write_backlog, name="spool", daemon=True)
        self._writer.start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        reader = select.poll()
        reader.register(self._descriptor, select.POLLERR)
        if any(events & select.POLLERR for _, events in reader.poll(0)):
            raise BrokenPipeError
        with self._changed:
            if len(data) > self._room:
                self.dropped += 1
            else:
                self._room -= len(data)
                self._backlog.append(bytes(data))
                self._changed.notify()
        return len(data)

    def finish(self, patience_s: float | None) -> None:
        """Wait for the backlog to be written."""
        with self._changed:
            self._finishing = True
            self._changed.notify()
        self._writer.join(patience_s)

    def _write_backlog(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._finishing)
                if not self._backlog:
                    return
                unwritten = data = self._backlog.popleft()
            with suppress(OSError):  # The reader has gone.
                while unwritten:
                    select.select([], [self._descriptor], [])
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            with self._changed:
                self._room += len(data)


@contextmanager
def spooled_streams() -> Iterator[None]:
    """On leaving, results wait for their reader as any program's do, and logs only briefly."""
    with _spooled("stderr", _LOG_PATIENCE_S), _spooled("stdout", None):
        yield


@contextmanager
def _spooled(name: str, patience_s: float | None) -> Iterator[None]:
    stream: TextIO | None = getattr(sys, name)
    if stream is None or stream is not getattr(sys, f"__{name}__"):
        yield
        return
    stream.flush()
    spool = Spool(stream.fileno())
    # Buffered by line, so that what is dropped is whole lines.
    text = io.TextIOWrapper(spool, stream.encoding, stream.errors, line_buffering=True)  # type: ignore[type-var]
    setattr(sys, name, text)
    try:
        yield
    finally:
        setattr(sys, name, stream)
        with suppress(OSError):
            text.flush()
        if spool.dropped:
            with suppress(OSError):
                lost = f"{spool.dropped} line(s) of {name} were dropped, since nobody read them"
                print(lost, file=text if name == "stderr" else sys.stderr)
        spool.finish(patience_s)
