"""The child's side of a heartbeat: hardware that is made safe when the daemon falls silent."""

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from drivers.device import DeviceError, DeviceInfo


class Hardware(Protocol):
    """A blocking driver. Its methods run one at a time, so none may wait for a move to end."""

    tend_period_s: float

    def connect(self) -> DeviceInfo: ...

    def tend(self) -> None:
        """What must go on between calls. Keeps any failure for the next call to raise."""

    def make_safe(self) -> None:
        """Stop the motion, or switch the outputs off. Harmless when not connected."""

    def disconnect(self) -> None: ...


class Guard:
    """Every call is a heartbeat. After a lapse only `connect` lifts the refusal to act."""

    def __init__(
        self, name: str, heartbeat_timeout_s: float, factory: Callable[..., Hardware], *args: object
    ) -> None:
        self._name = name
        self._timeout_s = heartbeat_timeout_s
        self._hardware = factory(*args)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._heard_s = time.monotonic()
        self._tending_s = 0.0
        """How long the last tending kept beats waiting."""
        self._lapsed = False
        self._owes_safety = False
        """A lapse found the hardware out of reach."""
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def beat(self) -> None:
        with self._lock:
            self._check_heartbeat()
            self._heard_s = time.monotonic()

    def connect(self) -> DeviceInfo:
        with self._lock:
            self._lapsed = self._owes_safety = False
            info: DeviceInfo = self._run("connect")
            return info

    def call(self, method: str, *args: object) -> Any:
        with self._lock:
            self._check_heartbeat()
            if self._lapsed:
                raise DeviceError(
                    self._name,
                    f"was made safe, because the daemon was silent for over {self._timeout_s:g} s",
                    "Press reset; if this repeats, check the PC's load",
                )
            return self._run(method, *args)

    def call_regardless(self, method: str, *args: object) -> Any:
        """For stopping, which a lapse must not block."""
        with self._lock:
            self._check_heartbeat()
            return self._run(method, *args)

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        self._make_safe()
        self._hardware.disconnect()

    def _run(self, method: str, *args: object) -> Any:
        try:
            return getattr(self._hardware, method)(*args)
        finally:
            self._heard_s = time.monotonic()  # Beats queue behind a call, so its time is excused.

    def _check_heartbeat(self) -> None:
        silent_s = time.monotonic() - self._heard_s - self._tending_s
        if not self._lapsed and silent_s > self._timeout_s:
            self._lapsed = True
            self._make_safe()

    def _make_safe(self) -> None:
        self._owes_safety = True
        with contextlib.suppress(DeviceError):
            self._hardware.make_safe()
            self._owes_safety = False

    def _watch(self) -> None:
        try:
            while not self._closing.wait(self._hardware.tend_period_s):
                with self._lock:
                    self._check_heartbeat()
                    started_s = time.monotonic()
                    if self._owes_safety:
                        self._make_safe()
                    self._hardware.tend()
                    self._tending_s = time.monotonic() - started_s
        except BaseException:
            # Hardware must not stay in use unguarded. The parent reports the death.
            traceback.print_exc()
            try:
                self._make_safe()
            finally:
                os._exit(1)
