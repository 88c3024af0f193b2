"""Standard output and error that never make the event loop wait for their reader."""

import io
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

_MAX_BACKLOG_BYTES = 16_000_000
_LOG_PATIENCE_S = 2.0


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
