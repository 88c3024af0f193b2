"""The child's side: build the object, then answer calls until the parent hangs up.

A message between processes: a pickle, and beside it the arrays, which are never copied.
"""

import contextlib
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

Pieces = list[memoryview]

_SIZE = struct.Struct("!Q")
EXIT_GRACE_S = 3


def pack(message: object) -> Pieces:
    """The message's arrays must not change until the pieces have been sent."""
    arrays: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
    raw = [array.raw() for array in arrays]
    sizes = [1 + len(raw), len(body), *map(len, raw)]
    return [memoryview(b"".join([*map(_SIZE.pack, sizes), body])), *raw]


class Incoming:
    """Gathers one message, whichever way the socket is read: fill `room`, then tell `took`."""

    def __init__(self) -> None:
        self._parts: list[bytearray] = []
        self._rooms = self._plan()
        self._room = memoryview(b"")

    def room(self) -> memoryview | None:
        """None once the message is whole."""
        while not self._room:
            if (buffer := next(self._rooms, None)) is None:
                return None
            self._room = memoryview(buffer)
        return self._room

    def took(self, count: int) -> None:
        if not count:
            raise EOFError
        self._room = self._room[count:]

    def unpack(self) -> Any:
        return pickle.loads(self._parts[0], buffers=self._parts[1:])

    def _plan(self) -> Iterator[bytearray]:
        yield (count := bytearray(_SIZE.size))
        yield (sizes := bytearray(_SIZE.size * _SIZE.unpack(count)[0]))
        for (size,) in _SIZE.iter_unpack(sizes):
            self._parts.append(bytearray(size))
            yield self._parts[-1]


def _send(link: socket.socket, pieces: Pieces) -> None:
    for piece in pieces:
        link.sendall(piece)


def _receive(link: socket.socket) -> Any:
    incoming = Incoming()
    while room := incoming.room():
        incoming.took(link.recv_into(room))
    return incoming.unpack()


def _pack_failure(error: Exception) -> Pieces:
    error.add_note("In the child process:\n" + "".join(traceback.format_exception(error)))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        # Vendor SDKs raise types that cannot cross to the parent.
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return pack((None, error))


def _exit_after_hang_up(link: socket.socket) -> None:
    watcher = select.poll()
    watcher.register(link, select.POLLRDHUP)
    watcher.poll()
    signal.alarm(EXIT_GRACE_S)  # The kernel then ends us, even inside a call that never returns.


def _answer(served: object, method: str, args: tuple[object, ...]) -> Pieces:
    try:
        return pack((attrgetter(method)(served)(*args), None))
    except Exception as error:
        return _pack_failure(error)


def _serve(link: socket.socket) -> None:
    sys.path[:] = _receive(link)
    try:
        factory, args = _receive(link)
        served = factory(*args)
    except Exception as error:
        _send(link, _pack_failure(error))
        return
    try:
        _send(link, pack((None, None)))
        while True:
            _send(link, _answer(served, *_receive(link)))
    finally:
        if hasattr(served, "close"):
            served.close()


def main() -> None:
    # systemd sends these to every process, to stop the service and when its watchdog runs out.
    # We still have to stop the hardware. A library's own abort() ends us regardless.
    for number in (signal.SIGTERM, signal.SIGABRT):
        signal.signal(number, signal.SIG_IGN)
    link = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_exit_after_hang_up, args=[link], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(link)


if __name__ == "__main__":
    main()
