"""What the daemon does for its records between verdicts: the audit trail, and retention."""

import threading
from collections.abc import Callable
from typing import Self

import structlog

from cell.control.sequencer import Sequencer
from cell.control.state_machine import Command
from cell.control.status import Status
from cell.records.errors import StorageError
from cell.records.store import Store

log = structlog.get_logger()

SWEEP_PERIOD_S = 60


class Auditor:
    """Notes each reset, fault and hold. `write(actor, action, **details)` must not block."""

    def __init__(self, sequencer: Sequencer, write: Callable[..., None]) -> None:
        self._feed, self._write = sequencer.status, write
        self._seen = self._feed.current
        self._feed.subscribe(self._notice_status)
        sequencer.command_observers.append(self._notice_command)

    def _notice_command(self, command: Command, source: str) -> None:
        status = self._feed.current
        if command is Command.RESET:
            fault = status.machine.fault
            self._write(source, "reset", fault=fault and fault.code, hold=status.hold)

    def _notice_status(self, status: Status) -> None:
        before, self._seen = self._seen, status
        if (fault := status.machine.fault) and not before.machine.fault:
            details = {"code": fault.code, "problem": fault.problem, "recipe": status.recipe}
            self._write("daemon", "fault", **details)
        if status.hold and not before.hold:
            self._write("daemon", "held", why=status.hold, recipe=status.recipe)


class Sweeper:
    """Runs retention in a thread of its own, so that a slow archive delays no part."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="retention")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            try:
                self._sweep()
                self._store.retention.problem = None
            except StorageError as error:
                if str(error) != self._store.retention.problem:
                    log.error("retention_stalled", problem=error.problem, remedy=error.remedy)
                self._store.retention.problem = str(error)
            if self._closing.wait(SWEEP_PERIOD_S):
                return

    def _sweep(self) -> None:
        self._store.release_bundles()
        removed = 0
        for _ in self._store.retention.sweep():
            removed += 1
            if self._closing.is_set():
                break
        if removed:
            log.info("frames_removed", parts=removed)
