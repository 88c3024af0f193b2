"""An MQTT 5 broker for the daemon's own client, over a wire that needs no socket."""

import asyncio
import json
import socket
from collections import deque
from io import BytesIO

from paho.mqtt import client as paho

_CONNECT, _PUBLISH, _PING = 1, 3, 12
_CONNECTED, _PONG, _MALFORMED = b"\x20\x03\0\0\0", b"\xd0\0", b"\x40\xff\xff\xff\xff\xff"
_REFUSALS = {"refusing": 0x87, "over_quota": 0x97}


def _length(packet):
    length = shift = 0
    while True:
        (byte,) = packet.read(1)
        length, shift = length | (byte & 127) << shift, shift + 7
        if byte < 128:
            return length


def _field(packet):
    return packet.read(int.from_bytes(packet.read(2)))


class _Socket:
    """paho sends whole packets. Each can be lost or held up, and so can its reply."""

    def __init__(self, calls, answer, on_end):
        self.will = self.on_readable = self.relaying = None
        self._calls, self._answer, self._on_end = calls, answer, on_end
        self._sent, self._replies, self._broken = deque(), bytearray(), False

    def setblocking(self, _blocking):
        pass

    def send(self, packet):
        if self._broken:
            raise BrokenPipeError
        self._sent.append(bytes(packet))
        if self.relaying is None or self.relaying.done():
            self.relaying = asyncio.create_task(self._relay())
        return len(packet)

    def recv(self, size):
        if not self._replies:
            raise ConnectionResetError if self._broken else BlockingIOError
        data, self._replies = bytes(self._replies[:size]), self._replies[size:]
        return data

    def close(self):
        self._broken = True
        if self.relaying:
            self.relaying.cancel()
        self._on_end(self)
        self.notify()

    def notify(self):
        if self.on_readable and (self._replies or self._broken):
            self.on_readable()
            asyncio.get_running_loop().call_soon(self.notify)

    async def _relay(self):
        try:
            while self._sent:
                await self._calls.pass_through("mqtt.request")
                reply = self._answer(self, BytesIO(self._sent.popleft()))
                await self._calls.pass_through("mqtt.reply")
                self._replies += reply
                self.notify()
        except OSError:
            self.close()


class Broker:
    def __init__(self, calls, patch, on_message):
        self.trouble = None
        """down, deaf, silent (it takes messages, and confirms none), garbled, or a refusal."""
        self.dialled = set()
        self.accepted = {}
        """Each message's topic and content, by its ID."""
        self.status = None
        """The retained one."""
        self._calls, self._on_message, self._sockets = calls, on_message, []
        loop, to_thread = asyncio.get_running_loop(), asyncio.to_thread

        async def connect_beside_the_disk(function, *arguments):
            if getattr(function, "__func__", None) is not paho.Client.connect:
                return await to_thread(function, *arguments)
            await calls.pass_through("mqtt.connect")
            return function(*arguments)

        def add_reader(wire, callback, *arguments):
            wire.on_readable = lambda: callback(*arguments)
            loop.call_soon(wire.notify)

        patch(asyncio, "to_thread", connect_beside_the_disk)
        patch(socket, "create_connection", self._connect)
        patch(paho, "time_func", loop.time)
        patch(loop, "add_reader", add_reader)
        patch(loop, "remove_reader", lambda wire: setattr(wire, "on_readable", None))
        patch(loop, "remove_writer", lambda _wire: None)

    @property
    def connected(self):
        return bool(self._sockets)

    def hang_up(self):
        for wire in list(self._sockets):
            asyncio.get_running_loop().call_soon(wire.close)

    def _connect(self, address, **_):
        self.dialled.add("{}:{}".format(*address))
        if self.trouble == "down":
            raise ConnectionRefusedError("Connection refused")
        self._sockets.append(_Socket(self._calls, self._answer, self._end))
        return self._sockets[-1]

    def _end(self, wire):
        if wire in self._sockets:
            self._sockets.remove(wire)
            self.status = wire.will or self.status

    def _answer(self, wire, packet):
        (first,) = packet.read(1)
        _length(packet)
        if self.trouble in ("down", "deaf"):
            return b""
        if first >> 4 == _CONNECT:
            wire.will, reply = _will_of(packet), _CONNECTED
        else:
            assert first >> 4 in (_PUBLISH, _PING)
            reply = _PONG if first >> 4 == _PING else self._publish(first, packet)
        return {"silent": b"", "garbled": _MALFORMED}.get(self.trouble, reply)

    def _publish(self, first, packet):
        assert first & 0b110 == 0b010, "not at QoS 1"
        topic, number = _field(packet).decode().rpartition("/")[2], packet.read(2)
        packet.read(_length(packet))
        content, reason = json.loads(packet.read()), _REFUSALS.get(self.trouble, 0)
        if topic != "status":
            message_id = content.pop("message_id")
            self._on_message(message_id, topic, content)
            if not reason:
                self.accepted[message_id] = (topic, content)
        elif first & 1 and not reason:
            self.status = content
        return b"\x40\x03" + number + bytes([reason])


def _will_of(packet):
    _field(packet)
    packet.read(4)
    packet.read(_length(packet))
    _field(packet)
    packet.read(_length(packet))
    _field(packet)
    return json.loads(_field(packet))
