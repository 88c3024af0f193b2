"""A Modbus server, over TCP or on a serial line, written apart from the drivers' library."""

import asyncio
import struct
from pathlib import Path
from typing import Any

from drivers.emulators.ports import OPENED, SerialLine, Tasks, TcpPort
from drivers.modbus.link import SIGNATURE_ADDRESS, SIGNATURE_WORDS

ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE = 1, 2, 3
_BAD_CHECKSUM = 8
_DEVICE_ID = 1
_WRITE_REGISTERS = 16


class Refused(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class ModbusEmulator:
    """Serves on `serial_port` if given, and otherwise on a TCP port of 127.0.0.1."""

    def __init__(self, serial: str, serial_port: Path | None, tcp_port: int = 0) -> None:
        self.silent = False
        """Requests are neither obeyed nor answered."""
        self.mute = False
        """Requests are obeyed, and the replies lost."""
        self.garbled_replies = 0
        """How many of the next serial replies fail their checksum."""
        self.garbled_requests = 0
        """How many of the next requests fail theirs, which an iCL-RS answers with an exception."""
        self._late: tuple[bytes, float] | None = None
        padded = serial.encode().ljust(2 * SIGNATURE_WORDS, b"\0")
        self._signature = list(struct.unpack(f">{SIGNATURE_WORDS}H", padded))
        self._line = SerialLine(serial_port) if serial_port else None
        self._port = TcpPort("127.0.0.1", tcp_port, self._serve_tcp)
        self._tasks = Tasks()

    @property
    def link_settings(self) -> dict[str, Any]:
        if self._line:
            return {"serial_port": str(self._line.path)}
        return {"host": self._port.host, "tcp_port": self._port.port}

    async def start(self) -> None:
        await self.plug()
        if self._line:
            self._tasks.start(self._serve_rtu(self._line))

    async def close(self) -> None:
        await self.unplug()
        await self._tasks.cancel()

    async def plug(self) -> None:
        if self._line:
            self._line.plug()
        else:
            await self._port.plug()

    async def unplug(self) -> None:
        if self._line:
            self._line.unplug()
        await self._port.unplug()

    def delay_reply(self, address: int, delay_s: float) -> None:
        """Answer the next request for this address late, with the values of when it was asked."""
        self._late = address.to_bytes(2), delay_s

    def answers(self) -> bool:
        return not self.silent

    async def read_bits(self, function: int, address: int, count: int) -> list[bool]:
        raise Refused(ILLEGAL_FUNCTION)

    async def write_coil(self, address: int, on: bool) -> None:
        raise Refused(ILLEGAL_FUNCTION)

    async def read_registers(self, address: int, count: int) -> list[int]:
        raise Refused(ILLEGAL_ADDRESS)

    async def write_registers(self, address: int, values: list[int]) -> None:
        raise Refused(ILLEGAL_ADDRESS)

    async def _serve_tcp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            number, _, size, device_id = struct.unpack(">HHHB", await reader.readexactly(7))
            if size < 6:
                return
            if reply := await self._reply(await reader.readexactly(size - 1)):
                writer.write(struct.pack(">HHHB", number, 0, len(reply) + 1, device_id) + reply)

    async def _serve_rtu(self, line: SerialLine) -> None:
        received = b""
        while True:
            chunk = await line.read()
            received = b"" if chunk == OPENED else received + chunk
            while len(received) >= 8:
                size = 9 + received[6] if received[1] == _WRITE_REGISTERS else 8
                if len(received) < size:
                    break
                frame, received = received[:size], received[size:]
                if frame != _checksummed(frame[:-2]):
                    received = b""
                elif frame[0] == _DEVICE_ID and (reply := await self._reply(frame[1:-2])):
                    line.write(self._maybe_garbled(_checksummed(frame[:1] + reply)))

    def _maybe_garbled(self, frame: bytes) -> bytes:
        if self.garbled_replies == 0:
            return frame
        self.garbled_replies -= 1
        return frame[:-3] + bytes([frame[-3] ^ 0x55]) + frame[-2:]

    async def _reply(self, request: bytes) -> bytes | None:
        if not self.answers():
            return None
        try:
            reply = request[:1] + await self._obey(request)
        except Refused as refusal:
            reply = bytes([request[0] | 0x80, refusal.code])
        if self._late and self._late[0] == request[1:3]:
            delay_s, self._late = self._late[1], None
            await asyncio.sleep(delay_s)
        return None if self.mute else reply

    async def _obey(self, request: bytes) -> bytes:
        if self.garbled_requests:
            self.garbled_requests -= 1
            raise Refused(_BAD_CHECKSUM)
        function, address, number = struct.unpack_from(">BHH", request)
        if function in (1, 2):
            bits = await self.read_bits(function, address, number)
            packed = sum(bit << n for n, bit in enumerate(bits))
            data = packed.to_bytes((number + 7) // 8, "little")
            return bytes([len(data)]) + data
        if function == 3:
            signed = (address, number) == (SIGNATURE_ADDRESS, SIGNATURE_WORDS)
            words = self._signature if signed else await self.read_registers(address, number)
            return struct.pack(f">B{number}H", 2 * number, *words)
        if function == 5:
            await self.write_coil(address, number == 0xFF00)
        elif function == 6:
            await self.write_registers(address, [number])
        elif function == _WRITE_REGISTERS:
            await self.write_registers(address, list(struct.unpack_from(f">{number}H", request, 6)))
        else:
            raise Refused(ILLEGAL_FUNCTION)
        return request[1:5]


def _checksummed(body: bytes) -> bytes:
    crc = 0xFFFF
    for byte in body:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return body + crc.to_bytes(2, "little")
