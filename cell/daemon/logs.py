"""Logs go to standard error: JSON for a service, readable on a terminal."""

import os
import sys
import syslog
from contextlib import suppress
from functools import partialmethod
from typing import TextIO

import structlog
from structlog.typing import Processor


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
