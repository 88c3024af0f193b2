"""A serial port that can be unplugged: a pseudo-terminal behind a name that stays the same."""

import asyncio
import contextlib
import fcntl
import os
import struct
import termios
import tty
from pathlib import Path

OPENED = b""
"""What `read` gives when a client opens the port."""


class SerialLine:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._ends: tuple[int, int] | None = None
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue(maxsize=1000)

    def plug(self) -> None:
        if self._ends:
            return
        ours, theirs = self._ends = os.openpty()
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        # Packet mode reports the flush with which a client opens the port.
        fcntl.ioctl(ours, termios.TIOCPKT, struct.pack("i", 1))
        if self.path.is_symlink():
            self.path.unlink()
        self.path.symlink_to(os.ttyname(theirs))
        asyncio.get_running_loop().add_reader(ours, self._receive, ours)

    def unplug(self) -> None:
        ends, self._ends = self._ends, None
        if ends:
            asyncio.get_running_loop().remove_reader(ends[0])
            self.path.unlink(missing_ok=True)
            for end in ends:
                os.close(end)

    async def read(self) -> bytes:
        return await self._chunks.get()

    def write(self, data: bytes) -> None:
        """As on a wire, what nobody takes is lost."""
        if self._ends:
            with contextlib.suppress(BlockingIOError):
                os.write(self._ends[0], data)

    def _receive(self, ours: int) -> None:
        with contextlib.suppress(BlockingIOError, asyncio.QueueFull):
            packet = os.read(ours, 4096)
            if packet[0] == termios.TIOCPKT_DATA:
                self._chunks.put_nowait(packet[1:])
            elif packet[0] & termios.TIOCPKT_FLUSHREAD:
                self._chunks.put_nowait(OPENED)
