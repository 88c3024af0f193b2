"""The emulator's RTDE port, by the rules of Universal Robots' RTDE guide."""

import asyncio
import contextlib
import struct

from tests.drivers.rigs import axis_emulator, new_cell, own_address, serving


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def receive(self):
        size, _ = struct.unpack(">Hc", await self.reader.readexactly(3))
        return await self.reader.readexactly(size - 3)

    async def ask(self, kind, body=b""):
        self.writer.write(struct.pack(">Hc", len(body) + 3, kind) + body)
        return await self.receive()


@contextlib.asynccontextmanager
async def connected():
    reader, writer = await asyncio.open_connection(own_address(), 30004)
    with contextlib.closing(writer):
        yield Client(reader, writer)


def controller():
    return serving(axis_emulator("universal_robots", new_cell(), None))


async def test_it_streams_no_faster_than_it_was_asked_to():
    async with controller(), connected() as client:
        await client.ask(b"O", struct.pack(">d", 501) + b"timestamp")
        assert await client.ask(b"S") == b"\0"
        await client.ask(b"O", struct.pack(">d", 10) + b"timestamp")
        assert await client.ask(b"S") == b"\1"
        stamps_s = [struct.unpack(">Bd", await client.receive())[1] for _ in range(5)]
        assert stamps_s[-1] - stamps_s[0] > 0.29


async def test_an_input_has_one_owner_and_an_output_is_no_input():
    async with controller(), connected() as second:
        async with connected() as first:
            assert await first.ask(b"I", b"actual_q") == b"\0NOT_FOUND"
            assert await first.ask(b"I", b"input_int_register_24") == b"\1INT32"
            assert await first.ask(b"I", b"input_int_register_24") == b"\2INT32"
            assert await second.ask(b"I", b"input_int_register_24") == b"\0IN_USE"
        async with asyncio.timeout(20):
            while await second.ask(b"I", b"input_int_register_24") != b"\1INT32":
                pass
