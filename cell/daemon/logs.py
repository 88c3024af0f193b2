"""Logs go to standard error: JSON for a service, readable on a terminal."""

import sys
from contextlib import suppress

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


class _StandardError:
    """A log that nobody reads any more must not keep the cell from stopping."""

    def __init__(self, *_: object) -> None:
        pass

    def write(self, line: str) -> None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = exception = critical = write
