"""Modbus TCP for a bank of registers: functions 3, 4, 6 and 16, for listed peers only.

Each request is answered in one turn of the event loop, so a read is a consistent snapshot and a
write takes effect whole.
"""

import asyncio
import itertools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Protocol

import structlog

from cell.configuration.line import PlcSettings
from cell.line.listener import ConnectionLimiter, peer_of

log = structlog.get_logger()

MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER = 32, 8
LIVE_S = 10
_IDLE_S = 600
_BACKLOG_S = 1
"""After an outage, TCP delivers all that has queued up within this time."""
_HEADER = struct.Struct(">HHHB")
_READ_HOLDING, _READ_INPUT, _WRITE_ONE, _WRITE_MANY = 3, 4, 6, 16
_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS, _ILLEGAL_VALUE = 1, 2, 3
_MAX_READ, _MAX_WRITE, _MAX_LENGTH = 125, 123, 254


class IllegalAddress(Exception):
    """The registers do not exist, or cannot be written."""


class Registers(Protocol):
    def read(self, address: int, count: int) -> Sequence[int]: ...

    def write(self, address: int, values: Sequence[int]) -> None: ...


class Bank(Registers, Protocol):
    def write_overtaken(self, address: int, values: Sequence[int]) -> None:
        """In place of `write`, if the peer has since written there on a newer connection."""

    def write_delayed(self, address: int, values: Sequence[int], resumed_s: float) -> None:
        """In place of `write`, just after its connection broke a silence at `resumed_s`."""


@dataclass
class _InOrder:
    """The bank as one connection sees it.

    A PLC that gets no reply sends its request again on a new connection. The network may still
    deliver the first, when its command or part ID would be taken for a new one. A PLC that
    goes on sending on the same connection has all of it delivered at once, when the link is back.
    """

    bank: Bank
    connection: int
    latest_writers: dict[int, int]
    """The peer's newest connection to have written each register."""
    watchdog_s: float
    heard_s: float
    resumed_s: float = -math.inf

    def read(self, address: int, count: int) -> Sequence[int]:
        self._hear()
        return self.bank.read(address, count)

    def write(self, address: int, values: Sequence[int]) -> None:
        self._hear()
        written = range(address, address + len(values))
        if any(self.latest_writers.get(each, 0) > self.connection for each in written):
            log.warning("plc_write_overtaken", address=address)
            self.bank.write_overtaken(address, values)
            raise ConnectionAbortedError
        if self.heard_s - self.resumed_s < _BACKLOG_S:
            self.bank.write_delayed(address, values, self.resumed_s)
        else:
            self.bank.write(address, values)
        self.latest_writers.update(dict.fromkeys(written, self.connection))

    def _hear(self) -> None:
        now_s = asyncio.get_running_loop().time()
        if now_s - self.heard_s > self.watchdog_s:
            self.resumed_s = now_s
        self.heard_s = now_s


class ModbusServer:
    def __init__(self, registers: Bank, settings: PlcSettings) -> None:
        self._registers, self._settings = registers, settings
        live_s = max(LIVE_S, settings.watchdog_s)
        # Apart, so that those who only read can never take the PLC's place.
        self._writers, self._readers = (
            ConnectionLimiter("plc", MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER, live_s)
            for _ in range(2)
        )
        self._numbers = itertools.count()
        self._latest_writers: dict[str, dict[int, int]] = {}
        self._last_refused: str | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = peer_of(writer)
        may_write = any(ip_address(peer) in network for network in self._settings.allow)
        if not may_write and all(ip_address(peer) not in n for n in self._settings.allow_reading):
            if peer != self._last_refused:
                log.warning("plc_connection_refused", peer=peer, remedy="Add it to plc.allow")
            self._last_refused = peer
            return
        latest_writers = self._latest_writers.setdefault(peer, {})
        watchdog_s, now_s = self._settings.watchdog_s, asyncio.get_running_loop().time()
        registers = _InOrder(
            self._registers, next(self._numbers), latest_writers, watchdog_s, now_s
        )
        with (self._writers if may_write else self._readers).holding(writer) as connection:
            while await _exchange(reader, writer, registers, may_write):
                connection.mark_served()
                await asyncio.sleep(0)  # Queued requests must not starve the panel's stop.


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, bank: Registers, may_write: bool
) -> bool:
    async with asyncio.timeout(_IDLE_S):
        number, protocol, length, unit = _HEADER.unpack(await reader.readexactly(_HEADER.size))
        if protocol != 0 or not 2 <= length <= _MAX_LENGTH:
            return False
        reply = answer(bank, await reader.readexactly(length - 1), may_write)
        writer.write(_HEADER.pack(number, 0, len(reply) + 1, unit) + reply)
        await writer.drain()
    return True


def answer(registers: Registers, request: bytes, may_write: bool) -> bytes:
    function = request[0]
    try:
        if function in (_READ_HOLDING, _READ_INPUT):
            address, count = struct.unpack(">HH", request[1:])
            if 1 <= count <= _MAX_READ:
                values = registers.read(address, count)
                return struct.pack(f">BB{count}H", function, 2 * count, *values)
        elif function == _WRITE_ONE and may_write:
            address, value = struct.unpack(">HH", request[1:])
            registers.write(address, [value])
            return request
        elif function == _WRITE_MANY and may_write:
            address, count, size = struct.unpack(">HHB", request[1:6])
            if 1 <= count <= _MAX_WRITE and size == 2 * count:
                registers.write(address, struct.unpack(f">{count}H", request[6:]))
                return request[:5]
        else:
            return _exception(function, _ILLEGAL_FUNCTION)
    except IllegalAddress:
        return _exception(function, _ILLEGAL_ADDRESS)
    except struct.error:
        pass
    return _exception(function, _ILLEGAL_VALUE)


def _exception(function: int, code: int) -> bytes:
    return bytes([function | 0x80, code])
