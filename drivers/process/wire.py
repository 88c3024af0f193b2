"""A message between processes: a pickle, and beside it the arrays, which are never copied."""

import pickle
import struct
from collections.abc import Iterator
from typing import Any

Pieces = list[memoryview]

_SIZE = struct.Struct("!Q")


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
