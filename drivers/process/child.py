"""The parent's side: call an object that lives in another process, always with a deadline."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from drivers.device import DeviceError
from drivers.process.serve import EXIT_GRACE_S, Incoming, Pieces, pack

_REMEDY = "Press reset to restart it; if this repeats, see the log"
_STEP_BYTES = 1 << 18


@dataclass(frozen=True)
class _Link:
    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def exchange(self, request: Pieces) -> Incoming:
        """In small steps, so that the largest frames never hold up the event loop."""
        for piece in request:
            for start in range(0, len(piece), _STEP_BYTES):
                self.writer.write(piece[start : start + _STEP_BYTES])
                await self.writer.drain()
                await asyncio.sleep(0)
        reply = Incoming()
        while room := reply.room():
            data = await self.reader.read(len(room))
            room[: len(data)] = data
            reply.took(len(data))
        return reply


class ChildProcess:
    """Serves `factory(*args)` in a child process, which never outlives this one.

    The served object's `close` method, if it has one, runs when the parent closes or dies.
    """

    def __init__(self, name: str, factory: Callable[..., object], *args: object) -> None:
        self.name = name
        self._recipe = (factory, args)
        self._link: _Link | None = None
        self._turn = asyncio.Lock()
        self._exchanges: set[asyncio.Task[Any]] = set()

    @property
    def running(self) -> bool:
        return self._link is not None and self._link.process.returncode is None

    @property
    def pid(self) -> int | None:
        return self._link.process.pid if self._link else None

    async def start(self, timeout_s: float) -> None:
        """Start the child, unless it is running."""
        if self.running:
            return
        await self.close()
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours, limit=_STEP_BYTES)
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "drivers.process.serve", str(theirs.fileno())),
                    pass_fds=[theirs.fileno()],
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=2,  # Standard output belongs to --json.
                    start_new_session=True,  # Ctrl-C is for the parent, which closes in order.
                )
            except BaseException:
                writer.close()
                raise
        self._link = _Link(process, reader, writer)
        try:
            await self._exchange("start", pack(sys.path) + pack(self._recipe), timeout_s)
        except BaseException:
            await self._end(grace_s=0)
            raise

    async def call(self, method: str, *args: object, timeout_s: float) -> Any:
        """Run a method, or an attribute's as `part.add`, after earlier calls. It may raise here.

        Cancelling abandons the answer but not the work, so later calls stay in step. Arrays among
        the arguments are not copied, so they must not change meanwhile.
        """
        action, request = method.rpartition(".")[-1], pack((method, args))
        exchange = asyncio.create_task(self._exchange(action, request, timeout_s))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._forget)
        await asyncio.wait([exchange])
        return exchange.result()

    async def close(self) -> None:
        # A child in mid-call would only notice the hang-up afterwards.
        await self._end(grace_s=0 if self._turn.locked() else EXIT_GRACE_S)
        if self._exchanges:
            await asyncio.wait(self._exchanges)

    async def kill(self) -> None:
        """Like `close`, for a child that has nothing left to do, and may be slow to leave."""
        await self._end(grace_s=0)
        await self.close()

    def _forget(self, exchange: asyncio.Task[Any]) -> None:
        self._exchanges.discard(exchange)
        if not exchange.cancelled():
            exchange.exception()  # An abandoned call's failure has nobody to hear it.

    async def _exchange(self, method: str, request: Pieces, timeout_s: float) -> Any:
        async with self._turn:
            link = self._link
            if link is None:
                raise DeviceError(self.name, "its process is not running", _REMEDY)
            try:
                async with asyncio.timeout(timeout_s):
                    reply = await link.exchange(request)
            except TimeoutError:
                await self._end(grace_s=0)
                problem = f"{method} did not finish within {timeout_s:g} s"
                raise DeviceError(self.name, problem, _REMEDY) from None
            except (EOFError, ConnectionError):
                await self._end(grace_s=EXIT_GRACE_S)
                problem = f"its process ended during {method} (status {link.process.returncode})"
                raise DeviceError(self.name, problem, _REMEDY) from None
        value, error = reply.unpack()
        if error is not None:
            raise error
        return value

    async def _end(self, grace_s: float) -> None:
        link, self._link = self._link, None
        if link is None:
            return
        link.writer.transport.abort()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(link.process.wait(), grace_s)
        finally:
            with contextlib.suppress(ProcessLookupError):
                link.process.kill()
            await link.process.wait()
