"""What emulators serve on: TCP and serial ports that can be unplugged, and their tasks."""

import asyncio
import contextlib
import fcntl
import ipaddress
import os
import struct
import termios
import tty
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
OPENED = b""
"""What `read` gives when a client opens the port."""


class Tasks:
    """Background work that belongs to one emulator."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return any(not task.done() for task in self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def interrupt(self) -> None:
        for task in self._running:
            task.cancel()

    async def cancel(self) -> None:
        self.interrupt()
        if self._running:
            await asyncio.wait(self._running)


class TcpPort:
    """On loopback. Port 0 picks a free port, which is then kept across unplugging."""

    def __init__(self, host: str, port: int, handler: Handler) -> None:
        if not ipaddress.ip_address(host).is_loopback:
            raise ValueError(f"emulators listen only on loopback, not on {host}")
        self.host, self.port = host, port
        self._handler = handler
        self._server: asyncio.Server | None = None
        self._clients = Tasks()

    async def plug(self) -> None:
        if self._server is None:
            self._server = await asyncio.start_server(self._accept, self.host, self.port)
            self.port = self._server.sockets[0].getsockname()[1]

    async def unplug(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()
            await self._clients.cancel()
            await server.wait_closed()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = self._clients.start(self._serve(reader, writer))
        client.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            await self._handler(reader, writer)


class SerialLine:
    """A pseudo-terminal behind a name that stays the same."""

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
