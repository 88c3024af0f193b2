"""The child's side: build the object, then answer calls until the parent hangs up."""

import contextlib
import pickle
import select
import signal
import socket
import struct
import sys
import threading
import traceback
from typing import Any, BinaryIO

LENGTH = struct.Struct("!Q")
EXIT_GRACE_S = 3


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(body)) + body


def _receive(stream: BinaryIO) -> Any:
    header = stream.read(LENGTH.size)
    size = LENGTH.unpack(header)[0] if len(header) == LENGTH.size else -1
    body = stream.read(max(size, 0))
    if len(body) != size:
        raise EOFError
    return pickle.loads(body)


def _pack_failure(error: Exception) -> bytes:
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


def _serve(link: socket.socket, stream: BinaryIO) -> None:
    sys.path[:] = _receive(stream)
    try:
        factory, args = _receive(stream)
        served = factory(*args)
    except Exception as error:
        link.sendall(_pack_failure(error))
        return
    try:
        reply = pack((None, None))
        while True:
            link.sendall(reply)
            method, args = _receive(stream)
            try:
                reply = pack((getattr(served, method)(*args), None))
            except Exception as error:
                reply = _pack_failure(error)
    finally:
        if hasattr(served, "close"):
            served.close()


def main() -> None:
    # A service manager signals every process; the parent still needs us to stop the hardware.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    link = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_exit_after_hang_up, args=[link], daemon=True).start()
    with link.makefile("rb") as stream, contextlib.suppress(EOFError, ConnectionError):
        _serve(link, stream)


if __name__ == "__main__":
    main()
